"""Moving the registry's `champion` alias, only to a model that is no worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ood_guard import console
from ood_guard.errors import GuardError
from ood_guard.evaluation import evaluate, read_test_sets
from ood_guard.guard import Guard
from ood_guard.samples import Sample
from ood_guard_training.registry import mlflow_errors

ALIAS = "champion"


@dataclass(frozen=True)
class Figure:
    """A share of images that were handled rightly, so higher is better."""

    name: str
    champion: float
    candidate: float


def compare(champion: dict[str, Any], candidate: dict[str, Any]) -> list[Figure]:
    """From two evaluations of the same images, at the thresholds that ship."""

    def shares(summary: dict[str, Any]) -> dict[str, float]:
        valid = {"Accuracy": summary["accuracy"], "Valid accepted": summary["id_accept_rate"]}
        foreign = {f"{n} rejected": 1 - row["ood_accept_rate"] for n, row in summary["ood"].items()}
        return {name: share for name, share in (valid | foreign).items() if share is not None}

    before, after = shares(champion), shares(candidate)
    return [Figure(name, before[name], after[name]) for name in before]


def run_promotion(name: str, version: str, data: str, ood: Sequence[str], tolerance: float) -> None:
    if not ood:
        raise GuardError("Give foreign images as --ood. Else a guard that passes all would win.")
    valid, foreign = read_test_sets(data, ood)
    candidate = Guard.load(f"models:/{name}/{version}")

    def champion_version() -> str | None:
        found = registry.get_registered_model(name).aliases.get(ALIAS)
        return None if found is None else str(found)

    with mlflow_errors():
        from mlflow import MlflowClient

        registry = MlflowClient()
        if (current := champion_version()) is not None:
            champion = Guard.load(f"models:/{name}/{current}")
            _require_no_worse(_measure(champion, candidate, valid, foreign), current, tolerance)
        if champion_version() != current:
            raise GuardError("The champion changed meanwhile. Run the command again.")
        registry.set_registered_model_alias(name, ALIAS, version)
    console.out.print(f"models:/{name}@{ALIAS} is now version {version}.")


def _measure(
    champion: Guard, candidate: Guard, valid: list[Sample], foreign: dict[str, list[Sample]]
) -> list[Figure]:
    # The candidate may have learnt a new class. The old ones are what it must not lose.
    new = set(candidate.manifest.classes) - set(champion.manifest.classes)
    valid = [image for image in valid if image.label not in new]
    both = [
        evaluate(guard, valid, foreign, console.track, with_renditions=False)
        for guard in (champion, candidate)
    ]
    before, after = (each.without(both[0].trained_on | both[1].trained_on) for each in both)
    if not (after.valid and all(after.foreign.values())):
        raise GuardError(
            "Each data set needs images that neither model was trained on, and the valid ones "
            "must be of the champion's classes."
        )
    return compare(before.summary(), after.summary())


def _require_no_worse(figures: Sequence[Figure], current: str, tolerance: float) -> None:
    rows = [[f.name, console.percent(f.champion), console.percent(f.candidate)] for f in figures]
    console.table(["", "Champion", "Candidate"], rows)
    if worse := [f.name for f in figures if f.candidate < f.champion - tolerance - 1e-9]:
        raise GuardError(
            f"Version {current} stays champion, since the candidate is worse in: "
            f"{', '.join(worse)}. --tolerance accepts a small loss."
        )
