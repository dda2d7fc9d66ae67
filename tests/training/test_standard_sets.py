"""torchvision's real loaders, with small files in each set's format on a local server."""

import hashlib
import io
import pickle
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision.datasets import CIFAR10, CIFAR100, DTD, SVHN, Places365

from commands import run
from ood_guard.datasets import read_dataset
from ood_guard.errors import GuardError
from ood_guard.evaluation import read_foreign_sets, read_test_sets
from ood_guard.images import decode
from ood_guard_training import standard_sets
from support import in_background

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), dtype=np.uint8)
ROWS = IMAGES.transpose(0, 3, 1, 2).reshape(5, -1)


def md5(content):
    return hashlib.md5(content).hexdigest()


def picture(index):
    """Lossless, whatever the file is called."""
    Image.fromarray(IMAGES[index]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def tar(files, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def cifar_settings(dataset, key, publish):
    train = pickle.dumps({"data": ROWS[:3], key: [1, 0, 1]})
    test = pickle.dumps({"data": ROWS[3:], key: [0, 1]})
    meta = pickle.dumps({dataset.meta["key"]: ["ship", "cat"]})
    files = {"train": train, "test": test, dataset.meta["filename"]: meta}
    packed = tar({f"{dataset.base_folder}/{name}": file for name, file in files.items()}, "w:gz")
    return {
        "url": publish(dataset.filename, packed),
        "tgz_md5": md5(packed),
        "train_list": [["train", md5(train)]],
        "test_list": [["test", md5(test)]],
        "meta": dataset.meta | {"md5": md5(meta)},
    }


def svhn_settings(publish):
    savemat(file := io.BytesIO(), {"X": IMAGES[:2].transpose(1, 2, 3, 0), "y": [[10], [7]]})
    name, content = "test_32x32.mat", file.getvalue()
    return {"split_list": {"test": [publish(name, content), name, md5(content)]}}


def dtd_settings(publish):
    files = {
        "dtd/images/banded/banded_1.jpg": picture(0),
        "dtd/images/banded/banded_2.jpg": picture(1),
        "dtd/images/woven/woven_1.jpg": picture(2),
        "dtd/images/woven/.directory": b"",
        "dtd/labels/train1.txt": b"banded/banded_1.jpg\n",
    }
    packed = tar(files, "w:gz")
    return {"_URL": publish(Path(DTD._URL).name, packed), "_MD5": md5(packed)}


def places_settings(publish):
    categories, listing = b"/b/barn/door 0\n/a/airfield 1\n", b"1.jpg 1\n2.jpg 0\n"
    devkit = tar({"categories.txt": categories, "val.txt": listing})
    images = tar({"val_256/1.jpg": picture(0), "val_256/2.jpg": picture(1)})
    publish(name := Places365._IMAGES_META["val", True][0], images)
    return {
        "_BASE_URL": publish("devkit.tar", devkit),
        "_DEVKIT_META": {"standard": ("devkit.tar", md5(devkit))},
        "_CATEGORIES_META": ("categories.txt", md5(categories)),
        "_FILE_LIST_META": {"val": ("val.txt", md5(listing))},
        "_IMAGES_META": {("val", True): (name, md5(images))},
    }


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    state = SimpleNamespace(files={}, requests=[], answering=threading.Event())
    state.answering.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if not state.answering.is_set():
                state.answering.wait()
                return
            content = state.files.get(self.path[1:])
            self.send_response(404 if content is None else 200)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    def publish(name, content):
        state.files[name] = content
        return f"http://127.0.0.1:{server.server_port}/{name}"

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OOD_GUARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        for dataset, settings in {
            CIFAR10: cifar_settings(CIFAR10, "labels", publish),
            CIFAR100: cifar_settings(CIFAR100, "fine_labels", publish),
            SVHN: svhn_settings(publish),
            DTD: dtd_settings(publish),
            Places365: places_settings(publish),
        }.items():
            for name, value in settings.items():
                monkeypatch.setattr(dataset, name, value)
        yield state
        state.answering.set()


def pixels(samples):
    return np.stack([decode(sample.read()) for sample in samples])


@pytest.mark.parametrize(
    ("name", "labels", "splits"),
    [
        ("cifar10", ["cat", "ship", "cat", "ship", "cat"], ["train"] * 3 + ["test"] * 2),
        ("cifar100", ["cat", "ship", "cat", "ship", "cat"], ["train"] * 3 + ["test"] * 2),
        ("svhn", ["0", "7"], ["test"] * 2),
        ("dtd", ["banded", "banded", "woven"], [None] * 3),
        ("places365", ["airfield", "barn/door"], ["val"] * 2),
    ],
)
def test_a_set_is_downloaded_once_and_read(name, labels, splits, host, capfd):
    for _ in range(2):
        samples = read_dataset(name)
        assert [sample.label for sample in samples] == labels
        assert [sample.split for sample in samples] == splits
        assert np.array_equal(pixels(samples), IMAGES[: len(labels)])
        host.files.clear()
    output = capfd.readouterr()
    assert output.out == ""
    assert output.err.count(f"Fetching {name} into") == 1


def test_evaluation_takes_the_papers_splits():
    valid, foreign = read_test_sets("cifar10", ["cifar100", "svhn", "dtd", "places365"])
    assert [sample.name for sample in valid] == ["cifar10/test[0]", "cifar10/test[1]"]
    assert np.array_equal(pixels(foreign.pop("cifar100")), IMAGES[3:])
    assert {name: len(foreign[name]) for name in foreign} == {"svhn": 2, "dtd": 3, "places365": 2}


def test_a_folder_wins_over_the_name_and_is_foreign_as_a_whole(host):
    for index, split in enumerate(["test", "train"]):
        Path("cifar100", split).mkdir(parents=True)
        Path("cifar100", split, "1.png").write_bytes(picture(index))
    assert np.array_equal(pixels(read_foreign_sets(["cifar100"])["cifar100"]), IMAGES[:2])
    assert host.requests == []


def test_readers_that_start_together_download_once(host):
    with ThreadPoolExecutor(4) as pool:
        assert [len(samples) for samples in pool.map(read_dataset, ["dtd"] * 4)] == [3] * 4
    assert len(host.requests) == 2  # torchvision looks for a redirect first.


@pytest.mark.parametrize(("name", "count"), [("dtd", 3), ("places365", 2)])
def test_interrupted_unpacking_is_finished(name, count, monkeypatch):
    def interrupted(archive, path, unpack=tarfile.TarFile.extractall, **options):
        first, *_ = members = archive.getmembers()
        unpack(archive, path, [first] if first.name.endswith(".jpg") else members, **options)
        if first.name.endswith(".jpg"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tarfile.TarFile, "extractall", interrupted)
        read_dataset(name)
    assert np.array_equal(pixels(read_dataset(name)), IMAGES[:count])


@pytest.mark.parametrize(("content", "cause"), [(None, "404"), (b"<html>", "corrupted")])
def test_a_failed_download_is_one_line_and_can_be_repeated(content, cause, host):
    good, host.files[CIFAR10.filename] = host.files[CIFAR10.filename], content
    with pytest.raises(GuardError, match=rf"\ACannot fetch cifar10 into .*{cause}.*folder.\Z"):
        read_dataset("cifar10")
    host.files[CIFAR10.filename] = good
    assert len(read_dataset("cifar10")) == 5


def test_a_stalled_host_is_given_up(host, monkeypatch):
    monkeypatch.setattr(standard_sets, "_SILENCE_SECONDS", 0.05)
    host.answering.clear()
    with pytest.raises(GuardError, match="timed out"):
        read_dataset("svhn")


def test_a_file_copied_into_the_users_cache_is_not_downloaded(host, tmp_path, monkeypatch):
    monkeypatch.delenv("OOD_GUARD_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Path("ood-guard/svhn").mkdir(parents=True)
    Path("ood-guard/svhn/test_32x32.mat").write_bytes(host.files["test_32x32.mat"])
    assert len(read_dataset("svhn")) == 2
    assert host.requests == []


def test_without_torchvision_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(GuardError, match=r"svhn needs torchvision.* '\.\[train\]'"):
        read_dataset("svhn")


def test_a_mistyped_name_gets_a_hint_without_importing_torch():
    code = (
        "import sys; from ood_guard.datasets import read_dataset\n"
        "try: read_dataset('CIFAR-10')\n"
        "except Exception as error: print(error, 'torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", code).stdout.endswith("set, write cifar10. False\n")
