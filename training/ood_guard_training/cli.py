"""The subcommands that training adds to `ood-guard`. They import torch only when they run."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ood_guard.commands import Confidence, ForeignData, Json, Tpr, ValidData
from ood_guard.errors import INSTALL_TRAINING, GuardError
from ood_guard.paths import expand_home

app = typer.Typer()


def _option(text: str) -> object:
    return typer.Option(help=text, show_default=False)


Data = Annotated[
    str | None, _option("Labelled images: folders, CSV, Parquet, .npz or cifar10. Default: digits.")
]
Outliers = Annotated[str | None, _option("A pool of varied images to mine outliers from.")]
Test = Annotated[str | None, _option("Valid images to measure on. Default: those held out.")]
RecipeName = Annotated[str | None, _option("accurate, fast, tiny, cifar, ..., or a YAML file.")]
BackboneName = Annotated[str | None, _option("A timm model name.")]
ImageSize = Annotated[int | None, _option("The side of the model's input, in pixels.")]
Epochs = Annotated[int | None, _option("Rounds of mining and training.")]
Seed = Annotated[int | None, _option("The same seed gives the same result. Default: 0.")]
Name = Annotated[str, typer.Option(help="The model's name in the file, the URL and the registry.")]
Out = Annotated[Path, typer.Option(help="The folder for the archive and the report.")]


@app.command()
def train(
    data: Data = None,
    outliers: Outliers = None,
    known_foreign: Annotated[
        list[str] | None, _option("Confirmed foreign images, always trained on. May be repeated.")
    ] = None,
    ood: ForeignData = None,
    test: Test = None,
    recipe: RecipeName = None,
    backbone: BackboneName = None,
    weights: Annotated[str | None, _option("Your own checkpoint of --backbone.")] = None,
    image_size: ImageSize = None,
    miner: Annotated[str | None, _option("thompson, greedy or random. Default: thompson.")] = None,
    epochs: Epochs = None,
    precision: Annotated[str | None, _option("auto, int8 or float32. Default: auto.")] = None,
    tpr: Tpr = 0.95,
    confidence: Confidence = 0.95,
    seed: Seed = None,
    name: Name = "guard",
    out: Out = Path("model_store"),
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the unfinished run of these options.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a guard with POEM, calibrate it, and write OUT/NAME.mar and a report."""
    _require_training()
    from ood_guard.threshold import Guarantee
    from ood_guard_training.job import Sources, plan

    archive = _archive(out, name)
    if weights and not (backbone or recipe):
        raise GuardError("--weights needs --backbone, the timm name of the checkpoint's network.")
    sources = Sources(data, outliers, known_foreign or [], ood or [], test)
    overrides = {
        "backbone": backbone,
        "weights": weights,
        "image_size": image_size,
        "seed": seed,
        "miner": miner,
        "epochs": epochs,
        "precision": precision,
    }
    job = plan(sources, recipe, overrides, Guarantee(tpr=tpr, confidence=confidence))

    from ood_guard_training.run import run_training

    run_training(job, sources, archive, as_json, resume)


@app.command()
def compare(
    data: Data = None,
    outliers: Outliers = None,
    ood: ForeignData = None,
    test: Test = None,
    methods: Annotated[str | None, _option("Such as msp,oe,poem. Default: all eleven.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How often each is repeated.")] = 1,
    recipe: RecipeName = None,
    backbone: BackboneName = None,
    image_size: ImageSize = None,
    epochs: Epochs = None,
    seed: Seed = None,
    out: Annotated[Path, typer.Option(help="The folder for the plot.")] = Path("model_store"),
    as_json: Json = False,
) -> None:
    """Train and score POEM and ten other methods on the same images, network and budget."""
    _require_training("pytorch_ood")
    from ood_guard.archive import check_writable
    from ood_guard.threshold import Guarantee
    from ood_guard_training.compare.run import chosen, run_comparison
    from ood_guard_training.job import Sources, plan

    if data and not ood:
        raise GuardError("A comparison needs foreign images to measure on. Give them as --ood.")
    names, plot = chosen(methods), Path(expand_home(out), "comparison.png")
    check_writable(plot)
    sources = Sources(data, outliers, ood=ood or [], test=test)
    overrides = {"backbone": backbone, "image_size": image_size, "epochs": epochs, "seed": seed}
    job = plan(sources, recipe, overrides, Guarantee())
    run_comparison(job, sources, names, seeds, plot, as_json)


@app.command()
def demo(out: Out = Path("model_store")) -> None:
    """Train on digits, serve the guard, and send it one valid and one foreign image."""
    _require_training()
    from ood_guard_training.demo import run_demo

    run_demo(_archive(out, "demo"))


@app.command()
def promote(
    version: Annotated[str, typer.Argument(help="A version number, or models:/NAME/VERSION.")],
    data: ValidData,
    ood: ForeignData = None,
    name: Name = "guard",
    tolerance: Annotated[
        float, typer.Option(min=0, max=1, help="How much worse a figure may be: 0.01 is a point.")
    ] = 0.0,
) -> None:
    """Make a registered version the champion, if it is no worse on the given images."""
    _require_training()
    from ood_guard_training.promotion import run_promotion

    if uri := re.fullmatch(r"models:/([^/]+)/(\d+)", version):
        name, version = uri.groups()
    run_promotion(name, version, data, ood or [], tolerance)


def _require_training(*more: str) -> None:
    if missing := [name for name in ("torch", "timm", "mlflow", *more) if not find_spec(name)]:
        raise GuardError(f"This command needs {', '.join(missing)}. {INSTALL_TRAINING}")


def _archive(out: Path, name: str) -> Path:
    from ood_guard.archive import check_writable
    from ood_guard.bundle import NAME_PATTERN

    if not re.fullmatch(NAME_PATTERN, name):
        raise GuardError(f"The name {name!r} will not do in a URL. Use letters, digits, - and _.")
    archive = Path(expand_home(out), f"{name}.mar")
    check_writable(archive)
    return archive
