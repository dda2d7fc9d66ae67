"""Guarding a classifier that the user already has, without changing its answers."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ood_guard.errors import ImageError
from ood_guard.images import Preprocessing
from ood_guard.progress import Track
from ood_guard_training.backbone import Backbone
from ood_guard_training.job import Job, require_classes
from ood_guard_training.splits import TRAINING_ONLY

_TRIAL_IMAGES = 200
_LEAST_GAIN_OVER_CHANCE = 0.3


class Guarded(nn.Module):
    """The user's class probabilities, with the energy of our head."""

    def __init__(self, classifier: nn.Module, order: Tensor, head: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier
        self.order = nn.Buffer(order)
        self.head = head

    def forward(self, features: Tensor) -> Tensor:
        probabilities = self.classifier(features).index_select(1, self.order).log_softmax(dim=1)
        return torch.add(probabilities, self.head(features).logsumexp(dim=1, keepdim=True))


def class_order(logits: Tensor, labels: Tensor) -> Tensor | None:
    """Which output stands for each of our classes; None if it classifies something else.

    A checkpoint has no class names, so they are matched by its answers on the training images.
    """
    classes = logits.shape[1]
    confusion = torch.zeros(classes, classes)
    confusion.index_put_((labels, logits.argmax(dim=1)), torch.tensor(1.0), accumulate=True)
    sizes = confusion.sum(dim=1)
    recall = confusion / sizes[:, None].clamp(min=1)
    rows, order = linear_sum_assignment(confusion + recall, maximize=True)
    gain = (classes * recall[rows, order][sizes > 0].mean().item() - 1) / (classes - 1)
    return torch.from_numpy(order) if gain >= _LEAST_GAIN_OVER_CHANCE else None


def adopt(backbone: Backbone, job: Job, track: Track) -> tuple[Backbone, Job]:
    """The checkpoint with the crop that suits its classifier, or without it if none does.

    A checkpoint does not say how its images were cropped, so the usual ways are tried. The images
    that they are tried on can then no longer calibrate.
    """
    classifier, classes = backbone.classifier, require_classes(job.valid)
    if classifier is None or classifier.out_features != len(classes):
        return replace(backbone, classifier=None), job
    usable = [i for i, sample in enumerate(job.valid) if sample.split in (None, "train")]
    count = max(1, min(_TRIAL_IMAGES, (len(usable) - job.guarantee.minimum_images) // 2))
    trial = set(np.random.default_rng(job.recipe.seed).permutation(usable)[:count].tolist())
    size = backbone.preprocessing.size
    ways = list({crop: Preprocessing(size=size, crop=crop) for crop in backbone.crops}.values())

    answers, labels = [], []
    for index in track(sorted(trial), "Trying crops", len(trial)):
        with suppress(ImageError):
            pixels = np.stack([way.pixels(job.valid[index].read()) for way in ways])
            answers.append(classifier(backbone.features(torch.from_numpy(pixels))))
            labels.append(classes.index(str(job.valid[index].label)))
    losses = {}
    for way, logits in zip(ways, zip(*answers, strict=True), strict=False):
        if (order := class_order(torch.stack(logits), torch.tensor(labels))) is not None:
            losses[way] = cross_entropy(torch.stack(logits)[:, order], torch.tensor(labels)).item()
    if not losses:
        return replace(backbone, classifier=None), job
    valid = [replace(s, split=TRAINING_ONLY) if i in trial else s for i, s in enumerate(job.valid)]
    best = min(losses, key=losses.__getitem__)
    return replace(backbone, preprocessing=best), replace(job, valid=valid)
