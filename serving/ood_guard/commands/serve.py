from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ood_guard.commands import DeviceName
from ood_guard.paths import expand_home


class OnOod(StrEnum):
    flag = "flag"
    reject = "reject"


def _option(name: str, text: str, least: int | None = None, most: int | None = None) -> Any:
    flag, variable = f"--{name}", f"OOD_GUARD_{name.upper().replace('-', '_')}"
    return typer.Option(flag, envvar=variable, help=text, min=least, max=most)


def serve(
    model: Annotated[
        str, typer.Argument(envvar="OOD_GUARD_MODEL", help="A .mar, a bundle folder or a URI.")
    ] = "model_store/guard.mar",
    host: Annotated[str, _option("host", "0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, _option("port", "For predictions.", 1, 65534)] = 8080,
    metrics_port: Annotated[
        int, _option("metrics-port", "For /metrics and /ready.", 1, 65535)
    ] = 8082,
    on_ood: Annotated[
        OnOod, _option("on-ood", "Answer a foreign image with 200 and a flag, or with 422.")
    ] = OnOod.flag,
    device: Annotated[DeviceName, _option("device", "Where the model runs.")] = DeviceName.auto,
    workers: Annotated[int | None, _option("workers", "By default, one for each core.", 1)] = None,
    queue: Annotated[
        int, _option("queue", "Requests that may wait. More get 503.", 1, 10_000)
    ] = 100,
    grace: Annotated[float, _option("grace", "Seconds to keep serving after SIGTERM.", 0)] = 2.0,
    api_key_file: Annotated[
        Path | None, _option("api-key-file", "Require this bearer key, or set OOD_GUARD_API_KEY.")
    ] = None,
    keep_flagged: Annotated[
        Path | None, _option("keep-flagged", "Keep a sample of flagged images in this folder.")
    ] = None,
    keep_limit: Annotated[int, _option("keep-limit", "The most flagged images to keep.", 1)] = 1000,
    access_log: Annotated[bool, _option("access-log", "Log a line for each request.")] = False,
) -> None:
    """Serve a model on TorchServe, with metrics for Prometheus."""
    import logging
    import os

    # Workers get a folder of ours. With another's, this process would write its metrics there.
    os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)

    from ood_guard.server.settings import ServerSettings, WorkerSettings, read_api_key
    from ood_guard.server.supervisor import supervise

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("ood_guard").setLevel(logging.INFO)
    worker = WorkerSettings(
        on_ood=on_ood.value,
        device=device.value,
        api_key=read_api_key(api_key_file),
        keep_flagged=keep_flagged and Path(expand_home(keep_flagged)).absolute(),
        keep_limit=keep_limit,
    )
    settings = ServerSettings(host, port, metrics_port, workers, queue, grace, access_log, worker)
    supervise(model, settings)
