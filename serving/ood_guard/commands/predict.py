import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ood_guard.commands import Device, DeviceName, Json, Model
from ood_guard.paths import expand_home


def predict(
    model: Model,
    images: Annotated[list[str], typer.Argument(help="Image files, folders or data sets.")],
    device: Device = DeviceName.auto,
    as_json: Json = False,
) -> None:
    """Give each image's class and whether it is foreign. Exits with 1 if any cannot be judged."""
    from ood_guard.console import percent, print_json, table
    from ood_guard.datasets import is_standard_set, read_dataset
    from ood_guard.errors import ImageError
    from ood_guard.guard import Guard
    from ood_guard.samples import Sample

    guard = Guard.load(model, device.value)

    def read(data: str) -> list[Sample]:
        """One missing file among many is that file's error."""
        found = os.path.exists(expand_home(data))  # noqa: PTH110 - Path raises if it cannot look
        if len(images) > 1 and not (found or is_standard_set(data)):
            return [Sample(data, partial(Path, data))]
        return read_dataset(data)

    samples = [sample for data in images for sample in read(data)]
    rows, failed = [], False
    results = guard.predict_many(sample.read() for sample in samples)
    for sample, result in zip(samples, results, strict=True):
        failed |= isinstance(result, ImageError)
        if as_json:
            print_json({"file": sample.name, **result.to_dict()})
        elif isinstance(result, ImageError):
            rows.append([sample.name, "error", result.message, "", "", ""])
        else:
            numbers = percent(result.confidence), f"{result.energy:.2f}", f"{result.p_value:.3f}"
            rows.append([sample.name, "OOD" if result.ood else "valid", result.label, *numbers])
    if not as_json:
        table(["File", "Verdict", "Label", "Confidence", "Energy", "p-value"], rows)
    raise typer.Exit(failed)
