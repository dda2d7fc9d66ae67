"""One comparison as the user sees it. It goes on by itself where an equal one was stopped."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import mlflow

from ood_guard import console
from ood_guard.errors import GuardError
from ood_guard_training import plots, tracking
from ood_guard_training.checkpoints import Attempts
from ood_guard_training.compare import results
from ood_guard_training.compare.bench import Bench, set_up
from ood_guard_training.compare.methods import METHODS, PAPER, trainings
from ood_guard_training.compare.trials import Figures, trial
from ood_guard_training.fingerprint import settings_of
from ood_guard_training.job import Job, Sources
from ood_guard_training.pipeline import Run, prepared
from ood_guard_training.recipe import Recipe
from ood_guard_training.run import stoppable


def chosen(methods: str | None) -> list[str]:
    """From a list with commas."""
    names = [name.strip().lower() for name in methods.split(",")] if methods else list(PAPER)
    if unknown := [name for name in names if name not in METHODS]:
        raise GuardError(f"There is no method {unknown[0]!r}. Choose from {', '.join(METHODS)}.")
    return list(dict.fromkeys(names))


def run_comparison(
    job: Job, sources: Sources, methods: Sequence[str], seeds: int, plot: Path, as_json: bool
) -> None:
    settings = settings_of(job.recipe, job.valid, job.pool, *job.foreign.values())
    settings |= {"methods": methods, "seeds": seeds}
    attempts = Attempts(plot, settings | {"ood": list(job.foreign)})
    if resumed := attempts.furthest():
        console.err.print(f"Resuming run {resumed}.")

    with (
        stoppable("To go on, run the same command again."),
        tracking.start_run("comparison", asdict(sources) | settings, resumed) as run_id,
        prepared(job, console.track) as (backbone, corpus),
    ):
        run = Run(id=run_id, checkpoints=attempts.start(run_id, resumed), track=console.track)
        bench = set_up(job, backbone, corpus, run)
        recipes = [
            job.recipe.model_copy(update={"seed": job.recipe.seed + n}) for n in range(seeds)
        ]
        found = [_all_methods(bench, methods, recipe, run) for recipe in recipes]
        summary = {name: results.summary([each[name] for each in found]) for name in methods}
        figure = plots.comparison({name: row["fpr95_by_epoch"] for name, row in summary.items()})
        figure.savefig(plot)
        mlflow.log_figure(figure, plot.name)
        mlflow.log_dict(summary, "comparison.json")
    attempts.finish()

    console.list_skipped(job.skipped + corpus.cache.skipped)
    for note in corpus.notes + bench.notes(corpus):
        console.err.print(note)
    if as_json:
        console.print_json({"methods": summary, "plot": str(plot), "run_id": run_id})
        return
    console.out.print()
    results.show(summary)
    console.table(["", ""], [["Plot", plot], ["MLflow run", run_id]])


def _all_methods(
    bench: Bench, methods: Sequence[str], recipe: Recipe, run: Run
) -> dict[str, list[Figures]]:
    ways = trainings(bench.roles.classes, recipe)

    def logged(way: str, name: str) -> dict[str, list[Figures]]:
        scorers = {method: METHODS[method][1] for method in methods if METHODS[method][0] == way}
        measured = trial(bench, ways[way], scorers, recipe, replace(run, name=name))
        for method, epochs in measured.items():
            results.log(method, recipe.seed, epochs)
        return measured

    found: dict[str, list[Figures]] = {}
    for way in dict.fromkeys(METHODS[method][0] for method in methods):
        name = f"{way}, seed {recipe.seed}"
        found |= run.checkpoints.kept(f"{name}, results", partial(logged, way, name))
    return found
