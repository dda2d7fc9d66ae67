from pathlib import Path
from typing import Annotated

import typer

from ood_guard.paths import expand_home


def review(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of `serve --keep-flagged`.")
    ],
    out: Annotated[
        Path, typer.Option(help="The page to write. A folder of the groups is made beside it.")
    ] = Path("review.html"),
) -> None:
    """Make a page of the flagged images, grouped by similarity."""
    from ood_guard import console
    from ood_guard.review import write_review

    result = write_review(Path(expand_home(folder)), Path(expand_home(out)), console.track)
    console.list_skipped(result.skipped)
    console.table(
        ["Group", "Images", "Model version", "Nearest class"],
        [[group.name, len(group.images), group.version, group.label] for group in result.groups],
    )
    console.out.print(console.printable(f"Open {out}."))
    console.out.print(
        console.printable(
            f"Delete from {result.copies} all that is not foreign, then train with "
            f"{result.train_option}"
        )
    )
