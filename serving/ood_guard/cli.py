"""The `ood-guard` command. Subcommands import their libraries when they run, not before."""

import sys
from importlib.metadata import entry_points
from typing import Annotated

import typer

from ood_guard import __version__
from ood_guard.commands.calibrate import calibrate
from ood_guard.commands.evaluate import evaluate
from ood_guard.commands.inspect import inspect
from ood_guard.commands.predict import predict
from ood_guard.commands.review import review
from ood_guard.commands.serve import serve
from ood_guard.commands.traffic import traffic
from ood_guard.errors import GuardError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (predict, evaluate, calibrate, inspect, serve, traffic, review):
    app.command()(command)
for plugin in entry_points(group="ood_guard.commands"):
    app.add_typer(plugin.load())


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ood-guard {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Train and serve an image classifier that knows when an input is none of its classes."""


def main() -> None:
    run(app, sys.argv[1:])


def run(commands: typer.Typer, arguments: list[str]) -> None:
    """Show faults in the input or the set-up as one line, without a traceback."""
    try:
        commands(arguments, prog_name="ood-guard")
    except (GuardError, OSError) as error:
        from ood_guard.console import err, printable

        err.print(f"Error: {printable(error)}", style="red")
        sys.exit(1)
