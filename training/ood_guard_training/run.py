"""One training run as the user sees it: progress, files, MLflow, and a closing summary."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import typer

from ood_guard import console
from ood_guard.archive import write_archive
from ood_guard.commands.evaluate import show_summary
from ood_guard.progress import untracked
from ood_guard_training import plots, report, tracking
from ood_guard_training.checkpoints import Attempts
from ood_guard_training.fingerprint import settings_of
from ood_guard_training.job import Job, Sources
from ood_guard_training.pipeline import Run, fit, prepared, train
from ood_guard_training.poem import cluster


def run_training(
    job: Job, sources: Sources, archive: Path, as_json: bool = False, resume: bool = False
) -> None:
    option = "-P resume=true" if "MLFLOW_RUN_ID" in os.environ else "--resume"
    with stoppable(f"To go on, run the same command with {option}."), cluster.joined():
        if cluster.rank() == 0:
            _lead(job, sources, archive, as_json, resume)
        else:
            with prepared(job, untracked) as (backbone, corpus):
                fit(backbone, corpus, job.recipe, Run())


@contextmanager
def stoppable(advice: str) -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, and end both with one line."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        console.err.print(f"Stopped. {advice}")
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _lead(job: Job, sources: Sources, archive: Path, as_json: bool, resume: bool) -> None:
    name, page = archive.stem, archive.with_suffix(".html")
    settings = settings_of(job.recipe, job.valid, job.pool, job.known) | job.guarantee.model_dump()
    # Outliers are held back unless --ood is given.
    attempts = Attempts(archive, settings | {"ood": bool(job.foreign)})
    resumed = attempts.furthest() if resume else None
    if resumed:
        console.err.print(f"Resuming run {resumed}.")
    elif resume:
        attempts.refuse_others()
        console.err.print("No run to resume. Starting.")

    with tracking.start_run(name, asdict(sources) | settings, resumed) as run_id:
        checkpoints = attempts.start(run_id, resumed)
        outcome = train(job, Run(name, run_id, checkpoints, console.track, tracking.log_epoch))
        findings = outcome.findings
        # The model is safe on disk before anything else can go wrong.
        console.wrote(archive, write_archive(outcome.bundle, archive))
        figures = plots.figures(findings.evaluation, [e.statistics for e in outcome.epochs])
        page.write_text(report.render(findings, figures), encoding="utf-8")
        summary = findings.evaluation.summary()
        tracking.log_results(summary, figures)
        uri = tracking.register(name, archive, page)
    attempts.finish()

    console.list_skipped([*findings.skipped, *findings.evaluation.skipped])
    for note in findings.notes:
        console.err.print(note)
    if as_json:
        files = {"archive": str(archive), "report": str(page), "run_id": run_id, "uri": uri}
        console.print_json(summary | files)
        return
    console.out.print()
    show_summary(summary, "Calibration images" if findings.on_calibration_images else "Test images")
    console.table(["", ""], [["Model", archive], ["Report", page], ["MLflow", uri]])
