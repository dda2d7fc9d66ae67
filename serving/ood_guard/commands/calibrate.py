from pathlib import Path
from typing import Annotated

import typer

from ood_guard.commands import Json, Model, NewConfidence, NewTpr, ValidData
from ood_guard.commands.inspect import show_model
from ood_guard.paths import expand_home


def calibrate(
    model: Model,
    data: ValidData,
    out: Annotated[Path, typer.Option(help="The .mar file to write.")],
    tpr: NewTpr = None,
    confidence: NewConfidence = None,
    as_json: Json = False,
) -> None:
    """Set a new threshold from valid images that the model was not trained on.

    The guarantee stays the model's own, unless --tpr or --confidence changes it.
    """
    from ood_guard import console
    from ood_guard.archive import check_writable, write_archive
    from ood_guard.bundle import Bundle
    from ood_guard.calibration import recalibrate
    from ood_guard.datasets import read_dataset
    from ood_guard.samples import Skipped, first_split
    from ood_guard.threshold import Guarantee

    bundle = Bundle.open(model)
    samples = first_split(read_dataset(data), "val")
    check_writable(out := Path(expand_home(out)))
    old = bundle.manifest.guarantee
    guarantee = Guarantee(tpr=tpr or old.tpr, confidence=confidence or old.confidence)
    skipped: list[Skipped] = []
    try:
        bundle = recalibrate(bundle, samples, guarantee, skipped.append, console.track)
    finally:
        console.list_skipped(skipped)
    kept = write_archive(bundle, out)
    show_model(bundle.manifest, as_json)
    console.wrote(out, kept)
