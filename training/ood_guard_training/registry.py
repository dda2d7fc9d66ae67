"""Models in MLflow's registry."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from ood_guard.errors import INSTALL_TRAINING, GuardError, one_line


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """Use MLflow quietly, and give its faults as ours."""
    # Its default of seven retries keeps silent for four minutes about a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        import mlflow
    except ImportError as error:
        raise GuardError(f"MLflow is not installed. {INSTALL_TRAINING}") from error
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    try:
        yield
    except mlflow.MlflowException as error:
        advice = "Check the name and MLFLOW_TRACKING_URI."
        if "alias champion not found" in error.message:
            advice = "`ood-guard promote` names the first one."
        raise GuardError(f"MLflow: {one_line(error)}. {advice}") from error


def download(uri: str) -> bytes:
    """The archive of a `models:/` or `runs:/` URI. Nothing else in the model is loaded."""
    with mlflow_errors(), tempfile.TemporaryDirectory() as folder:
        from mlflow import get_registry_uri
        from mlflow.artifacts import download_artifacts

        # MLflow would leave an empty store there.
        _, local, store = unquote(get_registry_uri()).partition("sqlite:///")
        if local and not Path(store.partition("?")[0]).exists():
            raise GuardError(
                f"{uri} is not found, since there is no {store}. "
                "Go to the folder in which it was trained, or set MLFLOW_TRACKING_URI."
            )
        download_artifacts(uri, dst_path=folder)
        if archive := next(Path(folder).rglob("*.mar"), None):
            return archive.read_bytes()
    raise GuardError(f"{uri} holds no ood-guard archive. Name a model that `train` registered.")
