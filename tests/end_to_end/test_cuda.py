"""What only a GPU can show. Where there is one, the other tests train on it too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from commands import ood_guard
from ood_guard import Guard
from ood_guard.runtime import has_gpu
from support import png, post, serving

pytestmark = pytest.mark.skipif(not has_gpu(), reason="Needs an NVIDIA GPU.")


@pytest.fixture(scope="module")
def images(digits_data):
    sets = (digits_data.valid, digits_data.foreign)
    return [png(image) for file in sets for image in np.load(file)["images"][:100]]


@pytest.fixture(scope="module")
def on_cpu(digits_model, images):
    return list(map(Guard.load(digits_model, "cpu").predict, images))


def test_a_gpu_gives_the_cpus_verdicts(digits_model, images, on_cpu):
    guard = Guard.load(digits_model)
    assert guard.runtime.device == "cuda"
    for verdict, expected in zip(map(guard.predict, images), on_cpu, strict=True):
        assert verdict.energy == pytest.approx(expected.energy, abs=1e-3)


def test_a_gpu_server_gives_each_of_a_batch_its_own_verdict(digits_model, images, on_cpu):
    with (
        serving(digits_model, "--device", "cuda", "--workers", 1) as server,
        ThreadPoolExecutor(32) as clients,
    ):
        answers = list(clients.map(lambda image: post(server.url, image).json(), images))
    expected = [verdict.energy for verdict in on_cpu]
    assert [answer["energy"] for answer in answers] == pytest.approx(expected, abs=1e-3)


def test_mixed_precision_learns_and_repeats_itself(digits_data, tmp_path):
    (tmp_path / "recipe.yaml").write_text("{base: cifar-quick, mirror: false, synthetic: 200}")
    guards = []
    for name in ("first", "second"):
        options = "--recipe", "recipe.yaml", "--out", name
        ood_guard("train", "--data", digits_data.train, *options, cwd=tmp_path)
        guards.append(Guard.load(tmp_path / name / "guard.mar"))
    assert guards[0].manifest.version == guards[1].manifest.version
    valid = np.load(digits_data.valid)
    labels = [int(guards[0].predict(image).label) for image in valid["images"]]
    assert np.mean(labels == valid["labels"]) > 0.9
