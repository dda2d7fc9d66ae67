"""Whole comparisons on real images: digits against crops of photos."""

import json
from unittest.mock import Mock

import mlflow
import pytest
from typer.testing import CliRunner

from commands import QUICK_RECIPE
from ood_guard import GuardError
from ood_guard_training import plots
from ood_guard_training.checkpoints import Checkpoints
from ood_guard_training.cli import app
from ood_guard_training.compare.methods import PAPER


@pytest.fixture
def compare(digits_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    (tmp_path / "quick.yaml").write_text(QUICK_RECIPE)
    data = "--data", digits_data.train, "--ood", digits_data.foreign, "--recipe", "quick.yaml"

    def invoke(*options):
        arguments = list(map(str, ("compare", *data, *options)))
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return invoke


def children():
    runs = mlflow.MlflowClient().search_runs(["0"])
    [parent] = [run.info for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert parent.status == "FINISHED"
    return [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.run_id]


def test_all_eleven_classify_and_detect_and_are_logged(compare, tmp_path):
    methods = json.loads(compare("--json").stdout)["methods"]
    assert list(methods) == list(PAPER)
    assert len(methods) == 11
    for name, row in methods.items():
        assert row["accuracy"] > 0.7, name
        assert row["auroc"] > 0.85, name
        assert row["fpr95_by_epoch"][2:] == [row["fpr95"]] == [row["ood"]["foreign"]["fpr95"]]
    logged = {run.data.params["method"]: run.data.metrics["auroc"] for run in children()}
    assert logged == {name: row["auroc"] for name, row in methods.items()}
    assert [path.name for path in (tmp_path / "model_store").iterdir()] == ["comparison.png"]


def test_an_interrupted_comparison_goes_on_to_the_same_table(compare, monkeypatch):
    options, saved, save = ("--methods", "sofl", "--seeds", 2, "--epochs", 2), [], Checkpoints.save

    def interrupted(checkpoints, name, value):
        save(checkpoints, name, value)
        saved.append(name)
        if name == "sofl, seed 1" and saved.count(name) == 1:
            raise KeyboardInterrupt

    def figures(result):
        [row] = [line.split() for line in result.stdout.splitlines() if line.startswith(" sofl")]
        return row[:-1]

    monkeypatch.setattr(Checkpoints, "save", interrupted)
    assert compare(*options).exit_code == 130
    resumed = figures(compare(*options))
    assert [saved.count(f"sofl, seed {seed}") for seed in (0, 1)] == [2, 2]
    assert sorted(run.info.run_name for run in children()) == ["sofl, seed 0", "sofl, seed 1"]
    assert resumed.count("±") == 4
    assert resumed == figures(compare(*options))


def test_it_outlives_its_mlflow_run_and_names_a_set_that_is_trained_on(
    compare, digits_data, monkeypatch
):
    options = "--methods", "msp", "--epochs", 1, "--outliers", digits_data.foreign
    with monkeypatch.context() as patch:
        patch.setattr(plots, "comparison", Mock(side_effect=KeyboardInterrupt))
        compare(*options)
    for run in mlflow.MlflowClient().search_runs(["0"]):
        mlflow.delete_run(run.info.run_id)
    result = compare(*options)
    assert result.exit_code == 0
    assert "plain, seed" not in result.stderr
    assert "images of foreign are also trained on" in result.stderr


def test_an_unknown_method_is_named(compare):
    with pytest.raises(GuardError, match=r"no method 'vim'\. Choose from msp, odin"):
        compare("--methods", "MSP, vim")
