"""Each preset through the real command: training time, peak memory and quality on flowers.

    python benchmarks/quality/presets.py DATA [accurate] [fast] [resnet18]

DATA is the folder that run.py takes. The models are left in DATA/models.
"""

import subprocess
import sys
from pathlib import Path
from statistics import fmean

from features import is_training

from ood_guard import Guard
from ood_guard.console import percent, track
from ood_guard.datasets import read_dataset
from ood_guard.evaluation import evaluate

PRESETS = {
    "accurate": ["--peer"],
    "fast": ["--recipe", "fast"],
    "resnet18": ["--backbone", "resnet18.a1_in1k"],
}


def main(data: Path, names: list[str]) -> None:
    flowers, training = read_dataset(data / "flowers"), data / "flowers_train"
    for sample in filter(is_training, flowers):
        link = training / Path(sample.name).relative_to(data / "flowers")
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(sample.name)
    test = [sample for sample in flowers if not is_training(sample)]
    far = {name: read_dataset(data / name) for name in ("objects", "textures")}
    far["trashnet"] = [image for image in read_dataset(data / "trashnet") if not is_training(image)]

    for name in names:
        options = ["--outliers", data / "photo_outliers", "--out", data / "models", "--name", name]
        timer = Path(__file__).parents[1] / "training.py"
        subprocess.run([sys.executable, timer, training, *options, *PRESETS[name]], check=True)
        guard = Guard.load(data / "models" / f"{name}.mar")
        result = evaluate(guard, test, far, track, with_renditions=False).summary()
        figures = {key: result[key] for key in ("accuracy", "id_accept_rate")}
        for key in ("fpr95", "ood_accept_rate"):
            figures[key] = fmean(row[key] for row in result["ood"].values())
        print(name, guard.variant.name, {key: percent(value) for key, value in figures.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or list(PRESETS))
