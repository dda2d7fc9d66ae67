"""Time and peak memory of `ood-guard train`, beside fitting pytorch-ood's kNN on the same images.

    python benchmarks/training.py DATA [--times 10] [--peer] [options of train ...]

`--times` first multiplies the class folders in DATA, with distinct crops and mirror images.
The options of `train` need absolute paths.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import ImageOps

from ood_guard.datasets import read_dataset
from ood_guard.images import decode
from ood_guard.parallel import parallel_map, usable_cores


def multiply(data: Path, times: int, target: Path) -> None:
    def write(numbered):
        number, sample = numbered
        picture, rng = decode(sample.read()), np.random.default_rng(number)
        (target / sample.label).mkdir(parents=True, exist_ok=True)
        for copy in range(times):
            borders = rng.uniform(0, 0.2, 4) * np.tile(picture.size, 2)
            crop = ImageOps.crop(picture, tuple(borders.astype(int).tolist()))
            crop = ImageOps.mirror(crop) if copy % 2 else crop
            crop.save(target / sample.label / f"{number}-{copy}.jpg", quality=90)

    list(parallel_map(write, enumerate(read_dataset(data))))


def fit_peer(data: Path) -> None:
    import timm
    import torch
    from pytorch_ood.detector import KNN
    from torchvision.datasets import ImageFolder

    from ood_guard_training.backbone import from_hub
    from ood_guard_training.recipe import Recipe

    recipe = Recipe.load("accurate")
    size = recipe.image_size
    model = from_hub(recipe.backbone, img_size=size).eval()
    images = ImageFolder(data, timm.data.create_transform(size))
    with torch.no_grad():
        KNN(model, k=1).fit(torch.utils.data.DataLoader(images, 64, num_workers=usable_cores()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--peer", action="store_true")
    options, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as work:
        data = options.data
        if options.times > 1:
            multiply(options.data, options.times, data := Path(work, "data"))
        command = [sys.executable, "-m", "ood_guard", "train", "--data", data, *rest]
        store = {"MLFLOW_TRACKING_URI": f"sqlite:///{work}/mlflow.db"}
        started = time.monotonic()
        process = subprocess.Popen(command, env=os.environ | store, cwd=work)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("Training failed.")
        print(f"ours: {time.monotonic() - started:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB")
        if options.peer:
            started = time.monotonic()
            fit_peer(data)
            print(f"pytorch-ood kNN: {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
