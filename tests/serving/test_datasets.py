import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ood_guard.datasets import read_dataset
from ood_guard.errors import GuardError, ImageError
from ood_guard.images import decode


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*names):
    for name in names:
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), "red").save(path, "PNG")


def listing():
    return {s.name.removeprefix("data/"): (s.label, s.split) for s in read_dataset("data")}


LAYOUTS = {
    "flat": {"1.jpg": (None, None), "2.JPEG": (None, None)},
    "classes": {"cat/1.jpg": ("cat", None), "dog/1.jpg": ("dog", None), "x.jpg": (None, None)},
    "subfolders": {"cat/2024/may/1.jpg": ("cat", None), "dog/test/1.jpg": ("dog", None)},
    "splits": {
        "Test/cat/1.jpg": ("cat", "test"),
        "train/cat/day/1.jpg": ("cat", "train"),
        "train/train/1.jpg": ("train", "train"),
        "validation/dog/1.jpg": ("dog", "val"),
    },
    "one split": {"train/cat/1.jpg": ("cat", "train"), "train/dog/1.jpg": ("dog", "train")},
    "unlabelled test": {"test/1.jpg": (None, "test"), "train/cat/1.jpg": ("cat", "train")},
    "beside splits": {
        "cover.png": (None, None),
        "outliers/1.jpg": (None, None),
        "test/cat/1.jpg": ("cat", "test"),
        "val/cat/1.jpg": ("cat", "val"),
    },
    "vehicles": {"car/1.jpg": ("car", None), "train/1.jpg": ("train", None)},
    "inspection": {"invalid/1.jpg": ("invalid", None), "valid/1.jpg": ("valid", None)},
    "any text": {f"{name}/1.jpg": (name, None) for name in ('a "b", {c}\n', "x.png", "猫 🐈")},
    "from a Mac": {"cafe\u0301/1.jpg": ("caf\u00e9", None)},
    "odd suffixes": {"cat/1": ("cat", None), "cat/2.jpg_large": ("cat", None)},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_are_read_in_sorted_order(layout, caplog):
    photos(*reversed(layout))
    assert list(listing().items()) == list(layout.items())
    assert caplog.text == ""


def test_a_folder_that_may_be_a_split_or_a_class_is_pointed_out(caplog):
    photos("train/cat/1.jpg", "train/dog/1.jpg", "new/1.jpg")
    assert listing()["train/cat/1.jpg"] == ("train", None)
    assert "Taking data/train for a class" in caplog.text


def test_classes_that_look_alike_are_pointed_out(caplog):
    photos("cat/1.jpg", "Cat /1.jpg")
    assert {label for label, _ in listing().values()} == {"cat", "Cat "}
    assert "'Cat ' and 'cat' count as different classes" in caplog.text


def test_clutter_is_ignored():
    photos("train/cat/1.jpg", "train/cat/._1.jpg", "train/cat/Thumbs.db", "train/cat/.DS_Store")
    photos("__MACOSX/train/cat/1.jpg", "train/.ipynb_checkpoints/1.jpg", "train/@eaDir/1.jpg")
    Path("data/README.txt").write_text("Photos")
    Path("data/train/empty").mkdir()
    os.mkfifo("data/train/cat/pipe")
    assert listing() == {"train/cat/1.jpg": ("cat", "train")}


def test_a_hidden_folder_can_be_given():
    photos(".cache/cat/1.jpg")
    assert [sample.label for sample in read_dataset("data/.cache")] == ["cat"]


def test_unreadable_images_stay_in_the_list_so_that_they_are_reported():
    photos("cut")
    Path("data/cut").write_bytes(Path("data/cut").read_bytes()[:20])
    Path("data/empty.jpg").touch()
    Path("data/gone.jpg").symlink_to("nowhere")
    Path("data/logo.svg").write_text("<svg/>")
    codes = []
    for sample in read_dataset("data"):
        with pytest.raises(ImageError) as caught:
            decode(sample.read())
        codes.append(caught.value.code)
    assert codes == ["damaged_image", "not_an_image", "unreadable_file", "not_an_image"]


def test_links_are_followed_but_not_in_circles():
    photos("cat/1.jpg", "../elsewhere/2.jpg")
    Path("data/dog").symlink_to("../elsewhere")
    Path("data/cat/up").symlink_to("..")
    assert listing() == {"cat/1.jpg": ("cat", None), "dog/2.jpg": ("dog", None)}


def test_names_are_spelt_as_given(monkeypatch):
    photos("1.jpg")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for given in ("./data/1.jpg", "./data", "./data/"):
        (sample,) = read_dataset(given)
        assert sample.name == "./data/1.jpg"
        assert decode(sample.read()).getpixel((0, 0)) == (255, 0, 0)
    assert read_dataset("~/data")[0].name == str(Path.cwd() / "data/1.jpg")


def test_a_hugging_face_download_is_read_from_its_shards(caplog):
    photos("cover.png")
    for name in ("test-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"):
        pq.write_table(pa.table({"image": [name.encode()]}), f"data/{name}.parquet")
    assert [(sample.read(), sample.split) for sample in read_dataset("data")] == [
        (b"test-00000-of-00001", "test"),
        (b"train-00000-of-00002", "train"),
        (b"train-00001-of-00002", "train"),
    ]
    assert "not the 1 image file(s)" in caplog.text


def test_photos_outweigh_a_table_beside_them(caplog):
    photos("cat/1.jpg", "dog/1.jpg")
    pq.write_table(pa.table({"note": ["x"]}), "data/notes.parquet")
    assert list(listing()) == ["cat/1.jpg", "dog/1.jpg"]
    assert "not the Parquet files" in caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("gone", "gone does not exist"),
        ("", "does not exist"),
        ("x" * 300, "Cannot read"),
        (".", "holds no images. Expected files such as CLASS/1.jpg"),
    ],
    ids=["missing", "blank", "too long", "empty"],
)
def test_no_data_gives_the_cause(data, message):
    with pytest.raises(GuardError, match=message):
        read_dataset(data)
