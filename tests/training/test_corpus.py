"""Which image gets which part."""

import tempfile

import numpy as np
import pytest
from PIL import Image

from ood_guard.images import Preprocessing
from ood_guard.progress import untracked
from ood_guard.threshold import Guarantee
from ood_guard_training.cache import ImageCache
from ood_guard_training.corpus import gather
from ood_guard_training.job import Sources, plan
from ood_guard_training.views import Viewer

NOISE = np.random.default_rng(0).integers(256, size=(4200, 8, 8, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Each valid image is there twice, and the pool has 4,000."""
    data, pool = (tmp_path_factory.mktemp("corpus") / name for name in ("data.npz", "pool.npz"))
    np.savez(data, images=np.tile(NOISE[:100], (2, 1, 1, 1)), labels=np.arange(200) % 2)
    np.savez(pool, images=NOISE[200:])
    job = plan(Sources(str(data), str(pool)), "tiny", {"views": 1, "synthetic": 20}, Guarantee())
    with tempfile.TemporaryFile() as file:
        viewer = Viewer(Preprocessing(size=8), job.recipe, 8)
        return gather(job, ImageCache(file, viewer), untracked)


def test_of_exact_copies_the_one_that_is_trained_on_is_the_distinct_one(corpus):
    assert len(corpus.distinct) == 100 - 59
    assert set(corpus.distinct.tolist()) == set(corpus.roles.valid.tolist())


def test_outliers_are_held_out_from_all_of_the_pool(corpus):
    assert corpus.held_out_outliers == corpus.cache.samples[209:4200:20]


@pytest.mark.parametrize(
    ("splits", "parts"),
    [(["val", "test"], {None, "test"}), (["val"], {None}), (["test"], {None})],
)
def test_without_a_training_split_the_test_split_is_the_last_to_be_trained_on(
    splits, parts, tmp_path
):
    for index, image in enumerate(NOISE[:160]):
        folder = tmp_path / splits[index % len(splits)] / str(index // 80)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    job = plan(Sources(str(tmp_path)), None, {}, Guarantee())
    assert {sample.split for sample in job.valid} == parts
