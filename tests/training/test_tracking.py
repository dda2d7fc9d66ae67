"""What the run that made `digits_model` left in MLflow's local store."""

import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest

from commands import ood_guard
from ood_guard import Guard, GuardError
from ood_guard.archive import write_archive
from ood_guard.bundle import Bundle
from ood_guard_training import tracking
from ood_guard_training.promotion import run_promotion
from support import png


@pytest.fixture
def client(digits_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = shutil.copy(digits_model.parents[1] / "mlflow.db", tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}")
    return mlflow.MlflowClient()


def test_the_run_holds_settings_curves_figures_and_files(client, digits_model):
    guard = Guard.load(digits_model)
    run = client.get_run(run_id := guard.manifest.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params.items() >= {"miner": "thompson", "tpr": "0.95", "seed": "0"}.items()
    assert len(run.data.params["data_fingerprint"]) == 16
    assert run.data.metrics["threshold"] == guard.variant.threshold
    assert run.data.metrics["accuracy"] > 0.95
    losses = [point.value for point in client.get_metric_history(run_id, "class_loss")]
    assert len(losses) == int(run.data.params["epochs"])
    assert losses[-1] < losses[0] / 5
    assert (
        run.data.metrics["mined_boundary_distance"]
        < run.data.metrics["candidate_boundary_distance"]
    )
    assert {"guard.mar", "guard.html", "plots"} <= {f.path for f in client.list_artifacts(run_id)}
    assert Guard.load("models:/guard/1").manifest == guard.manifest


def test_the_pyfunc_gives_the_guards_verdicts_for_each_kind_of_input(
    client, digits_model, digits_data
):
    model, images = (
        mlflow.pyfunc.load_model("models:/guard/1"),
        np.load(digits_data.valid)["images"],
    )
    expected = [verdict.to_dict() for verdict in Guard.load(digits_model).predict_many(images[:5])]
    files = [png(image) for image in images[:5]]
    for given in (images[:5], files, pd.DataFrame({"id": range(5), "image": files})):
        assert model.predict(given).drop(columns="error").to_dict("records") == expected
    assert model.predict([files[0], b"no image"])["error"].isna().tolist() == [True, False]


def test_only_a_version_that_is_no_worse_becomes_champion(
    client, digits_model, digits_data, tmp_path
):
    bundle = Bundle.open(digits_model)
    lax = [variant.model_copy(update={"threshold": 99.0}) for variant in bundle.manifest.variants]
    manifest = bundle.manifest.model_copy(update={"variants": lax})
    write_archive(Bundle.create(manifest, bundle.files()), tmp_path / "guard.mar")
    with tracking.start_run("guard", {}):
        for archive in (tmp_path / "guard.mar", digits_model):
            tracking.register("guard", archive, digits_model.with_suffix(".html"))

    def promote(version):
        run_promotion("guard", version, str(digits_data.valid), [str(digits_data.foreign)], 0)

    def champion():
        return str(client.get_model_version_by_alias("guard", "champion").version)

    promote("1")
    with pytest.raises(GuardError, match="worse in: foreign rejected"):
        promote("2")
    assert champion() == "1"
    ood_guard("promote", 3, "--data", digits_data.valid, "--ood", digits_data.foreign)
    assert champion() == "3"
    assert Guard.load("models:/guard@champion").manifest == bundle.manifest


def test_an_unknown_model_is_an_error_with_its_name(client):
    with pytest.raises(GuardError, match="nobody"):
        Guard.load("models:/nobody@champion")


def test_a_missing_champion_points_to_promote(client):
    with pytest.raises(GuardError, match="ood-guard promote"):
        Guard.load("models:/guard@champion")


def test_a_folder_without_a_store_is_not_given_one(tmp_path):
    assert "there is no" in ood_guard("inspect", "models:/guard/1", cwd=tmp_path, status=1).stderr
    assert not list(tmp_path.iterdir())
