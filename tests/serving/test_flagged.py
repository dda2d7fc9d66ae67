import errno
import io
import multiprocessing
import shutil
import stat
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ood_guard import flagged
from ood_guard.datasets import read_dataset
from ood_guard.errors import GuardError
from ood_guard.flagged import FlaggedImages, Record, entries, prepare_folder
from ood_guard.guard import Verdict
from ood_guard.images import decode

VERDICT = Verdict("verre à pied", 1, 0.5, True, -1.0, -2.0, 0.01, "guard", "0123abcd")


def image(number, codec="PNG", side=8, **options):
    pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, codec, **options)
    return file.getvalue()


def keep(folder, numbers, **limits):
    """Offer the images with these numbers, each with its number as its feature."""
    keeper = FlaggedImages(folder, **limits)
    for number in numbers:
        keeper.offer(image(number), VERDICT, np.array([number], np.float32))
    keeper.close()


def records(folder):
    return {
        entry.image: Record.model_validate_json(entry.record_file(folder).read_bytes())
        for entry in entries(folder)
    }


def kept_numbers(folder):
    return sorted(int(record.features[0]) for record in records(folder).values())


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=1.8e9)
    frozen = SimpleNamespace(time=lambda: now.seconds, monotonic=time.monotonic)
    monkeypatch.setattr(flagged, "time", frozen)
    return now


def test_keeps_the_file_as_sent_with_its_verdict_and_features(tmp_path):
    keeper = FlaggedImages(tmp_path)
    features = np.array([0.5, -2], np.float32)
    keeper.offer(image(0), VERDICT, features)
    features[:] = 0
    keeper.offer(image(1), replace(VERDICT, ood=False), features)
    keeper.close()
    [(name, record)] = records(tmp_path).items()
    assert (tmp_path / name).read_bytes() == image(0)
    assert (record.verdict, record.features) == (VERDICT, [0.5, -2])


def test_the_folder_and_copies_of_its_images_are_data(tmp_path):
    decode(image(0))  # Registers the HEIF codec.
    codecs = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"]
    keeper = FlaggedImages(tmp_path / "kept")
    for number, codec in enumerate(codecs):
        keeper.offer(image(number, codec, side=16), VERDICT, np.ones(2))
    keeper.close()
    samples = read_dataset(tmp_path / "kept")
    assert [decode(sample.read()).size for sample in samples] == [(16, 16)] * len(codecs)
    suffixes = {sample.name.rpartition(".")[2] for sample in samples}
    assert suffixes == {"jpg", "png", "webp", "avif", "heic", "gif", "bmp", "tiff"}
    (tmp_path / "some").mkdir()
    shutil.copy(samples[0].name, tmp_path / "some")
    assert len(read_dataset(tmp_path / "some")) == 1


def test_one_frame_is_kept_once_whatever_its_metadata(tmp_path):
    keeper = FlaggedImages(tmp_path)
    for second in [0, 0, 1, 2]:
        keeper.offer(image(0, "JPEG", comment=f"12:00:0{second}"), VERDICT, np.ones(2))
    keeper.close()
    assert len(read_dataset(tmp_path)) == 1


def test_early_and_late_arrivals_of_one_moment_share_the_room(tmp_path, clock):
    keep(tmp_path, range(240), limit=40)
    numbers = kept_numbers(tmp_path)
    assert len(numbers) == len(read_dataset(tmp_path)) == 40
    assert 12 <= sum(number >= 120 for number in numbers) <= 28


def test_a_few_new_images_displace_many_from_days_ago(tmp_path, clock):
    keep(tmp_path, range(200), limit=20)
    clock.seconds += 3 * 86400
    keep(tmp_path, range(200, 210), limit=20)
    assert kept_numbers(tmp_path)[10:] == list(range(200, 210))


def test_bytes_are_bounded_and_an_oversized_image_displaces_nothing(tmp_path, clock):
    keep(tmp_path, range(40), byte_limit=5000)
    assert (
        4000 < sum(file.stat().st_size for file in tmp_path.rglob("*.*") if file.is_file()) <= 5000
    )
    before = kept_numbers(tmp_path)
    clock.seconds += 30 * 86400
    keeper = FlaggedImages(tmp_path, byte_limit=5000)
    keeper.offer(image(99, side=64), VERDICT, np.ones(1))
    keeper.close()
    assert kept_numbers(tmp_path) == before


def test_workers_share_one_bound_and_one_sample(tmp_path):
    spawn = multiprocessing.get_context("spawn")
    workers = [
        spawn.Process(target=exec, args=(_WORKER, {"folder": tmp_path, "images": images}))
        for images in ({n: image(n) for n in range(first, first + 150)} for first in (0, 50, 100))
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert len(read_dataset(tmp_path)) == len(list(tmp_path.glob(".records/*.json"))) == 25
    for name, record in records(tmp_path).items():
        assert (tmp_path / name).read_bytes() == image(int(record.features[0]))


_WORKER = f"""
import numpy as np
from ood_guard.flagged import FlaggedImages, Verdict
keeper = FlaggedImages(folder, limit=25)
for number, image in images.items():
    keeper.offer(image, {VERDICT!r}, np.array([number]))
keeper.close()
"""


def test_deletes_only_its_own_files(tmp_path, clock):
    keep(tmp_path / "elsewhere", [0])
    [copied] = (tmp_path / "elsewhere").glob("*.png")
    mine = [tmp_path / copied.name, tmp_path / "0123456789abcdef.png", tmp_path / "notes.txt"]
    for file in mine:
        file.write_text("mine")
    keep(tmp_path, range(30), limit=3)
    clock.seconds += 30 * 86400
    keep(tmp_path, [0, 31, 32, 33], limit=3)
    assert [file.read_text() for file in mine] == ["mine"] * 3
    assert kept_numbers(tmp_path) == [31, 32, 33]


def test_images_that_a_person_removes_make_room(tmp_path, clock):
    keep(tmp_path, range(100), limit=5)
    for file in tmp_path.glob("*.png"):
        file.unlink()
    keep(tmp_path, range(100, 105), limit=5)
    assert kept_numbers(tmp_path) == list(range(100, 105))
    assert len(list(tmp_path.glob(".records/*.json"))) == 5


def test_files_are_private(tmp_path):
    keep(tmp_path / "kept", range(2))
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


def test_a_full_disk_warns_once_leaves_no_scraps_and_is_survived(tmp_path, monkeypatch, caplog):
    rename, failures = flagged.Path.replace, iter(range(5))

    def full_for_five_images(source, target):
        if target.suffix == ".png" and next(failures, None) is not None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(flagged.Path, "replace", full_for_five_images)
    keep(tmp_path, range(7))
    assert kept_numbers(tmp_path) == [5, 6]
    assert len([file for file in tmp_path.rglob("*") if file.is_file()]) == 2 + 2 + 1
    assert caplog.text.count("No space left") == 1


def test_an_unusable_folder_stops_a_start_but_not_a_worker(tmp_path, caplog):
    (tmp_path / "file").touch()
    with pytest.raises(GuardError, match="Give --keep-flagged another folder"):
        prepare_folder(tmp_path / "file")
    keep(tmp_path / "file", range(2))
    assert "Cannot keep flagged images" in caplog.text


@pytest.mark.parametrize(("size", "most"), [(10, 257), (16 << 20, 4)])
def test_a_hanging_disk_neither_blocks_offers_nor_fills_memory(tmp_path, monkeypatch, size, most):
    disk, seen = threading.Event(), []
    monkeypatch.setattr(FlaggedImages, "_consider", lambda _, offer: seen.append(disk.wait(30)))
    keeper, content = FlaggedImages(tmp_path), bytes(size)
    for _ in range(1000):
        keeper.offer(content, VERDICT, np.ones(2))
    disk.set()
    keeper.close()
    assert all(seen) and most - 1 <= len(seen) <= most
