"""Guarding a classifier that the user already has, without changing its answers."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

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
    classes = int(labels.max()) + 1
    if logits.shape[1] != classes:
        return None
    confusion = torch.zeros(classes, classes)
    confusion.index_put_((labels, logits.argmax(dim=1)), torch.tensor(1.0), accumulate=True)
    recall = confusion / confusion.sum(dim=1, keepdim=True)
    rows, order = linear_sum_assignment(confusion + recall, maximize=True)
    gain = (classes * recall[rows, order].mean().item() - 1) / (classes - 1)
    return torch.from_numpy(order) if gain >= _LEAST_GAIN_OVER_CHANCE else None
