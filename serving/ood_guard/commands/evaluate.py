from typing import Any

from ood_guard.commands import Device, DeviceName, ForeignData, Json, Model, ValidData


def evaluate(
    model: Model,
    data: ValidData,
    ood: ForeignData = None,
    device: Device = DeviceName.auto,
    as_json: Json = False,
) -> None:
    """Measure accuracy and detection on valid and foreign images."""
    from ood_guard import console, evaluation
    from ood_guard.guard import Guard

    guard = Guard.load(model, device.value)
    valid, foreign = evaluation.read_test_sets(data, ood or [])
    result = evaluation.evaluate(guard, valid, foreign, console.track)
    console.list_skipped(result.skipped)
    for caveat in result.caveats():
        console.err.print(caveat, style="yellow")
    if as_json:
        console.print_json(result.summary())
    else:
        show_summary(result.summary(), "Valid")


def show_summary(summary: dict[str, Any], title: str) -> None:
    from ood_guard.console import percent, table

    table(
        [title, "Images", "Accuracy", "Accepted"],
        [
            [name, row["images"], percent(row["accuracy"]), percent(row["id_accept_rate"])]
            for name, row in [*summary["classes"].items(), ("(all)", summary)]
        ],
    )
    renditions = summary["renditions"]
    table(["Rendition", *renditions], [["Accepted", *map(percent, renditions.values())]])
    if summary["ood"]:
        figures = ("ood_accept_rate", "fpr95", "auroc", "aupr")
        table(
            ["Foreign", "Images", "Accepted", "FPR95", "AUROC", "AUPR"],
            [
                [name, row["images"], *(percent(row[figure]) for figure in figures)]
                for name, row in summary["ood"].items()
            ],
        )
