import math
from typing import Annotated

import typer

from ood_guard.commands import ValidData


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise typer.BadParameter("give a finite number.")
    return value


def traffic(
    valid: ValidData,
    foreign: Annotated[str, typer.Option(help="Foreign images to mix in.")],
    url: Annotated[
        str, typer.Option(help="The model's endpoint. OOD_GUARD_API_KEY is sent, if set.")
    ] = "http://127.0.0.1:8080/predictions/guard",
    rate: Annotated[
        float, typer.Option(min=0.01, callback=_finite, help="Requests a second.")
    ] = 10,
    share: Annotated[
        float, typer.Option(min=0, max=1, callback=_finite, help="The foreign share of the mix.")
    ] = 0.2,
    valid_seconds: Annotated[
        float, typer.Option(min=0, callback=_finite, help="How long to send only valid images.")
    ] = 60,
    mixed_seconds: Annotated[
        float, typer.Option(min=0, callback=_finite, help="How long to send the mix after that.")
    ] = 360,
) -> None:
    """Send a server valid images, then mix in foreign ones, to see an alert fire."""
    import time

    from ood_guard import console
    from ood_guard.datasets import read_dataset
    from ood_guard.evaluation import read_foreign
    from ood_guard.samples import first_split
    from ood_guard.server.settings import read_api_key
    from ood_guard.traffic import Endpoint, Replay

    endpoint = Endpoint(url, read_api_key(None))
    replay = Replay(
        endpoint, first_split(read_dataset(valid), "test", "val"), read_foreign(foreign)
    )
    for title, seconds, foreign_share in (
        ("Valid images", valid_seconds, 0),
        (f"{100 * share:g}% foreign images", mixed_seconds, share),
    ):
        if not seconds:
            continue
        console.out.print(f"{title} for {seconds:g} s, {rate:g} a second")
        start = time.monotonic()
        for counts in replay.run(seconds, rate, foreign_share):
            console.out.print(console.printable(f"{time.monotonic() - start:5.0f} s  {counts}"))
        if counts.sent < 0.9 * rate * seconds - 1:
            console.err.print(
                f"Only {counts.sent / seconds:.1f} requests a second were answered.", style="yellow"
            )
    console.list_skipped(replay.skipped)
