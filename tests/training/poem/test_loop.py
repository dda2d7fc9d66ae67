"""The loop on the paper's toy problem: three clusters in a plane that is full of outliers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from ood_guard.detection import detection
from ood_guard_training.poem.data import Roles, draw_views
from ood_guard_training.poem.learner import Learner, Network
from ood_guard_training.poem.loop import Poem
from ood_guard_training.poem.miners import MINERS
from ood_guard_training.poem.objectives import EnergyMargins, energy
from ood_guard_training.poem.posterior import Posterior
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


@pytest.mark.parametrize("seed", [0, 1])
def test_mined_outliers_close_in_on_the_boundary_and_random_ones_do_not(seed):
    gaps = {}
    for miner in MINERS:
        toy = Toy(miner, seed)
        gaps[miner] = [gap(toy.points[epoch.mined[:, 0]]).median() for epoch in toy.epochs]
    assert sum(gaps["thompson"][-4:]) < sum(gaps["random"][-4:]) / 3
    assert sum(gaps["greedy"][-4:]) < sum(gaps["random"][-4:]) / 3


def test_the_trained_network_classifies_and_detects():
    toy = Toy("thompson")
    list(toy.epochs)
    labels = torch.arange(300) % 3
    foreign = 16 * torch.rand(500, 2) - 8
    with torch.no_grad():
        valid = toy.network(CENTRES[labels] + 0.35 * torch.randn(300, 2))
        outside = toy.network(foreign[gap(foreign) > 0.3])
    assert (valid.argmax(dim=1) == labels).all()
    assert detection(energy(valid), energy(outside)).fpr95 < 0.01


def test_the_queue_rolls_over_and_the_posterior_forgets_what_left_it():
    toy = Toy("thompson")
    mined = [epoch.mined for epoch in toy.epochs]
    assert [outliers.tolist() for _, outliers in toy.poem.queue] == [m.tolist() for m in mined[-3:]]

    expected = Posterior(32, prior=20, noise=0.5)
    for valid, outliers in toy.poem.queue:
        for views, target in ((valid, -3.0), (outliers, 3.0)):
            features = toy.network.features(toy.points[views[:, 0]]).detach()
            expected.observe(features, torch.full((len(views),), target))
    means = [each.sample(torch.Generator(), scale=0) for each in (expected, toy.poem.posterior)]
    torch.testing.assert_close(*means)


def test_it_trains_on_the_valid_the_mined_and_the_known_images_and_no_others():
    toy = Toy("thompson", known=10)
    mined = next(toy.epochs).mined[:, 0]
    assert len(mined) == 300
    assert toy.trained_on == {*range(310), *mined.tolist()}


def test_a_seed_repeats_the_run():
    first, again, other = (list(Toy("thompson", seed).epochs)[-1] for seed in (0, 0, 1))
    assert first.statistics == again.statistics != other.statistics


@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 99))
def test_candidates_cover_each_view_of_each_image_once(images, views, seed):
    drawn = draw_views(100 + torch.arange(images), images * views, torch.manual_seed(seed))
    covered = sorted((image, view_seed % views) for image, view_seed in drawn.tolist())
    assert covered == [(100 + image, view) for image in range(images) for view in range(views)]
