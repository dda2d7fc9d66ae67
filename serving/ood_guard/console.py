"""What the commands show in a terminal. Results go to stdout, all else to stderr."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

from ood_guard.samples import Skipped

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"-?[\d.,]*%?( ± [\d.]+)?")
_LISTED = 10


def printable(value: object) -> str:
    """A file or class name as text that cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with its numbers to the right. Long cells are folded, never cut."""
    cells = [[printable(cell) for cell in row] for row in rows]
    columns = [Column(printable(heading), overflow="fold") for heading in headings]
    for index, column in enumerate(columns):
        if index and all(_NUMBER.fullmatch(row[index]) for row in cells):
            column.justify = "right"
    drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, show_header=any(headings))
    for row in cells:
        drawn.add_row(*row)
    wide = Console(markup=False, emoji=False, width=None if out.is_terminal else 1000)
    wide.print(drawn, "")


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def wrote(archive: Path, kept: Path | None) -> None:
    err.print(f"Wrote {archive}." + (f" The earlier model is now {kept}." if kept else ""))


def list_skipped(skipped: Sequence[Skipped]) -> None:
    for item in skipped[:_LISTED]:
        err.print(printable(f"Skipped {item.name}: {item.reason}"), style="yellow")
    if len(skipped) > _LISTED:
        err.print(f"Skipped {len(skipped) - _LISTED} more.", style="yellow")


def track[T](items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Show a bar with the time left. Outside a terminal it leaves one line, when it ends."""
    columns = (
        TextColumn("{task.description:<26}", markup=False),
        BarColumn(24),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=err, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=total)
        for item in items:
            bar.advance(task)
            yield item
