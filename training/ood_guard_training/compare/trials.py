"""One training with one seed, measured by each method that it serves."""

import time
from dataclasses import asdict, replace
from statistics import fmean
from typing import TypedDict

import torch
from torch import Tensor, nn

from ood_guard.detection import detection
from ood_guard_training.compare.bench import Bench, Snapshot
from ood_guard_training.compare.judges import BATCH, Fitted, Scorer
from ood_guard_training.compare.methods import Training
from ood_guard_training.fitting import run_to_end, schedule
from ood_guard_training.pipeline import Run
from ood_guard_training.poem.loop import Epoch, Poem
from ood_guard_training.poem.miners import thompson
from ood_guard_training.recipe import Recipe

# The most training images that a scorer is fitted to, and the most of each set that it judges.
_AT_THE_END, _ON_THE_WAY = (10_000, None), (1000, 500)


class Figures(TypedDict):
    overall: dict[str, float]
    """Accuracy, seconds, and the means over the foreign sets."""
    ood: dict[str, dict[str, float]]


def trial(
    bench: Bench, training: Training, scorers: dict[str, Scorer], recipe: Recipe, run: Run
) -> dict[str, list[Figures]]:
    """Each method's figures after each epoch."""
    started = time.monotonic()
    loop, snapshot = _loop(bench, training, recipe)

    def note(epoch: Epoch) -> tuple[float, dict[str, Figures]]:
        nonlocal started
        seconds = time.monotonic() - started
        fit_on, most = _AT_THE_END if loop.epochs_done == recipe.epochs else _ON_THE_WAY
        fitted = _fitted(bench, snapshot, fit_on)
        figures = {name: _measure(bench, fitted, scorer, most) for name, scorer in scorers.items()}
        started = time.monotonic()
        return seconds, figures

    epochs = run_to_end(loop, note, run.name, run.checkpoints, run.track)
    trained = 0.0
    for seconds, figures in epochs:
        trained += seconds
        for each in figures.values():
            each["overall"]["seconds"] += trained
    return {name: [figures[name] for _, figures in epochs] for name in scorers}


def _loop(bench: Bench, training: Training, recipe: Recipe) -> tuple[Poem, Snapshot]:
    plan = schedule(bench.roles, recipe)
    plan = replace(
        plan,
        mined=training.outliers * plan.mined,
        unmined=training.outliers * plan.unmined,
        outlier_batch_size=training.outliers * plan.outlier_batch_size,
        # Other miners ignore the posterior, and should not be timed for it.
        queue_size=plan.queue_size if training.miner is thompson else 1,
    )
    learner, snapshot = bench.start(recipe, training)
    torch.manual_seed(recipe.seed)
    if training.projects:  # Outputs of zero have no direction.
        nn.init.kaiming_normal_(learner.network.head.weight)
    loop = Poem(learner, bench.roles, training.miner, training.objective, plan)
    loop.foreignness = training.foreignness
    return loop, snapshot


def _fitted(bench: Bench, snapshot: Snapshot, most: int) -> Fitted:
    roles = bench.roles
    valid, outliers = (images[_some(images, most)] for images in (roles.valid, roles.pool))
    inputs = bench.inputs(valid)
    labels = roles.labels[valid].to(inputs.device)
    return Fitted(*snapshot(), roles.classes, inputs, labels, bench.inputs(outliers))


@torch.no_grad()
def _measure(bench: Bench, fitted: Fitted, scorer: Scorer, most: int | None) -> Figures:
    started, exam = time.monotonic(), bench.exam
    judge = scorer(fitted)

    def judged(images: Tensor) -> list[Tensor]:
        parts = [judge(bench.inputs(part)) for part in images[_some(images, most)].split(BATCH)]
        return [torch.cat(column).cpu() for column in zip(*parts, strict=True)]

    labels, valid = judged(exam.valid)
    ood = {
        name: asdict(detection(valid.numpy(), judged(images)[1].numpy()))
        for name, images in exam.foreign.items()
    }
    overall = {key: fmean(row[key] for row in ood.values()) for key in ("fpr95", "auroc", "aupr")}
    overall["accuracy"] = (labels == exam.labels[_some(exam.labels, most)]).double().mean().item()
    overall["seconds"] = time.monotonic() - started
    return {"overall": overall, "ood": ood}


def _some(rows: Tensor, most: int | None) -> Tensor:
    """Positions, which are the same each time."""
    return torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most]
