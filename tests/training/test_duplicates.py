import numpy as np
from PIL import Image

from ood_guard.images import Preprocessing, decode
from ood_guard.renditions import encode, scale
from ood_guard_training.duplicates import copy_tolerance, group_copies, thumbnail


def groups_of(images):
    thumbnails = np.stack([thumbnail(Preprocessing(size=168).pixels(image)) for image in images])
    return group_copies(thumbnails, copy_tolerance(thumbnails))


def test_saved_copies_of_photos_join_their_original_and_no_other(shared_data):
    photos = [decode(file) for file in sorted(shared_data.glob("photos/test/*/*"))[::3]]
    copies = [
        *(encode(photo, "JPEG", 50) for photo in photos),
        *(encode(scale(photo, 0.5, Image.Resampling.NEAREST), "WEBP", 70) for photo in photos),
        *(scale(photo, 1.7, Image.Resampling.BICUBIC) for photo in photos),
    ]
    originals, *others = groups_of(photos + copies).reshape(4, -1)
    assert len(set(originals)) >= 0.97 * len(photos)
    assert (np.array(others) == originals).all()


def test_different_glasses_on_one_backdrop_stay_apart(shared_data):
    photos = sorted(shared_data.glob("photos/train/*/*"))
    glasses = [next(f for f in photos if f.name == f"glass{n}.jpg") for n in (15, 191)]
    one, other, *_ = groups_of([*glasses, *photos[::10]])
    assert one != other


def test_copies_of_a_blank_picture_join():
    blank = [Image.new("RGB", (200, 200), (grey,) * 3) for grey in (40, 120, 200)]
    originals, copies = groups_of(blank + [encode(b, "WEBP", 50) for b in blank]).reshape(2, -1)
    assert len(set(originals)) == 3
    assert list(copies) == list(originals)


def test_frames_of_a_few_fixed_cameras_stay_apart():
    scenes = np.random.default_rng(0).integers(0, 50, (3, 64, 64, 3), dtype=np.uint8)
    frames = np.repeat(scenes + np.uint8([0, 60, 120])[:, None, None, None], 49, axis=0)
    for index, frame in enumerate(frames):
        top, left = 8 * (index // 7 % 7), 8 * (index % 7)
        frame[top : top + 4, left : left + 4] = 230
    groups = groups_of([*frames, frames[0]])
    assert len(set(groups)) == 3 * 49
    assert groups[-1] == groups[0]
