"""A recipe on CIFAR, through the real commands, and its time beside the cost of the paper's set-up.

    python benchmarks/cifar.py DATA OOD32 cifar10|cifar100 RECIPE [options of train ...]

DATA holds {cifar10,cifar100}_{train,test}.npz and tiny_imagenet_64.npz, and OOD32 an .npz for each
foreign set. The other CIFAR is the near one. The model is left in DATA/models.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from ood_guard_training.networks import new_network
from ood_guard_training.poem.hardware import keep_freed_memory

EPOCHS, TRAINED, SCORED, BATCH = 100, 100_000, 800_000, 128


def papers_hours() -> float:
    """From steps of the authors' DenseNet in eager float32, without loading any data."""
    keep_freed_memory()
    pixels = torch.randint(256, (BATCH, 32, 32, 3), dtype=torch.uint8)
    network = new_network("densenet", pixels, 12, 10)
    optimiser = torch.optim.SGD(network.parameters(), 0.1, 0.9, nesterov=True)

    def train() -> None:
        optimiser.zero_grad()
        network.train()(pixels).logsumexp(dim=1).mean().backward()
        optimiser.step()

    @torch.no_grad()
    def score() -> None:
        network.eval()(pixels)

    def rate(step: Callable[[], None]) -> float:
        times = []
        for _ in range(4):
            started = time.monotonic()
            step()
            times.append(time.monotonic() - started)
        return BATCH / min(times)

    trains, scores = rate(train), rate(score)
    print(f"The DenseNet trains on {trains:.0f} images a second, and scores {scores:.0f}.")
    return EPOCHS * (TRAINED / trains + SCORED / scores) / 3600


def main(data: Path, ood32: Path, name: str, recipe: str, options: list[str]) -> None:
    def ood_guard(*arguments: object) -> None:
        command = [sys.executable, "-m", "ood_guard", *map(str, arguments)]
        subprocess.run(command, cwd=data, check=True)

    hours, model, started = papers_hours(), f"{name}-{Path(recipe).stem}", time.monotonic()
    images = "--data", f"{name}_train.npz", "--outliers", "tiny_imagenet_64.npz"
    ood_guard("train", "--recipe", recipe, *images, "--out", "models", "--name", model, *options)
    ours = (time.monotonic() - started) / 3600
    print(f"{60 * ours:.0f} minutes: 1/{hours / ours:.0f} of the paper's {hours:.0f} hours.")
    near = "cifar100" if name == "cifar10" else "cifar10"
    foreign = [f"--ood={file}" for file in (*sorted(ood32.glob("*.npz")), f"{near}_test.npz")]
    ood_guard("evaluate", f"models/{model}.mar", "--data", f"{name}_test.npz", *foreign)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), *sys.argv[3:5], sys.argv[5:])
