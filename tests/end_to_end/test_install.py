"""The product away from the checkout: from a wheel, from a git URL, and with an MLflow server."""

import shutil
import subprocess
import sys
import sysconfig

import mlflow
import numpy as np
import psutil
import pytest

from commands import BIN, CHECKOUT, QUICK_RECIPE, ood_guard, run
from ood_guard import Guard
from support import free_port, png, post, serving, status_of, wait_until


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, with all that is not committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("training", "serving", "monitoring"):
        shutil.copytree(CHECKOUT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))


def installed(folder, *requirement):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *requirement)
    return python


def assert_serves(python, model, digits_data, monkeypatch):
    digit = np.load(digits_data.valid)["images"][0]
    monkeypatch.setattr(sys, "executable", str(python))
    with serving(model, "--workers", 1) as server:
        assert post(server.url, png(digit)).json() == Guard.load(model).predict(digit).to_dict()


def test_the_base_install_serves_without_torch_or_mlflow(
    wheel, digits_model, digits_data, tmp_path, monkeypatch
):
    python = installed(tmp_path, wheel)
    refusal = run(python.with_name("ood-guard"), "train", cwd=tmp_path, status=1)
    assert "needs torch, timm, mlflow. In the checkout" in refusal.stderr
    assert "pip install '.[train]'" in refusal.stderr
    assert_serves(python, digits_model, digits_data, monkeypatch)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_trains_and_serves(
    source, wheel, repository, digits_data, tmp_path, monkeypatch
):
    python = installed(
        tmp_path, "--no-deps", wheel if source == "wheel" else f"git+file://{repository}"
    )
    # It borrows our libraries, to spare gigabytes. That does not bring our editable install along.
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert str(CHECKOUT / "serving") not in run(python, "-m", "site").stdout

    (tmp_path / "quick.yaml").write_text(QUICK_RECIPE)
    run(python.with_name("ood-guard"), "train", "--recipe", "quick.yaml", cwd=tmp_path)
    assert_serves(python, tmp_path / "model_store" / "guard.mar", digits_data, monkeypatch)


@pytest.fixture
def tracking_server(tmp_path_factory):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [
        BIN / "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        process = subprocess.Popen(command, cwd=tmp_path_factory.mktemp("server"))
    try:
        wait_until(lambda: status_of(f"{url}/health") == 200, 120)
        yield url
    finally:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            member.kill()
        process.wait()


def test_mlflow_runs_a_git_url_against_a_server(repository, tracking_server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server)
    (tmp_path / "my recipe.yaml").write_text(QUICK_RECIPE)
    parameters = ["recipe=my recipe.yaml", "out=my models", "image_size=12", "tpr=.9"]
    options = [word for parameter in parameters for word in ("-P", parameter)]
    run(BIN / "mlflow", "run", f"file://{repository}#training", *options, cwd=tmp_path)

    manifest = Guard.load(tmp_path / "my models" / "guard.mar").manifest
    assert (manifest.preprocessing.size, manifest.guarantee.tpr) == (12, 0.9)
    assert Guard.load("models:/guard/1").manifest == manifest
    [only] = mlflow.MlflowClient().search_runs(["0"])
    assert (only.info.run_id, only.info.status) == (manifest.run_id, "FINISHED")
    assert not (tmp_path / "mlflow.db").exists()


def test_the_demo_shows_a_verdict_of_each_kind_and_the_counter(tmp_path):
    lines = ood_guard("demo", cwd=tmp_path).stdout.splitlines()
    digit, photo = (line for line in lines if line.startswith('{"label"'))
    assert '"label": "0"' in digit
    assert '"ood": false' in digit
    assert '"ood": true' in photo
    counters = [line for line in lines if line.startswith("ood_guard_predictions_total")]
    assert [line.split()[-1] for line in counters] == ["1.0", "1.0"]
