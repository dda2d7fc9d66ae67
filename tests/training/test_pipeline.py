"""Whole runs in this process, on small folders."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from ood_guard import Guard, GuardError
from ood_guard.bundle import TRAINED_ON
from ood_guard.calibration import digest
from ood_guard.threshold import Guarantee
from ood_guard_training.backbone import load_backbone
from ood_guard_training.cache import ImageCache
from ood_guard_training.fingerprint import fingerprint
from ood_guard_training.job import Sources, plan
from ood_guard_training.pipeline import train

CLASSES = ["<b>null & nil", "größe 1", "猫"]
QUICK = {"epochs": 4, "synthetic": 100, "views": 2}


@pytest.fixture(scope="module")
def messy(digits_data, tmp_path_factory):
    """Three digits, each also saved again and put in the pool, among files that are no images."""
    root, digits = tmp_path_factory.mktemp("messy"), np.load(digits_data.train)
    (root / "pool").mkdir()
    for label, name in enumerate(CLASSES):
        (folder := root / "data" / name / "copies").mkdir(parents=True)
        for index, image in enumerate(digits["images"][digits["labels"] == label][:60]):
            picture = Image.fromarray(image)
            picture.save(folder.parent / f"{index}.png")
            picture.save(folder / f"{index}.jpg", quality=97)
            picture.save(root / "pool" / f"{label}-{index}.bmp")
    for index, image in enumerate(np.load(digits_data.foreign)["images"][:60]):
        Image.fromarray(image).save(root / "pool" / f"photo-{index}.png")
    (root / "data" / CLASSES[0] / "broken.jpg").write_text("not a photo")
    (root / "data" / CLASSES[0] / "._0.png").write_text("resource fork")
    picture.save(root / "data" / "loose.png")
    return Sources(str(root / "data"), str(root / "pool"))


def run(sources, **overrides):
    return train(plan(sources, None, QUICK | overrides, Guarantee()))


@pytest.fixture(scope="module")
def spied(messy):
    """The outcome, and the name of each file whose pixels training asked for."""
    used, read = set(), ImageCache.read

    def spy(cache, images, seeds=0):
        used.update(cache.samples[image].name for image in np.asarray(images))
        return read(cache, images, seeds)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageCache, "read", spy)
        return run(messy), used


def test_no_calibration_image_and_no_copy_of_one_is_used_in_training(spied):
    outcome, used = spied
    calibration = [image.sample.name for image in outcome.findings.evaluation.valid]

    def picture(name):
        return name.replace("/copies", "").rpartition(".")[0]

    assert len({picture(name) for name in calibration}) == 59
    assert len(used) > 240
    assert not {picture(name) for name in calibration} & {picture(name) for name in used}
    assert not [name for name in used if name.endswith(".bmp")]
    pixels = outcome.bundle.manifest.preprocessing.pixels
    assert not {digest(pixels(name)) for name in calibration} & {*outcome.bundle.array(TRAINED_ON)}


def test_a_messy_folder_trains_and_what_was_skipped_is_listed(spied):
    findings = spied[0].findings
    assert findings.manifest.classes == CLASSES
    assert findings.evaluation.summary()["accuracy"] > 0.95
    assert sorted(item.name.rpartition("/")[2] for item in findings.skipped) == [
        "broken.jpg",
        "loose.png",
    ]
    assert "Left out: 180 of the outliers, as copies of valid images." in findings.notes


def test_each_copy_that_is_left_out_is_named_with_its_original(spied):
    def picture(name):
        path = Path(name.replace("/copies", ""))
        folder = path.parent.name
        return path.stem if folder == "pool" else f"{CLASSES.index(folder)}-{path.stem}"

    copies = spied[0].findings.copies
    assert len(copies) == 180 + 59  # Those in the pool, and those of the calibration images.
    for copy in copies:
        original = copy.reason.removeprefix("A copy of ")
        assert original != copy.name
        assert picture(original) == picture(copy.name)


def test_the_threshold_is_the_exported_models_own(spied):
    guard = Guard(spied[0].bundle)
    energies = [guard.predict(i.sample.name).energy for i in spied[0].findings.evaluation.valid]
    assert sorted(energies) == pytest.approx(guard.variant.energies["as_given"], abs=1e-5)
    assert guard.variant.threshold == max(map(max, guard.variant.energies.values()))


def test_a_seed_gives_the_same_model(messy, spied):
    again, other = run(messy), run(messy, seed=1)
    version = spied[0].bundle.manifest.version
    assert again.bundle.manifest.version == version != other.bundle.manifest.version


def test_the_fingerprint_follows_the_data_and_not_the_recipe(messy):
    def of(sources, **overrides):
        job = plan(sources, None, overrides, Guarantee())
        return fingerprint(job.valid, job.pool, job.known).content

    assert of(messy) == of(messy, image_size=16, seed=3) != of(Sources(messy.data))


@pytest.mark.parametrize(
    "saved",
    [
        lambda state: {"epoch": 3, "optimiser": {"state": {}}, "model_state_dict": state},
        lambda state: {"state_dict": {f"model.{key}": value for key, value in state.items()}},
        lambda state: {key.replace("fc.", "fc.1."): value for key, value in state.items()},
    ],
    ids=["training checkpoint", "wrapper module", "head with dropout"],
)
def test_a_checkpoint_loads_as_users_save_it(saved, tmp_path):
    model = timm.create_model("test_resnet", num_classes=3)
    torch.save(saved(model.state_dict()), tmp_path / "mine.pt")
    loaded = load_backbone("test_resnet", 32, str(tmp_path / "mine.pt"))
    assert torch.equal(loaded.classifier.weight, model.fc.weight)


def test_a_size_that_the_network_cannot_take_is_named():
    with pytest.raises(GuardError, match="test_vit cannot take 8 px"):
        load_backbone("test_vit", 8)


def test_a_users_checkpoint_keeps_its_answers(digits_data, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=10)
    digits, fresh = np.load(digits_data.train), np.load(digits_data.valid)

    def inputs(images):
        grey = torch.tensor(images)[:, None] / 127.5 - 1
        return torch.nn.functional.interpolate(grey, 32, mode="bilinear").expand(-1, 3, -1, -1)

    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    for batch in torch.randint(len(digits["labels"]), (200, 32)).numpy():
        backwards = 9 - torch.tensor(digits["labels"][batch])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            model(inputs(digits["images"][batch])), backwards
        ).backward()
        optimiser.step()
    theirs = 9 - model.eval()(inputs(fresh["images"])).argmax(dim=1).numpy()
    save_file(model.state_dict(), tmp_path / "mine.safetensors")

    options = {"backbone": "test_resnet", "weights": str(tmp_path / "mine.safetensors")}
    outcome = run(Sources(str(digits_data.train)), image_size=32, width=256, **options)
    ours = [int(verdict.label) for verdict in Guard(outcome.bundle).predict_many(fresh["images"])]
    assert "the checkpoint's own classifier" in " ".join(outcome.findings.notes)
    # timm's 95% takes a fifth of a pixel from each side of a digit, so it may tie with no crop.
    assert outcome.bundle.manifest.preprocessing.crop in (None, 0.95)
    assert np.mean(ours == fresh["labels"]) >= np.mean(theirs == fresh["labels"]) - 0.01 > 0.7


def test_a_backbone_to_fine_tune_starts_as_it_was_loaded_and_has_no_idle_weights(tmp_path):
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "mine.safetensors")
    backbone = load_backbone("test_resnet", 32, str(tmp_path / "mine.safetensors"))
    pixels, tuned = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8), backbone.trainable()
    assert torch.equal(tuned(pixels), backbone.features(pixels))
    tuned(pixels).sum().backward()
    assert all(parameter.grad is not None for parameter in tuned.parameters())
    assert all(parameter.grad is None for parameter in backbone.features.parameters())


def test_fine_tuning_makes_a_good_guard_of_a_backbone_that_knew_nothing(digits_data, tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "mine.safetensors")
    network = {"backbone": "test_resnet", "weights": str(tmp_path / "mine.safetensors")}
    digits = {"image_size": 32, "mirror": False, "shift": 0, "mixed_precision": False}
    pace = {"epochs": 12, "epoch_size": 600, "batch_size": 32, "learning_rate": 0.005}
    sources = Sources(str(digits_data.train), ood=[str(digits_data.foreign)])
    job = plan(sources, "cifar-pretrained", QUICK | network | digits | pace, Guarantee())
    summary = train(job).findings.evaluation.summary()
    assert summary["accuracy"] > 0.9
    assert summary["ood"]["foreign"]["fpr95"] < 0.05


class RunsCode:
    def __reduce__(self):
        return print, ("unpickled",)


@pytest.mark.parametrize(
    ("content", "message"),
    [(RunsCode(), "as weights alone"), ({"fc.weight": torch.zeros(3, 5)}, "does not fit")],
)
def test_a_checkpoint_that_is_not_this_networks_weights_is_refused(
    content, message, tmp_path, capsys
):
    torch.save(content, tmp_path / "mine.pt")
    with pytest.raises(GuardError, match=message):
        load_backbone("test_resnet", 32, str(tmp_path / "mine.pt"))
    assert "unpickled" not in capsys.readouterr().out
