import errno
import io
import os
import re
import stat
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ood_guard.cli import main
from ood_guard.datasets import read_dataset
from ood_guard.errors import GuardError
from ood_guard.flagged import FlaggedImages, entries
from ood_guard.guard import Verdict
from ood_guard.review import write_review

VERDICT = Verdict("glass", 1, 0.5, True, -1.0, -2.0, 0.005, "guard", "0123abcd")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kept"


@pytest.fixture
def keep(folder):
    """Keeps images of one kind: pixels around `base`, and features around one axis."""
    rng = np.random.default_rng(0)

    def keep(count, axis=0, base=0, noise=256, width=32, spread=0.05, **verdict):
        keeper = FlaggedImages(folder)
        for _ in range(count):
            file = io.BytesIO()
            pixels = base + rng.integers(0, noise, (16, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
            features = np.eye(width)[axis] + rng.normal(0, spread, width)
            keeper.offer(file.getvalue(), replace(VERDICT, **verdict), features)
        keeper.close()

    return keep


def test_each_kind_gets_a_group_and_a_folder_that_is_data(keep, folder, tmp_path):
    for axis, (label, count) in enumerate({"few": 5, "many": 45, "some": 20}.items()):
        keep(count, axis, label=label)
    review = write_review(folder, tmp_path / "review.html")
    groups = [[image.record.verdict.label for image in group.images] for group in review.groups]
    assert groups == [["many"] * 45, ["some"] * 20, ["few"] * 5]
    assert len(read_dataset(review.copies / "group-02")) == 20
    page = (tmp_path / "review.html").read_text()
    assert sorted(re.findall(r'alt="(.*?)"', page)) == sorted(e.image for e in entries(folder))
    assert f"--known-foreign {review.copies}" in page


def test_model_versions_are_never_mixed(keep, folder, tmp_path):
    keep(3, version="aaaaaaaa")
    keep(2, version="bbbbbbbb")
    keep(1, version="cccccccc", width=7)
    review = write_review(folder, tmp_path / "review.html")
    assert [(g.version[0], len(g.images)) for g in review.groups] == [("a", 3), ("b", 2), ("c", 1)]
    assert "Several model versions" in (tmp_path / "review.html").read_text()


@pytest.mark.parametrize(
    ("kind", "hint"),
    [
        ({"noise": 3}, "blank"),
        ({"noise": 3, "base": 15 * np.arange(16)[:, None]}, "stuck camera"),
        ({"p_value": 0.03}, "may be valid"),
        ({"p_value": 1 / 60}, None),
    ],
)
def test_hints(keep, folder, tmp_path, kind, hint):
    keep(8, spread=0, **kind)
    [group] = write_review(folder, tmp_path / "review.html").groups
    assert group.hint is None if hint is None else hint in (tmp_path / "review.html").read_text()


@pytest.mark.parametrize("hard_links", [True, False])
def test_copies_are_private_and_outlast_the_kept(keep, folder, tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    keep(3)
    copies = write_review(folder, tmp_path / "review.html").copies
    for image in folder.glob("*.png"):
        image.unlink()
    assert len(read_dataset(copies)) == 3
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (copies, tmp_path / "review.html")]
    assert modes == [0o700, 0o600]


def test_another_review_leaves_a_weeded_folder_alone(keep, folder, tmp_path):
    keep(3)
    first = write_review(folder, tmp_path / "review.html").copies
    next(first.rglob("*.png")).unlink()
    assert write_review(folder, tmp_path / "review.html").copies == first
    keep(1)
    second = write_review(folder, tmp_path / "review.html").copies
    assert (len(read_dataset(first)), len(read_dataset(second))) == (2, 4)


def test_a_review_inside_the_folder_does_not_double_its_images(keep, folder):
    keep(3)
    copies = write_review(folder, folder / "review.html").copies
    assert len(read_dataset(folder)) == len(read_dataset(copies)) == 3


def test_damaged_files_are_listed(keep, folder, tmp_path):
    keep(4)
    first, second, *_ = entries(folder)
    first.record_file(folder).write_text("{")
    (folder / second.image).write_bytes(b"")
    review = write_review(folder, tmp_path / "review.html")
    assert {item.name for item in review.skipped} == {
        str(folder / e.image) for e in (first, second)
    }
    assert len(review.groups[0].images) == 2


def test_mistakes_are_explained(keep, folder, tmp_path):
    with pytest.raises(GuardError, match="not a folder of flagged images"):
        write_review(tmp_path, tmp_path / "review.html")
    keep(1)
    with pytest.raises(GuardError, match="Give --out a file name"):
        write_review(folder, tmp_path)
    [image] = folder.glob("*.png")
    with pytest.raises(GuardError, match="Give another --out"):
        write_review(folder, image / "review.html")
    image.unlink()
    with pytest.raises(GuardError, match="no flagged images yet"):
        write_review(folder, tmp_path / "review.html")


def test_the_command_writes_the_page_and_names_stay_text(keep, tmp_path, monkeypatch, capsys):
    keep(2, label="<b>R&D</b> 玻璃")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["ood-guard", "review", "kept"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert "&lt;b&gt;R&amp;D&lt;/b&gt; 玻璃" in (tmp_path / "review.html").read_text("utf-8")
    copies = re.search(r"--known-foreign (\S+)", capsys.readouterr().out)[1]
    assert len(read_dataset(copies)) == 2
