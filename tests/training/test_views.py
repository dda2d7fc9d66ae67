"""The views of each image, and the processes that make them."""

import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import psutil

from ood_guard.images import Preprocessing
from ood_guard.progress import untracked
from ood_guard.samples import Sample
from ood_guard.threshold import Guarantee
from ood_guard_training import cache
from ood_guard_training.job import Job
from ood_guard_training.pipeline import prepared
from ood_guard_training.recipe import Recipe
from ood_guard_training.views import Viewer
from support import wait_until


def noise(count, side):
    images = np.random.default_rng(side).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return [Sample(str(n), partial(np.asarray, each), str(n % 2)) for n, each in enumerate(images)]


def test_outliers_are_no_sharper_than_small_valid_images():
    recipe = Recipe.load("tiny", {"image_size": 64, "synthetic": 20})
    job = Job(recipe, Guarantee(), valid=noise(80, 16), pool=noise(30, 64))
    with prepared(job, untracked) as (_, corpus):

        def sharpest(images, view):
            pixels = corpus.cache.read(images, view).astype(int)
            return np.abs(np.diff(pixels, axis=1)).max()

        # Enlarged fourfold, even a step from black to white takes four pixels.
        assert max(sharpest(corpus.roles.trained, view) for view in range(recipe.views)) <= 65
        served = corpus.cache.preprocessing.pixels(job.valid[0].read())
        assert np.array_equal(corpus.cache.read([0])[0], served)


def test_processes_make_the_same_views_as_threads_and_skip_the_same_files(monkeypatch):
    recipe, samples = Recipe.load("cifar"), noise(200, 40)
    samples[70] = Sample("broken.jpg", partial(bytes, 9))

    def made(many):
        monkeypatch.setattr(cache, "_MANY", many)
        with tempfile.TemporaryFile() as file:
            images = cache.ImageCache(file, Viewer(Preprocessing(size=32), recipe, 32))
            added = images.add(samples, recipe.pool_variation, "Reading", untracked)
            return images.read(added, added).tobytes(), images.digests, images.skipped

    by_threads = made(1000)
    assert made(1) == by_threads
    assert [skipped.name for skipped in by_threads[2]] == ["broken.jpg"]


def test_a_killed_run_leaves_no_worker_behind():
    script = (
        "import os; from ood_guard_training.workers import processes;"
        "pool = processes(1); print(pool.submit(os.getpid).result(), flush=True); input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
