import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

import ood_guard  # noqa: F401 - switches telemetry off before a test imports MLflow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _no_mlflow_server():
    """No test may write to the tracking server of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        if name != "MLFLOW_DISABLE_TELEMETRY":
            del os.environ[name]


@pytest.fixture(scope="session")
def shared_data():
    if not (folder := os.environ.get("OOD_GUARD_TEST_DATA")):
        pytest.skip("Set OOD_GUARD_TEST_DATA to the folder of test photos.")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def digits_data(tmp_path_factory):
    """Digits to train on, further valid digits, and crops of photos."""
    from sklearn.datasets import load_digits, load_sample_images

    folder = tmp_path_factory.mktemp("digits")
    data = SimpleNamespace(**{n: folder / f"{n}.npz" for n in ("train", "valid", "foreign")})
    digits = load_digits()
    images = (digits.images * 255 / 16).round().astype(np.uint8)
    held_out = np.arange(len(images)) % 5 == 2
    np.savez(data.train, images=images[~held_out], labels=digits.target[~held_out])
    np.savez(data.valid, images=images[held_out], labels=digits.target[held_out])
    rng, photos = np.random.default_rng(0), load_sample_images().images
    corners = rng.integers(0, 360, (200, 2))
    crops = [photos[i % 2][y : y + 64, x : x + 64] for i, (y, x) in enumerate(corners)]
    np.savez(data.foreign, images=crops)
    return data


@pytest.fixture(scope="session")
def digits_model(digits_data, tmp_path_factory):
    """model_store/guard.mar from the real command; its mlflow.db is two folders up."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "trained"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):  # The first worker trains it for all.
        if not (model := folder / "model_store" / "guard.mar").exists():
            command = [sys.executable, "-m", "ood_guard", "train", "--data", digits_data.train]
            subprocess.run(command, cwd=folder, check=True)
    return model
