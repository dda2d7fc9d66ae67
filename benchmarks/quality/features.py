"""The backbone's features for every image of the benchmark, computed once and kept on disk.

Five seeds of thirteen tasks would otherwise pass each image through the same frozen network 65
times. The pixels and the graphs come from the code that `ood-guard train` uses.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import onnx
import torch

from ood_guard.console import track
from ood_guard.datasets import read_dataset
from ood_guard.images import Pixels, decode
from ood_guard.parallel import parallel_map
from ood_guard.renditions import renditions
from ood_guard.runtime import Runtime
from ood_guard.samples import Sample
from ood_guard_training.backbone import load_backbone
from ood_guard_training.duplicates import copy_tolerance, group_copies, thumbnail
from ood_guard_training.export import export_features
from ood_guard_training.quantisation import quantise
from ood_guard_training.recipe import Recipe
from ood_guard_training.synthetic import synthetic_pool
from ood_guard_training.views import Viewer

VALID_SETS = ("flowers", "trashnet")
OUTLIER_SETS = ("photo_outliers", "synthetic")


def is_training(sample: Sample) -> bool:
    """The 70/30 split. It is the same for every seed, so that tuning never sees a test image."""
    name = "/".join(Path(sample.name).parts[-2:])
    return int(hashlib.sha256(name.encode()).hexdigest(), 16) % 10 < 7


class Features:
    """Sets are named as `flowers/train`, `flowers/test`, `objects` or `synthetic`."""

    def __init__(self, data: Path, recipe: Recipe) -> None:
        assert recipe.backbone
        self.recipe = recipe
        self.backbone = load_backbone(recipe.backbone, recipe.image_size)
        self.preprocessing = self.backbone.preprocessing
        self.samples = cache(self._samples)
        self._data = data
        self._folder = data / "features" / f"{recipe.backbone}-{self.preprocessing.size}"
        self._folder.mkdir(parents=True, exist_ok=True)

    def compute_all(self, precision: str, with_float32: bool) -> None:
        training, test = ([f"{name}/{part}" for name in VALID_SETS] for part in ("train", "test"))
        for name in (*training, *OUTLIER_SETS):
            self.views(name, precision)
        for name in training:
            self.groups(name)
        for name in (*training, *test):
            self.renditions(name, precision)
        for name in (*training, *test, *OUTLIER_SETS, "objects", "textures"):
            self.as_given(name, precision)
            if with_float32:
                self.as_given(name, "float32")

    def as_given(self, name: str, precision: str) -> torch.Tensor:
        """Images x width."""

        def pixels(index: int, sample: Sample) -> Pixels:
            return self.preprocessing.pixels(sample.read())[None]

        return self._features(name, "given", precision, pixels)[:, 0]

    def views(self, name: str, precision: str) -> torch.Tensor:
        """Images x views x width."""
        how = self.recipe.pool_variation if name in OUTLIER_SETS else self.recipe.valid_variation
        viewer = Viewer(self.preprocessing, self.recipe, side := self.preprocessing.source_size)

        def pixels(index: int, sample: Sample) -> Pixels:
            picture, rng = decode(sample.read(), side), np.random.default_rng(index)
            return viewer.views(picture, self.preprocessing.resize(picture), how, rng)[1:]

        others = self._features(name, "views", precision, pixels)
        return torch.cat([self.as_given(name, precision)[:, None], others], dim=1)

    def renditions(self, name: str, precision: str) -> torch.Tensor:
        """Images x renditions x width."""

        def pixels(index: int, sample: Sample) -> Pixels:
            return renditions(sample.read(), self.preprocessing)[1:]

        others = self._features(name, "renditions", precision, pixels)
        return torch.cat([self.as_given(name, precision)[:, None], others], dim=1)

    def groups(self, name: str) -> list[int]:
        def find() -> np.ndarray:
            pixels = parallel_map(lambda s: self.preprocessing.pixels(s.read()), self.samples(name))
            thumbnails = np.stack(list(map(thumbnail, pixels)))
            return group_copies(thumbnails, copy_tolerance(thumbnails))

        return self._kept(f"{name}-groups", find).tolist()

    def _samples(self, name: str) -> Sequence[Sample]:
        if name == "synthetic":
            return synthetic_pool(self.recipe.synthetic, self.preprocessing.size * 3 // 2, [], 0)
        folder, _, part = name.partition("/")
        samples = read_dataset(self._data / folder)
        return [
            sample for sample in samples if not part or is_training(sample) == (part == "train")
        ]

    @cached_property
    def _graphs(self) -> dict[str, onnx.ModelProto]:
        sets = [
            self.samples(name) for name in ("flowers/train", "trashnet/train", "photo_outliers")
        ]
        some = [sample for samples in sets for sample in samples[:: len(samples) // 16]]
        examples = np.stack([self.preprocessing.pixels(sample.read()) for sample in some])
        exact = export_features(self.backbone.features, torch.from_numpy(examples[:3]))
        return {"float32": exact, "int8": quantise(exact, examples)}

    def _features(
        self, name: str, kind: str, precision: str, pixels: Callable[[int, Sample], Pixels]
    ) -> torch.Tensor:
        def compute() -> np.ndarray:
            runtime, samples = (
                Runtime(self._graphs[precision].SerializeToString),
                self.samples(name),
            )
            outputs = parallel_map(lambda pair: runtime.run(pixels(*pair)), enumerate(samples))
            return np.stack([o["features"] for o in track(outputs, f"{name} {kind}", len(samples))])

        return self._kept(f"{name}-{kind}-{precision}", compute)

    def _kept(self, key: str, compute: Callable[[], np.ndarray]) -> torch.Tensor:
        file = self._folder / f"{key.replace('/', '-')}.npy"
        if not file.exists():
            np.save(file, compute())
        return torch.from_numpy(np.load(file))
