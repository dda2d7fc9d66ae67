"""What the loop trains on.

A *view* is a row of two integers: an image's index, and the seed of its crop and rendition.
The loop keeps views, never images, and asks for the inputs when it needs them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

type Inputs = Callable[[Tensor], Tensor]
"""Views to a batch for the network. The same view always gives the same input."""


@dataclass(frozen=True)
class Roles:
    """Which images play which part, by index."""

    labels: Tensor
    """The class of each image. Only those of `valid` are read."""
    valid: Tensor
    pool: Tensor
    """The outliers to mine from."""
    known: Tensor
    """The outliers that are trained on in every epoch."""

    @property
    def classes(self) -> int:
        return int(self.labels[self.valid].max()) + 1

    @property
    def trained(self) -> Tensor:
        return torch.cat([self.valid, self.pool, self.known])

    def without(self, outliers: Tensor) -> Self:
        return replace(self, pool=self.pool[~torch.isin(self.pool, outliers)])


def draw_views(images: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Views of the images in random order. An image that comes round again has the next seed."""
    order = images[torch.randperm(len(images), generator=generator)]
    seeds = torch.randint(2**30, order.shape, generator=generator)
    steps = torch.arange(count)
    at, round_ = steps % max(1, len(images)), steps // max(1, len(images))
    return torch.stack([order[at], seeds[at] + round_], dim=1)


def class_by_class(images: Tensor, labels: Tensor) -> Tensor:
    """One of each class, then another of each, so that a small class is among the first few."""
    own, turn = labels[images], torch.empty_like(images)
    for label in own.unique():
        turn[own == label] = torch.arange(int((own == label).sum()))
    return images[turn.argsort(stable=True)]


def in_turn(images: Tensor, count: int, epoch: int) -> Tensor:
    """The images for an epoch of `count`. All have their turn before any has a second."""
    if count >= len(images):
        return images
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    return images[order.roll(-epoch * count)[:count]]


def batches(views: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Shuffled batches without end, all of one size, which may be zero."""
    while not size:
        yield views[:0]
    while True:
        shuffled = views[torch.randperm(len(views), generator=generator)]
        yield from shuffled.split(size)[: max(1, len(views) // size)]
