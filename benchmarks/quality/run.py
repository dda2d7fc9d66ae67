"""Detection quality on flowers and TrashNet, beside pytorch-ood.

    python benchmarks/quality/run.py DATA [--recipe accurate] [--seeds 5] [--brief]

DATA holds the folders flowers, trashnet, photo_outliers, objects and textures. Features and
results are kept there, so an interrupted run goes on where it stopped.
"""

import argparse
import hashlib
from collections import deque
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import ood_guard_training  # noqa: F401  # isort: skip - sets up torch's threads before its import
import pandas as pd
import torch
from features import VALID_SETS, Features
from peers import detectors
from torch import Tensor, nn

from ood_guard.detection import detection
from ood_guard.parallel import parallel_map
from ood_guard.renditions import RENDITIONS
from ood_guard.threshold import Guarantee
from ood_guard_training.head import HeadTrainer
from ood_guard_training.lookalikes import find_lookalikes
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.objectives import energy
from ood_guard_training.recipe import Recipe
from ood_guard_training.splits import Member, split_valid

Row = tuple[str, str, float]
"""Method, figure, value."""


class Task:
    """One data set with one seed's calibration split."""

    def __init__(self, features: Features, name: str, seed: int, precision: str) -> None:
        self.features, self.name, self.precision = features, name, precision
        self.recipe = features.recipe.model_copy(update={"seed": seed})
        self.train_set, self.test_set = f"{name}/train", f"{name}/test"
        samples = features.samples(self.train_set)
        self.classes = sorted({sample.label for sample in samples})
        self.labels, self.test_labels = (
            torch.tensor([self.classes.index(sample.label) for sample in features.samples(part)])
            for part in (self.train_set, self.test_set)
        )
        groups = features.groups(self.train_set)
        members = [Member(i, sample.label, groups[i]) for i, sample in enumerate(samples)]
        split = split_valid(members, Guarantee(), seed, self.recipe.calibration_size)
        self.train = torch.tensor([member.index for member in split.train])
        self.calibration = torch.tensor([member.index for member in split.calibration])

    def rows(self, brief: bool) -> Iterator[Row]:
        valid, pool, synthetic = (
            self.features.views(name, self.precision)
            for name in (self.train_set, "photo_outliers", "synthetic")
        )
        outliers = torch.cat([pool, synthetic])
        yield from self.shipped("ours", self.fit(valid, outliers))
        for left_out in range(len(self.classes)):
            head = self.fit(valid, outliers, left_out)
            yield self.near("ours", lambda x, h=head: energy(h(x)), left_out, self.precision)
        if brief:
            return
        yield from self.shipped("ours, no pool", self.fit(valid, synthetic))
        yield from self.shipped("ours, random miner", self.fit(valid, outliers, miner="random"))
        # Calibration images play no part in accuracy or FPR95, so they can be the further photos.
        shuffled = torch.randperm(len(self.calibration), generator=torch.Generator())
        strays = valid[self.calibration[shuffled[: round(len(pool) / 19)]]]
        yield from self.far("ours, dirty pool", self.fit(valid, torch.cat([outliers, strays])))
        for precision in ("int8", "float32"):
            valid, *parts = (
                self.features.as_given(name, precision)[:, None]
                for name in (self.train_set, "photo_outliers", "synthetic")
            )
            head = self.fit(valid, torch.cat(parts), views=1)
            yield from self.far(f"ours, one view, {precision}", head, precision)
        yield from self.peers()

    def training(self, left_out: int | None) -> tuple[Tensor, Tensor]:
        if left_out is None:
            return self.train, self.labels[self.train]
        kept = self.train[self.labels[self.train] != left_out]
        return kept, self.labels[kept] - (self.labels[kept] > left_out).long()

    def fit(
        self, valid: Tensor, outliers: Tensor, left_out: int | None = None, **changes: object
    ) -> nn.Module:
        images, labels = self.training(left_out)
        features = torch.cat([valid[images], outliers])
        own, pool = torch.arange(len(features)).split([len(images), len(outliers)])
        roles = Roles(torch.cat([labels, torch.full_like(pool, -1)]), own, pool, pool[:0])
        roles = roles.without(find_lookalikes(own, pool, features[:, 0]))
        trainer = HeadTrainer(features, roles, self.recipe.model_copy(update=changes))
        deque(trainer.loop().run(), maxlen=0)
        return trainer.head()

    def far_sets(self, precision: str) -> dict[str, Tensor]:
        [other] = set(VALID_SETS) - {self.name}
        names = {"objects": "objects", "textures": "textures", "other set": f"{other}/test"}
        return {title: self.features.as_given(name, precision) for title, name in names.items()}

    def far_fpr95(self, method: str, score, precision: str) -> Iterator[Row]:
        valid = score(self.features.as_given(self.test_set, precision))
        for title, foreign in self.far_sets(precision).items():
            fpr95 = detection(valid, score(foreign)).fpr95
            yield from [(method, "far FPR95", fpr95), (method, f"FPR95, {title}", fpr95)]

    def far(self, method: str, head: nn.Module, precision: str | None = None) -> Iterator[Row]:
        precision = precision or self.precision
        labels = head(self.features.as_given(self.test_set, precision)).argmax(dim=1)
        yield method, "accuracy", share(labels == self.test_labels)
        yield from self.far_fpr95(method, lambda x: energy(head(x)), precision)

    def near(self, method: str, score, left_out: int, precision: str) -> Row:
        scores = score(self.features.as_given(self.test_set, precision))
        unseen = self.test_labels == left_out
        return method, "near FPR95", detection(scores[~unseen], scores[unseen]).fpr95

    def shipped(self, method: str, head: nn.Module) -> Iterator[Row]:
        def energies(name: str) -> Tensor:
            renditions = self.features.renditions(name, self.precision).unbind(1)
            return torch.stack([energy(head(rendition)) for rendition in renditions])

        yield from self.far(method, head)
        threshold = Guarantee().threshold(energies(self.train_set)[:, self.calibration].tolist())
        for rendition, values in zip(RENDITIONS, energies(self.test_set), strict=True):
            yield method, f"accepted, {rendition}", share(values <= threshold)
        for title, foreign in self.far_sets(self.precision).items():
            passed = share(energy(head(foreign)) <= threshold)
            yield from [(method, "far passed", passed), (method, f"passed, {title}", passed)]

    def peers(self) -> Iterator[Row]:
        features = self.features.as_given(self.train_set, "float32")
        for left_out in (None, *range(len(self.classes))):
            images, labels = self.training(left_out)
            for method, score in detectors(features[images], labels):
                if left_out is None:
                    yield from self.far_fpr95(method, score, "float32")
                else:
                    yield self.near(method, score, left_out, "float32")


def share(flags: Tensor) -> float:
    return flags.double().mean().item()


def report(results: pd.DataFrame) -> None:
    """Each peer is shown in the setting that did best on the test images, which favours it."""
    for name, rows in results.groupby("set"):
        seeds = 100 * rows.pivot_table("value", "seed", ["method", "figure"])
        means = seeds.mean().unstack("method")
        ours = [method for method in means if method.startswith("ours")]
        print(f"\n{name}, % over {len(seeds)} seeds\n{means[ours].round(2).to_string(na_rep='')}")
        for figure in ("far FPR95", "near FPR95"):
            peers = means.loc[figure].drop(ours).sort_values()
            for method, value in peers[
                ~peers.index.str.extract("(.*):")[0].duplicated().values
            ].items():
                gap = seeds["ours", figure] - seeds[method, figure]
                print(
                    f"{figure} {value:6.2f}, ours {gap.mean():+6.2f} +- {gap.sem():.2f}  {method}"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", default="accurate")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--brief", action="store_true", help="only ours, with the pool")
    options = parser.parse_args()
    recipe = Recipe.load(options.recipe)
    features = Features(options.data, recipe)
    precision = "float32" if recipe.precision == "float32" else "int8"
    key = hashlib.sha256(f"{recipe} {options.brief}".encode()).hexdigest()[:8]

    features.compute_all(precision, with_float32=not options.brief)
    torch.set_num_threads(1)

    def results(run: tuple[int, str]) -> pd.DataFrame:
        seed, name = run
        file = options.data / "features" / f"results-{key}-{name}-{seed}.csv"
        if not file.exists():
            rows = Task(features, name, seed, precision).rows(options.brief)
            pd.DataFrame(rows, columns=["method", "figure", "value"]).to_csv(file, index=False)
        return pd.read_csv(file).assign(set=name, seed=seed)

    report(pd.concat(parallel_map(results, product(range(options.seeds), VALID_SETS))))


if __name__ == "__main__":
    main()
