"""One subcommand a module, and here the options that several of them share."""

from enum import StrEnum
from typing import Annotated

import typer


class DeviceName(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


def _probability(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter("give a fraction between 0 and 1, such as 0.95.")
    return value


Model = Annotated[
    str, typer.Argument(help="A .mar, a bundle folder, or a URI such as models:/guard@champion.")
]
ValidData = Annotated[
    str, typer.Option(help="Valid images: class folders, CSV, Parquet, .npz, .npy or cifar10.")
]
ForeignData = Annotated[
    list[str] | None,
    typer.Option(help="Foreign images to measure on, or svhn, dtd, places365. May be repeated."),
]
Device = Annotated[DeviceName, typer.Option(help="Where the model runs.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON for programs.")]
_TPR = typer.Option(callback=_probability, help="The share of valid images that must pass.")
_CONFIDENCE = typer.Option(callback=_probability, help="How sure it must be that they do.")
Tpr = Annotated[float, _TPR]
Confidence = Annotated[float, _CONFIDENCE]
NewTpr = Annotated[float | None, _TPR]
NewConfidence = Annotated[float | None, _CONFIDENCE]
