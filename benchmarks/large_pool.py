"""Private memory of `ood-guard train` with a pool of 1.28 million 64 px images.

    python benchmarks/large_pool.py DATA

DATA is the folder that cifar.py takes. The pool is Tiny ImageNet, rolled sideways to make more.
The temporary folder needs 21 GB. One view and a narrow network keep the run short.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

IMAGES = 1_280_000
RECIPE = "{base: cifar, views: 1, width: 8, epochs: 1, scout_epochs: 1, candidates: 34}"


def main(data: Path, work: Path) -> None:
    small = np.load(data / "tiny_imagenet_64.npz")["images"]
    pool = np.lib.format.open_memmap(work / "pool.npy", "w+", np.uint8, (IMAGES, 64, 64, 3))
    for turn, start in enumerate(range(0, IMAGES, len(small))):
        pool[start:][: len(small)] = np.roll(small[: IMAGES - start], 4 * turn, axis=2)
    del small, pool
    (work / "recipe.yaml").write_text(RECIPE)

    images = "--data", data / "cifar10_train.npz", "--outliers", "pool.npy"
    command = [sys.executable, "-m", "ood_guard", "train", *images, "--recipe", "recipe.yaml"]
    process, peak = psutil.Popen(command, cwd=work), 0
    with suppress(psutil.NoSuchProcess):
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.05)
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    print(f"Private memory: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
