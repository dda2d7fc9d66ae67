"""A training run in MLflow: settings, curves, figures, files, and a registered model version."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow
from matplotlib.figure import Figure

import ood_guard
import ood_guard_training
from ood_guard.archive import worker_requirements
from ood_guard.console import printable
from ood_guard_training.registry import mlflow_errors

logger = logging.getLogger(__name__)


@contextmanager
def start_run(
    name: str, settings: Mapping[str, object], resumed: str | None = None
) -> Iterator[str]:
    """Go on with a run, join the one that `mlflow run` has started, or start one. Gives its id."""
    with mlflow_errors(), mlflow.start_run(_if_alive(resumed)) as run:
        # `mlflow run` has logged its parameters as typed, and a second spelling would be an error.
        mlflow.log_params(
            {k: printable(v) for k, v in settings.items() if k not in run.data.params}
        )
        mlflow.set_tag("model", name)
        try:
            yield run.info.run_id
        except KeyboardInterrupt:
            mlflow.end_run("KILLED")
            raise


def _if_alive(run_id: str | None) -> str | None:
    try:
        alive = run_id and mlflow.get_run(run_id).info.lifecycle_stage == "active"
    except mlflow.MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return run_id if alive else None


def log_epoch(statistics: Mapping[str, float]) -> None:
    metrics = dict(statistics)
    epoch = int(metrics.pop("epoch"))
    try:
        mlflow.log_metrics(metrics, step=epoch)
    except mlflow.MlflowException as error:  # A gap in a curve is no reason to lose the model.
        logger.warning("Epoch %d is not in MLflow: %.200s", epoch, error)


def log_results(summary: dict[str, Any], figures: Mapping[str, Figure]) -> None:
    metrics = {name: summary[name] for name in ("accuracy", "id_accept_rate", "threshold")}
    metrics |= {f"id_accept_rate/{name}": rate for name, rate in summary["renditions"].items()}
    mlflow.log_metrics(metrics | per_set(summary["ood"]))
    mlflow.set_tag("version", summary["version"])
    mlflow.log_dict(summary, "evaluation.json")
    for name, figure in figures.items():
        mlflow.log_figure(figure, f"plots/{name}.png")


def per_set(foreign: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Each set's figures, under names that MLflow takes."""
    metrics: dict[str, float] = {}
    for name, results in foreign.items():
        key = re.sub(r"[^\w-]+", "_", name)[-100:]
        while f"fpr95/{key}" in metrics:
            key += "_"
        metrics |= {f"{figure}/{key}": value for figure, value in results.items()}
    return metrics


def register(name: str, archive: Path, report: Path) -> str:
    """Log the files, and register the archive as a pyfunc. Returns the new version's URI."""
    for file in (archive, report):
        mlflow.log_artifact(str(file))
    model = mlflow.pyfunc.log_model(
        name="model",
        loader_module="ood_guard_training.pyfunc",
        data_path=str(archive),
        code_paths=[package.__path__[0] for package in (ood_guard, ood_guard_training)],
        pip_requirements=[*worker_requirements(), "pandas"],
    )
    return f"models:/{name}/{mlflow.register_model(model.model_uri, name).version}"
