import json
import os
import zipfile

import pytest

from ood_guard import GuardError
from ood_guard.archive import stage, write_archive
from ood_guard.bundle import Bundle


@pytest.fixture
def bundles(digits_model):
    old = Bundle.open(digits_model)
    return old, Bundle.create(old.manifest.model_copy(update={"network": "other"}), old.files())


def test_the_archive_tells_torchserve_its_name_version_and_needs(digits_model, bundles):
    with zipfile.ZipFile(digits_model) as archive:
        model = json.loads(archive.read("MAR-INF/MANIFEST.json"))["model"]
        pins = archive.read(model["requirementsFile"]).decode().split()
    assert (model["modelName"], model["modelVersion"]) == ("guard", bundles[0].manifest.version)
    packages = {pin.partition("==")[0] for pin in pins}
    assert "onnxruntime" in packages
    assert not packages & {"torch", "mlflow", "ood-guard"}


def test_a_replaced_model_is_kept(bundles, tmp_path):
    (old, new), target = bundles, tmp_path / "guard.mar"
    assert write_archive(old, target) is None
    kept = write_archive(new, target)
    assert kept == tmp_path / "previous" / f"guard-{old.manifest.version}.mar"
    assert Bundle.open(kept).manifest == old.manifest
    assert Bundle.open(target).manifest == new.manifest


def test_a_failed_write_leaves_the_old_model_and_nothing_else(bundles, tmp_path, monkeypatch):
    (old, new), target = bundles, tmp_path / "guard.mar"
    write_archive(old, target)

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises((OSError, GuardError), match="No space"):
        write_archive(new, target)
    assert Bundle.open(target).manifest == old.manifest
    assert list(tmp_path.iterdir()) == [target]


def test_serve_stages_none_of_the_archives_code(digits_model, tmp_path):
    (foreign := tmp_path / "foreign.mar").write_bytes(digits_model.read_bytes())
    with zipfile.ZipFile(foreign, "a") as archive:
        for name in ("sitecustomize.py", "bundle/extra.py"):
            archive.writestr(name, "print('code from the archive')")
    stage(Bundle.open(foreign), tmp_path / "staged")
    assert {file.name for file in tmp_path.rglob("*.py")} == {"guard_handler.py", "torch.py"}
