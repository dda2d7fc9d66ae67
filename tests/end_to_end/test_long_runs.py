"""`train` when it is stopped, and when it is shared between processes."""

import json
import signal
import subprocess

import mlflow
import pytest

from commands import BIN, ood_guard, torchrun
from ood_guard import Guard, GuardError
from ood_guard_training.checkpoints import Attempts, Checkpoints
from ood_guard_training.fingerprint import settings_of
from ood_guard_training.recipe import Recipe
from support import wait_until


def runs_in(folder):
    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    return client, client.search_runs(["0"])


def test_a_stopped_run_resumes_to_the_unbroken_runs_model(digits_data, digits_model, tmp_path):
    train = "train", "--data", digits_data.train
    command = [BIN / "ood-guard", *train]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: list(tmp_path.glob("model_store/checkpoints/guard/*/Training.pt")), 200)
        process.send_signal(signal.SIGTERM)
        assert process.communicate()[1].endswith("run the same command with --resume.\n")
    assert process.returncode == 130
    assert [run.info.status for run in runs_in(tmp_path)[1]] == ["KILLED"]

    ood_guard(*train, "--resume", cwd=tmp_path)
    resumed, unbroken = map(Guard.load, (tmp_path / "model_store/guard.mar", digits_model))
    assert resumed.manifest.version == unbroken.manifest.version
    client, [run] = runs_in(tmp_path)
    assert (run.info.status, run.info.run_id) == ("FINISHED", resumed.manifest.run_id)
    epochs = {point.step for point in client.get_metric_history(run.info.run_id, "class_loss")}
    assert epochs == set(range(1, 13))
    assert not (tmp_path / "model_store/checkpoints").exists()


def test_two_processes_make_one_good_guard_and_one_run(digits_data, tmp_path):
    data = "--data", digits_data.train, "--test", digits_data.valid, "--ood", digits_data.foreign
    (tmp_path / "recipe.yaml").write_text("{base: tiny, epochs: 5, distance_weight: 3}")
    options = "--recipe", "recipe.yaml", "--json"
    result = torchrun("-m", "ood_guard", "train", *data, *options, cwd=tmp_path)
    summary = json.loads(result.stdout)
    assert summary["images"] == 359
    assert summary["accuracy"] >= 0.95
    assert summary["ood"]["foreign"]["fpr95"] <= 0.01
    assert [run.info.run_id for run in runs_in(tmp_path)[1]] == [summary["run_id"]]


def test_a_run_with_other_settings_is_neither_resumed_nor_deleted(tmp_path):
    Attempts(tmp_path / "guard.mar", {"seed": 0}).start("first")
    other = Attempts(tmp_path / "guard.mar", {"seed": 1})
    assert other.furthest() is None
    with pytest.raises(GuardError, match="differs in seed"):
        other.refuse_others()
    other.start("second")
    other.finish()
    assert [path.name for path in tmp_path.glob("checkpoints/guard/*")] == ["first"]


def test_other_weights_under_the_same_name_are_another_run(tmp_path):
    def of(content):
        (tmp_path / "best.pt").write_bytes(content)
        return settings_of(Recipe.load("accurate", {"weights": str(tmp_path / "best.pt")}))

    assert of(b"one") == of(b"one") != of(b"two")


def test_a_save_that_fails_halfway_leaves_the_last_checkpoint(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save("loop", [1])
    with pytest.raises(TypeError, match="pickle"):
        checkpoints.save("loop", [2, (unsaveable for unsaveable in ())])
    assert checkpoints.load("loop") == [1]
