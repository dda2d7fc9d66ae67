import tracemalloc
import zipfile

import numpy as np
import pytest

from ood_guard.datasets import read_dataset
from ood_guard.errors import GuardError
from ood_guard.images import decode

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), dtype=np.uint8)
GREY = IMAGES[..., 0]
SQUARES = IMAGES[:, :, :6]


@pytest.fixture
def npz(tmp_path):
    def read(**arrays):
        np.savez_compressed(tmp_path / "set.npz", **arrays)
        return read_dataset(tmp_path / "set.npz")

    return read


def pixels(samples):
    return np.stack([decode(sample.read()) for sample in samples])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (IMAGES, IMAGES),
        (IMAGES / 255, IMAGES),
        (IMAGES.transpose(0, 3, 1, 2), IMAGES),
        (np.asfortranarray(IMAGES), IMAGES),
        (IMAGES[0], IMAGES[:1]),
        (GREY, GREY[..., None].repeat(3, axis=3)),
        (GREY[:, None], GREY[..., None].repeat(3, axis=3)),
    ],
)
def test_layouts_give_the_same_pixels(npz, stored, expected):
    assert np.array_equal(pixels(npz(images=stored)), expected)


@pytest.mark.parametrize(
    ("arrays", "labels"),
    [
        ({}, [None] * 4),
        ({"labels": [1, 0, 10, 1]}, ["1", "0", "10", "1"]),
        ({"labels": [[1], [0], [0], [1]]}, list("1001")),
        ({"labels": [1.0, 0.0, np.nan, 1.0]}, ["1", "0", None, "1"]),
        ({"labels": [b"a", b"b", b"", b"a"]}, ["a", "b", None, "a"]),
        ({"labels": [1, 0, 0, 1], "classes": ["z", "é"]}, list("ézzé")),
        ({"labels": list("abba"), "classes": ["b", "a"]}, list("abba")),
    ],
)
def test_labels(npz, arrays, labels):
    assert [sample.label for sample in npz(images=IMAGES, **arrays)] == labels


def test_labels_under_another_name_are_pointed_out(npz, caplog):
    assert npz(images=IMAGES, y=[0, 1, 0, 1])[0].label is None
    assert "no array named 'labels', only ['images', 'y']" in caplog.text


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, r"no array named 'images', only \['x'\]"),
        ({"data": IMAGES}, "no array named 'images'"),
        ({"data": IMAGES.reshape(4, -1)}, "no array named 'images'"),
        ({"images": IMAGES[:0]}, "holds no images"),
        ({"images": IMAGES.reshape(4, -1)}, r"shape \(4, 144\); expected N x H x W x 3"),
        ({"images": np.zeros((2, 8, 8, 5))}, "expected N x H x W x 3"),
        ({"images": GREY[:3]}, "one colour image, or three grey ones"),
        ({"images": IMAGES, "labels": [0, 1]}, "4 images but labels of shape"),
        ({"images": IMAGES, "labels": np.eye(4)}, "one label each"),
        ({"images": IMAGES, "labels": [1, 2, 1, 2], "classes": ["a", "b"]}, "label 2, but only 2"),
        ({"images": IMAGES, "labels": [0, -1, 0, 0], "classes": ["a", "b"]}, "label -1"),
        ({"images": IMAGES, "labels": np.array(list("abab"), object)}, "Python objects"),
    ],
)
def test_faults_give_the_cause(npz, arrays, message):
    with pytest.raises(GuardError, match=message):
        npz(**arrays)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
@pytest.mark.parametrize("length", [0, 5, 50, 400])
def test_a_cut_off_file_is_an_error(tmp_path, name, save, length):
    path = tmp_path / name
    save(path, IMAGES)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(GuardError, match="damaged"):
        read_dataset(path)


def test_only_images_npy_takes_the_labels_beside_it(tmp_path):
    files = {"images": IMAGES, "other": IMAGES, "labels": [1, 0, 0, 1], "classes": ["a", "b"]}
    for name, array in files.items():
        np.save(tmp_path / name, array)
    samples = read_dataset(tmp_path / "images.npy")
    assert [sample.label for sample in samples] == list("baab")
    assert samples[2].name == f"{tmp_path}/images.npy[2]"
    assert np.array_equal(pixels(samples), IMAGES)
    assert read_dataset(tmp_path / "other.npy")[0].label is None


def test_images_are_not_loaded_into_memory(tmp_path):
    np.savez(tmp_path / "big.npz", images=np.full((100, 256, 256, 3), 7, np.uint8))
    tracemalloc.start()
    samples = read_dataset(tmp_path / "big.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000
    assert (samples[-1].read() == 7).all()


@pytest.fixture
def in_place(monkeypatch):
    """Small arrays are treated as large ones, and unpacking fails."""
    monkeypatch.setattr("ood_guard.arrays._ALWAYS_UNPACKED_BYTES", 0)
    monkeypatch.delattr(zipfile.ZipFile, "extract")


@pytest.mark.parametrize("stored", [IMAGES, IMAGES / 255, np.asfortranarray(IMAGES)])
def test_a_large_uncompressed_array_is_read_in_place(tmp_path, in_place, stored):
    np.savez(tmp_path / "set.npz", labels=list("abba"), images=stored)
    samples = read_dataset(tmp_path / "set.npz")
    assert np.array_equal(pixels(samples), IMAGES)
    assert [sample.label for sample in samples] == list("abba")


def test_objects_and_short_arrays_are_not_read_in_place(tmp_path, in_place):
    np.savez(tmp_path / "objects.npz", images=IMAGES.astype(object))
    np.save(tmp_path / "whole.npy", IMAGES)
    with zipfile.ZipFile(tmp_path / "short.npz", "w") as archive:
        archive.writestr("images.npy", (tmp_path / "whole.npy").read_bytes()[:-1])
    for name in ("objects.npz", "short.npz"):
        with pytest.raises(GuardError, match="not a whole array of numbers"):
            read_dataset(tmp_path / name)


def save_batch(path, images, labels):
    rows = np.concatenate([images[..., colour].reshape(len(images), -1) for colour in range(3)], 1)
    path.parent.mkdir(exist_ok=True)
    np.savez(path, data=rows, labels=labels, mean=rows.mean(axis=0))


def test_a_batch_of_downsampled_imagenet(tmp_path, in_place):
    save_batch(tmp_path / "val_data.npz", SQUARES, [1, 1000, 7, 1])
    samples = read_dataset(tmp_path / "val_data.npz")
    assert np.array_equal(pixels(samples), SQUARES)
    assert [sample.label for sample in samples] == ["1", "1000", "7", "1"]


def test_a_folder_of_batches_is_read_in_their_order(tmp_path):
    names = ["b/train_data_batch_1", "b/train_data_batch_2", "a/train_data_batch_10", "val_data"]
    for index, name in enumerate(names):
        save_batch(tmp_path / name, SQUARES[index : index + 1], [index + 1])
    np.savez(tmp_path / "other.npz", images=IMAGES)
    samples = read_dataset(tmp_path)
    assert np.array_equal(pixels(samples), SQUARES)
    assert [sample.name for sample in samples] == [f"{tmp_path / name}.npz[0]" for name in names]
    assert [sample.split for sample in samples] == ["train", "train", "train", "val"]


def test_a_sample_of_a_pool_takes_little_memory(tmp_path):
    count = 10_000
    save_batch(tmp_path / "val_data.npz", np.zeros((count, 8, 8, 3), np.uint8), [1000] * count)
    read_dataset(tmp_path)  # Imports are not what is measured.
    tracemalloc.start()
    samples = read_dataset(tmp_path)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept / len(samples) < 200
