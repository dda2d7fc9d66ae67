"""The main job on real photos: `mlflow run`, then TorchServe."""

import itertools
import time
from statistics import fmean

import mlflow
import pytest
import torch

from commands import BIN, CHECKOUT, json_lines, ood_guard, run
from ood_guard import Guard, Verdict
from ood_guard.datasets import read_dataset
from ood_guard.detection import detection
from ood_guard.images import decode
from ood_guard.renditions import encode
from ood_guard_training.head import HeadTrainer
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.objectives import energy
from ood_guard_training.recipe import Recipe
from support import metric, post, post_files, serving


@pytest.fixture(scope="module")
def model(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    (folder / "photos").symlink_to(shared_data / "photos")
    options = "-P", "data=photos/train", "-P", "outliers=photos/outliers"
    started = time.monotonic()
    run(BIN / "mlflow", "run", CHECKOUT / "training", *options, cwd=folder)
    assert time.monotonic() - started < 300
    return folder / "model_store" / "guard.mar"


@pytest.fixture(scope="module")
def guard(model):
    return Guard.load(model)


@pytest.fixture(scope="module")
def server(model):
    with serving(model, "--workers", 2) as running:
        yield running


def test_through_http_it_classifies_detects_and_counts(server, shared_data):
    files = [sorted(shared_data.glob(f"photos/{part}/**/*.*")) for part in ("test", "ood")]
    before = metric(server, "ood_guard_predictions_total")
    valid, foreign = ([post(server.url, f.read_bytes()).json() for f in part] for part in files)
    assert metric(server, "ood_guard_predictions_total") - before == 450

    right = [v["label"] == file.parent.name for v, file in zip(valid, files[0], strict=True)]
    assert fmean(right) >= 0.88
    assert fmean(not verdict["ood"] for verdict in valid) >= 0.93
    assert fmean(not verdict["ood"] for verdict in foreign) <= 0.03
    assert detection(*([v["energy"] for v in part] for part in (valid, foreign))).fpr95 <= 0.03


def test_python_cli_pyfunc_and_http_agree(model, guard, server, shared_data, monkeypatch):
    files = sorted(shared_data.glob("photos/[ot][oe]*/**/*.*"))[::60]
    expected = [guard.predict(file).to_dict() for file in files]
    assert {verdict["ood"] for verdict in expected} == {False, True}

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{model.parents[1]}/mlflow.db")
    table = mlflow.pyfunc.load_model("models:/guard/1").predict(list(map(str, files)))
    assert table.drop(columns="error").to_dict("records") == expected
    lines = json_lines(ood_guard("predict", model, *files, "--json"))
    assert lines == [{"file": str(f), **v} for f, v in zip(files, expected, strict=True)]
    assert [post(server.url, file.read_bytes()).json() for file in files] == expected
    fields = [(f"image{index}", file.read_bytes()) for index, file in enumerate(files)]
    assert post_files(server.url, fields).json() == {"predictions": expected}


def test_valid_photos_stay_accepted_when_saved_again(guard, shared_data):
    photos = [decode(file) for file in sorted(shared_data.glob("photos/test/*/*"))[::2]]
    for codec, quality in (("JPEG", 85), ("WEBP", 80)):
        verdicts = guard.predict_many(encode(photo, codec, quality) for photo in photos)
        assert fmean(not verdict.ood for verdict in verdicts) >= 0.93


def test_every_format_gets_a_verdict(guard, shared_data):
    samples = read_dataset(shared_data / "formats")
    assert len(samples) > 20
    assert {type(v) for v in guard.predict_many(s.read() for s in samples)} == {Verdict}


@pytest.fixture(scope="module")
def embedded(guard, shared_data):
    """The features of half the training photos, cardboard first, and of the pool."""
    valid = read_dataset(shared_data / "photos/train")[::2]
    images = valid + read_dataset(shared_data / "photos/outliers")
    outputs = guard.runtime.map(lambda sample: guard.pixels(sample.read()), images)
    features = torch.stack([torch.from_numpy(output["features"]) for output in outputs])
    labels = torch.tensor([guard.manifest.classes.index(sample.label) for sample in valid])
    return features, Roles(labels, *torch.arange(len(images)).split([len(valid), 400, 0]))


def test_training_against_flagged_cardboard_stops_fresh_cardboard(embedded):
    features, roles = embedded
    cardboard, others = roles.valid[roles.labels == 0], roles.valid[roles.labels > 0]
    held_out, training = others[::3], others[torch.arange(len(others)) % 3 > 0]

    def flagged(known):
        parts = Roles(roles.labels - 1, training, roles.pool, known)
        trainer = HeadTrainer(features, parts, Recipe.load("accurate", {"views": 1}))
        list(trainer.loop().run())
        energies = energy(trainer.head()(features[:, 0]))
        return energies[cardboard] > energies[held_out].quantile(0.97)

    before = flagged(cardboard[:0])
    after = flagged(cardboard[::2][before[::2]])
    assert (~before[1::2]).sum() >= max(10, 2 * (~after[1::2]).sum())


def test_the_three_miners_select_clearly_different_outliers(embedded):
    features, roles = embedded

    def selections(miner):
        trainer = HeadTrainer(
            features, roles, Recipe.load("accurate", {"miner": miner, "views": 1})
        )
        return [set(epoch.mined[:, 0].tolist()) for epoch in trainer.loop().run()]

    for one, other in itertools.combinations(map(selections, ("thompson", "greedy", "random")), 2):
        assert fmean(len(a & b) / len(a | b) for a, b in zip(one, other, strict=True)) < 0.5
