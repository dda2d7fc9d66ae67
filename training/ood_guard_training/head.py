"""Training the kernel head with POEM, on features that a frozen backbone gave once."""

import torch
from torch import Tensor, nn

from ood_guard_training.fitting import poem_loop
from ood_guard_training.kernel import (
    KernelHead,
    Likeness,
    PreconditionedSGD,
    second_moment,
    spread_of,
)
from ood_guard_training.poem.data import Roles, class_by_class
from ood_guard_training.poem.learner import Learner, Network
from ood_guard_training.poem.loop import Poem
from ood_guard_training.recipe import Recipe

_SMALL_CLASS_POWER = 0.35


class HeadTrainer:
    def __init__(self, features: Tensor, roles: Roles, recipe: Recipe, outputs: int = 0) -> None:
        """`features` is images x views x width. By default there is an output for each class."""
        self._roles, self._recipe = roles, recipe
        anchors = _choose_anchors(roles, recipe.width, recipe.seed)
        self._likeness = Likeness(features[anchors, 0], spread_of(features[roles.valid, 0]))
        self._valid_anchors = int(torch.isin(anchors, roles.valid).sum())
        self._whitening = self._likeness.whitening()
        self._phi = torch.empty(*features.shape[:2], len(anchors))
        for source, target in zip(features.split(512), self._phi.split(512), strict=True):
            target.flatten(0, 1)[:] = self._likeness(source.flatten(0, 1)) @ self._whitening
        self._layer = nn.Linear(len(anchors), outputs or roles.classes, bias=False)
        nn.init.zeros_(self._layer.weight)

    def loop(self) -> Poem:
        return poem_loop(self.learner(), self._roles, self._recipe)

    def learner(self) -> Learner:
        roles, recipe, phi = self._roles, self._recipe, self._phi
        moment = torch.stack(
            [
                second_moment(phi[part].flatten(0, 1) for part in images.split(1024))
                for images in (roles.valid, torch.cat([roles.pool, roles.known]))
            ]
        ).sum(dim=0)
        ridge = recipe.weight_decay / len(roles.valid)
        variance = max(0, 1 / recipe.batch_size - 1 / len(roles.valid))
        optimiser = PreconditionedSGD(self._layer, moment, ridge, recipe.learning_rate, variance)

        def inputs(views: Tensor) -> Tensor:
            return phi[views[:, 0], views[:, 1] % phi.shape[1]]

        return Learner(Network(nn.Identity(), self._layer), [optimiser], inputs)

    def bare_head(self) -> nn.Module:
        """As it was trained, for outputs that are no logits."""
        return KernelHead(self._likeness, self._weights(), self._valid_anchors, pull=0)

    def head(self) -> nn.Module:
        """The backbone's features to logits."""
        # Few examples give weak logits, so a small class would lose every close call.
        sizes = self._roles.labels[self._roles.valid].bincount().double()
        gains = (sizes.quantile(0.5) / sizes).clamp(min=1).float() ** _SMALL_CLASS_POWER
        weights = self._weights()
        weights[:, : len(gains)] *= gains
        return KernelHead(
            self._likeness, weights, self._valid_anchors, self._recipe.distance_weight
        )

    def _weights(self) -> Tensor:
        """Of the likenesses, with the whitening folded in."""
        return self._whitening @ self._layer.weight.data.T


def _choose_anchors(roles: Roles, count: int, seed: int) -> Tensor:
    """Valid images, and a fifth outliers."""
    generator = torch.Generator().manual_seed(seed)

    def shuffled(images: Tensor) -> Tensor:
        return images[torch.randperm(len(images), generator=generator)]

    valid = class_by_class(shuffled(roles.valid), roles.labels)[: count - count // 5]
    return torch.cat([valid, shuffled(roles.known), shuffled(roles.pool)])[:count]
