"""The servers to compare. Each has one worker per core and listens on loopback only."""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from traffic import jpeg, photo, post

from ood_guard.bundle import Bundle
from ood_guard.parallel import usable_cores
from ood_guard.server.local import running
from ood_guard.server.ports import free_port

PROGRAMS = Path(sys.executable).parent
STOCK_SIZE = 224


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    start_seconds: float

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def megabytes(self) -> float:
        """Resident memory of all its processes. Shared libraries count once for each."""
        return sum(process.memory_info().rss for process in self.processes()) / 1e6


@contextmanager
def ours(model: str, folder: Path) -> Iterator[Server]:
    start = time.monotonic()
    with running(model, "--device", "cpu") as server:
        yield Server(server.url, server.process.pid, time.monotonic() - start)


@contextmanager
def mosec(peer: str, model: str, folder: Path) -> Iterator[Server]:
    Bundle.open(model).write(folder / "bundle")
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("mosec_peer.py"), "--log-level", "error"]
    command += ["--address", "127.0.0.1", "--port", str(port), "--timeout", "60000"]
    env = {"PEER": peer, "MODEL": str(folder / "bundle"), "OPENBLAS_NUM_THREADS": "1"}
    with _started(command, env, folder, f"http://127.0.0.1:{port}/inference") as server:
        yield server


@contextmanager
def stock_torchserve(model: str, folder: Path) -> Iterator[Server]:
    """TorchServe's defaults and its `image_classifier`, on the guard's backbone in TorchScript."""
    import timm
    import torch

    manifest = Bundle.open(model).manifest
    sized = {"img_size": STOCK_SIZE} if manifest.network.startswith("vit") else {}
    network = timm.create_model(
        manifest.network, num_classes=max(5, len(manifest.classes)), **sized
    )
    warnings.filterwarnings("ignore", "`torch.jit")  # Deprecated, but what TorchServe loads.
    torch.jit.trace(network.eval(), torch.zeros(1, 3, STOCK_SIZE, STOCK_SIZE)).save(folder / "n.pt")
    archiver = [PROGRAMS / "torch-model-archiver", "--model-name", "stock", "--version", "1"]
    archiver += ["--serialized-file", "n.pt", "--handler", "image_classifier"]
    temporary = {"TEMP": str(folder), "TMPDIR": str(folder / "tmp")}
    (folder / "tmp").mkdir()
    subprocess.run(archiver, cwd=folder, env=os.environ | temporary, check=True)

    address = f"http://127.0.0.1:{free_port()}"
    (folder / "config.properties").write_text(
        f"inference_address={address}\n"
        f"management_address=http://127.0.0.1:{free_port()}\n"
        f"metrics_address=http://127.0.0.1:{free_port()}\n"
        "grpc_inference_port=0\ngrpc_management_port=0\n"
        f"default_workers_per_model={usable_cores()}\n"
    )
    command = [PROGRAMS / "torchserve", "--start", "--foreground", "--ncs", "--disable-token-auth"]
    command += ["--model-store", folder, "--models", "stock.mar"]
    env = temporary | {"OMP_NUM_THREADS": "1"}  # Or its workers fight over the cores.
    with _started(command, env, folder, f"{address}/predictions/stock") as server:
        yield server


@contextmanager
def _started(command: list, env: dict[str, str], folder: Path, url: str) -> Iterator[Server]:
    """Run the command until the block ends. It has started once it gives a prediction."""
    image, log = jpeg(photo(), (32, 32)), folder / "log"
    start = time.monotonic()
    with log.open("wb") as output:
        process = psutil.Popen(
            command, cwd=folder, env=os.environ | env, stdout=output, stderr=output
        )
    try:
        while not _predicts(url, image):
            if process.poll() is not None or time.monotonic() > start + 180:
                raise SystemExit(f"{command[0]} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)
        yield Server(url, process.pid, time.monotonic() - start)
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def _predicts(url: str, image: bytes) -> bool:
    try:
        return post(url, image)[0] == 200
    except OSError:
        return False
