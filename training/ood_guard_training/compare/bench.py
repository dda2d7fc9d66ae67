"""What all methods share: the images and their parts, and the way to a new network."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ood_guard.console import printable
from ood_guard.errors import GuardError
from ood_guard.progress import Track
from ood_guard.samples import Sample
from ood_guard_training import frozen, whole
from ood_guard_training.backbone import Backbone
from ood_guard_training.checkpoints import Checkpoints
from ood_guard_training.compare.methods import Training
from ood_guard_training.corpus import Corpus
from ood_guard_training.fitting import lookalike_notes
from ood_guard_training.head import HeadTrainer
from ood_guard_training.job import Job
from ood_guard_training.pipeline import Run
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.hardware import Hardware
from ood_guard_training.poem.learner import Learner
from ood_guard_training.recipe import Recipe, Variation

type Snapshot = Callable[[], tuple[nn.Module, nn.Module]]
"""The features and the head as they stand, in the form that would ship."""


@dataclass(frozen=True)
class Exam:
    """The images to measure on, by index."""

    valid: Tensor
    labels: Tensor
    foreign: dict[str, Tensor]


@dataclass(frozen=True)
class Bench:
    roles: Roles
    exam: Exam
    inputs: Callable[[Tensor], Tensor]
    """Images as given, to what a snapshot takes."""
    start: Callable[[Recipe, Training], tuple[Learner, Snapshot]]
    """An untrained network."""

    def notes(self, corpus: Corpus) -> list[str]:
        digests = np.array(corpus.cache.digests, np.uint64)
        learnt = digests[torch.cat([self.roles.valid, self.roles.pool]).numpy()]
        text = "{} images of {} are also trained on, so the figures flatter some methods."
        return lookalike_notes(len(corpus.roles.pool) - len(self.roles.pool)) + [
            text.format(count, printable(name))
            for name, images in self.exam.foreign.items()
            if (count := np.isin(digests[images.numpy()], learnt).sum())
        ]


def set_up(job: Job, backbone: Backbone | None, corpus: Corpus, run: Run) -> Bench:
    exam = _exam(job, corpus, run.track)
    if backbone and job.recipe.frozen:
        return _on_backbone(backbone, corpus, exam, job.recipe, run.checkpoints, run.track)
    return _whole(backbone, corpus, exam, job.recipe, run.checkpoints, run.track)


def _exam(job: Job, corpus: Corpus, track: Track) -> Exam:
    def read(name: str, samples: list[Sample]) -> Tensor:
        if not (images := corpus.cache.add(samples, Variation(), f"Reading {name}", track)):
            raise GuardError(f"None of {name} can be read.")
        return torch.tensor(images)

    valid = read("the test images", corpus.test or corpus.calibration)
    labels = [corpus.classes.index(str(corpus.cache.samples[i].label)) for i in valid.tolist()]
    return Exam(valid, torch.tensor(labels), {n: read(n, set_) for n, set_ in job.foreign.items()})


def _on_backbone(
    backbone: Backbone, corpus: Corpus, exam: Exam, recipe: Recipe, kept: Checkpoints, track: Track
) -> Bench:
    graphs, _ = frozen.shipped_graphs(backbone, corpus, recipe, kept, track)
    features, lookalikes = frozen.training_features(backbone, graphs, corpus, recipe, kept, track)
    roles = corpus.roles.without(lookalikes)
    examined = torch.cat([exam.valid, *exam.foreign.values()])
    extract = frozen.extractor(backbone, graphs, corpus.cache, views=1)
    found = frozen.features_of(examined, extract, "Test features", kept, track)
    as_given = torch.cat([features[:, 0], found[:, 0]])  # The exam was read last.

    def start(recipe: Recipe, training: Training) -> tuple[Learner, Snapshot]:
        trainer = HeadTrainer(features, roles, recipe, training.outputs)
        head = trainer.bare_head if training.projects else trainer.head
        return trainer.learner(), lambda: (nn.Identity(), head())

    return Bench(roles, exam, as_given.__getitem__, start)


def _whole(
    backbone: Backbone | None,
    corpus: Corpus,
    exam: Exam,
    recipe: Recipe,
    kept: Checkpoints,
    track: Track,
) -> Bench:
    hardware = Hardware.best(mixed=False)

    def inputs(images: Tensor) -> Tensor:
        return whole.pixels(corpus.cache, hardware, images).float()

    def start(recipe: Recipe, training: Training) -> tuple[Learner, Snapshot]:
        learner = whole.new_learner(backbone, corpus, recipe, training.outputs)

        def snapshot() -> tuple[nn.Module, nn.Module]:
            network = whole.shipped(learner, recipe)
            return network.features, network.head

        return learner, snapshot

    lookalikes = whole.scouted(backbone, corpus, recipe, kept, track)
    return Bench(corpus.roles.without(lookalikes), exam, inputs, start)
