"""The entry point of `mlflow run training/`: `ood-guard train`, in the caller's folder."""

import os
import sys

import psutil
import typer

from ood_guard.cli import run
from ood_guard_training.cli import train

_FLAGS = ("--json", "--resume")


def main() -> None:
    caller, *parameters = sys.argv[1:]
    # MLflow starts us in the project, but paths mean what they meant where the user typed them.
    os.chdir(psutil.Process(int(caller)).cwd())
    pairs = zip(parameters[::2], parameters[1::2], strict=True)
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(train)
    options = [f"{option.replace('_', '-')}={value}" for option, value in pairs]
    flags = {f"{flag}=true": flag for flag in _FLAGS} | {f"{flag}=false": "" for flag in _FLAGS}
    run(app, list(filter(None, (flags.get(option.lower(), option) for option in options))))


if __name__ == "__main__":
    main()
