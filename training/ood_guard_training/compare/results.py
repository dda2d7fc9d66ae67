"""The trials of a comparison as a summary, a table and MLflow runs."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import mlflow

from ood_guard import console
from ood_guard_training import tracking
from ood_guard_training.compare.trials import Figures

_COLUMNS = {"fpr95": "FPR95 %", "auroc": "AUROC %", "aupr": "AUPR %", "accuracy": "Accuracy %"}


def summary(seeds: Sequence[Sequence[Figures]]) -> dict[str, Any]:
    """Of one method: means over the seeds, and under `std` their standard deviations."""
    last = [epochs[-1] for epochs in seeds]
    return _spread([each["overall"] for each in last]) | {
        "ood": {name: _spread([each["ood"][name] for each in last]) for name in last[0]["ood"]},
        "fpr95_by_epoch": [
            fmean(each["overall"]["fpr95"] for each in epoch) for epoch in zip(*seeds, strict=True)
        ],
    }


def show(methods: Mapping[str, dict[str, Any]]) -> None:
    def cell(row: dict[str, Any], key: str) -> str:
        spread = "" if row["std"][key] is None else f" ± {100 * row['std'][key]:.1f}"
        return f"{100 * row[key]:.1f}{spread}"

    console.table(
        ["Method", *_COLUMNS.values(), "Seconds"],
        [
            [name, *(cell(row, key) for key in _COLUMNS), f"{row['seconds']:.0f}"]
            for name, row in methods.items()
        ],
    )
    sets = next(iter(methods.values()))["ood"]
    if len(sets) > 1:
        rows = [[n, *(cell(r["ood"][each], "fpr95") for each in sets)] for n, r in methods.items()]
        console.table(["FPR95 %", *sets], rows)


def log(method: str, seed: int, epochs: Sequence[Figures]) -> None:
    """As a child of the active run."""
    with mlflow.start_run(run_name=f"{method}, seed {seed}", nested=True):
        mlflow.log_params({"method": method, "seed": seed})
        for number, figures in enumerate(epochs, 1):
            mlflow.log_metrics(figures["overall"], step=number)
        mlflow.log_metrics(tracking.per_set(epochs[-1]["ood"]), step=len(epochs))


def _spread(rows: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    deviations = {key: stdev(each) if len(rows) > 1 else None for key, each in columns.items()}
    return {key: fmean(each) for key, each in columns.items()} | {"std": deviations}
