"""One training run as the user sees it: progress, files, MLflow, and a closing summary."""

from dataclasses import asdict
from pathlib import Path

from ood_guard import console
from ood_guard.archive import write_archive
from ood_guard.commands.evaluate import show_summary
from ood_guard_training import plots, report, tracking
from ood_guard_training.fingerprint import fingerprint
from ood_guard_training.job import Job, Sources
from ood_guard_training.pipeline import train


def run_training(job: Job, sources: Sources, archive: Path, as_json: bool = False) -> None:
    name, page = archive.stem, archive.with_suffix(".html")
    settings = asdict(sources) | job.recipe.model_dump() | job.guarantee.model_dump()
    settings["data_fingerprint"] = fingerprint(job)
    with tracking.start_run(name, settings) as run_id:
        outcome = train(job, name, run_id, console.track, tracking.log_epoch)
        findings = outcome.findings
        # The model is safe on disk before anything else can go wrong.
        kept = write_archive(outcome.bundle, archive)
        console.err.print(
            f"Wrote {archive}." + (f" The earlier one is now {kept}." if kept else "")
        )
        figures = plots.figures(findings.evaluation, [e.statistics for e in outcome.epochs])
        page.write_text(report.render(findings, figures), encoding="utf-8")
        summary = findings.evaluation.summary()
        tracking.log_results(summary, figures)
        uri = tracking.register(name, archive, page)

    console.list_skipped([*findings.skipped, *findings.evaluation.skipped])
    for note in findings.notes:
        console.err.print(note)
    if as_json:
        places = {"archive": str(archive), "report": str(page), "run_id": run_id, "uri": uri}
        console.print_json(summary | places)
        return
    console.out.print()
    show_summary(summary, "Calibration images" if findings.on_calibration_images else "Test images")
    console.table(["", ""], [["Model", archive], ["Report", page], ["MLflow", uri]])
