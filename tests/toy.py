"""The paper's toy problem: three clusters in a plane that is full of outliers.

Under `torchrun`, as `toy.py FILE`, it saves what each process made of the same features.
"""

import sys

import torch
from torch import nn

from ood_guard_training.poem import cluster
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.learner import Learner, Network
from ood_guard_training.poem.loop import Poem
from ood_guard_training.poem.miners import MINERS
from ood_guard_training.poem.objectives import EnergyMargins
from ood_guard_training.poem.schedule import Schedule

CENTRES = torch.tensor([[0.0, 2.0], [-2.0, -1.5], [2.0, -1.5]])
RIM = 1.0


def gap(points):
    """How far points lie outside the nearest cluster."""
    return torch.cdist(points, CENTRES).min(dim=1).values - RIM


class Bumps(nn.Module):
    """Bounded features. Unbounded ones draw false boundaries far away, which miners then find."""

    def forward(self, points):
        grid = torch.cartesian_prod(*[torch.linspace(-4.5, 4.5, 7)] * 2)
        return torch.exp(-torch.cdist(points, grid).square() / 2)


class Toy:
    def __init__(self, miner, seed=0, known=0):
        torch.manual_seed(seed)
        labels = torch.arange(300) % 3
        pool = 16 * torch.rand(10_000, 2) - 8
        self.points = torch.cat([CENTRES[labels] + 0.35 * torch.randn(300, 2), pool[gap(pool) > 0]])
        indices = torch.arange(len(self.points))
        self.roles = Roles(labels, indices[:300], indices[300 + known :], indices[300:][:known])
        layers = nn.Sequential(Bumps(), nn.Linear(49, 32), nn.ReLU())
        self.network = Network(layers, nn.Linear(32, 3))
        self.trained_on = set()
        schedule = Schedule(8, 25, 64, 64, candidates=8000, mined=300, seed=seed, queue_epochs=3)
        objective = EnergyMargins(-7, -1, 0.1)
        optimiser = torch.optim.Adam(self.network.parameters(), 0.01)
        learner = Learner(self.network, [optimiser], self.inputs)
        self.poem = Poem(learner, self.roles, MINERS[miner], objective, schedule)
        self.epochs = self.poem.run()

    def inputs(self, views):
        if self.network.training:
            self.trained_on.update(views[:, 0].tolist())
        return self.points[views[:, 0]]


def mined_without_training():
    poem = Toy("thompson").poem
    for _ in range(3):
        poem.update_posterior(mined := poem.mine()[0])
    return mined, poem.posterior.sums


if __name__ == "__main__":
    with cluster.joined():
        untrained, toy = mined_without_training(), Toy("thompson")
        next(toy.epochs)
        torch.save((untrained, toy.network.state_dict()), f"{sys.argv[1]}{cluster.rank()}")
