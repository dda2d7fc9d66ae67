"""Each method against a case worked out from its definition."""

from math import exp, log

import pytest
import torch
from pytorch_ood.loss import BackgroundClassLoss, EnergyRegularizedLoss
from torch import nn, tensor

from ood_guard_training.compare import ccu
from ood_guard_training.compare.judges import Fitted
from ood_guard_training.compare.methods import METHODS, trainings
from ood_guard_training.poem.miners import Candidates
from ood_guard_training.recipe import Recipe

TRAININGS = trainings(2, Recipe.load("paper"))
# Two classes of four points, each one step from its mean at (5, 0) or (0, 5).
STEPS = tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
POINTS = torch.cat([STEPS + tensor([5, 0]), STEPS + tensor([0, 5])])


def judged(method, inputs, valid=POINTS, outliers=POINTS):
    """By a network whose logits are its inputs."""
    labels = torch.arange(len(valid)) * 2 // len(valid)
    fitted = Fitted(nn.Identity(), nn.Identity(), 2, valid, labels, outliers)
    return [part.tolist() for part in METHODS[method][1](fitted)(tensor(inputs))]


def loss(method, valid, labels, outliers):
    objective = TRAININGS[METHODS[method][0]].objective
    return sum(objective(tensor(valid), tensor(labels), tensor(outliers)).values()).item()


def test_msp_is_the_largest_probability():
    assert judged("msp", [[0, log(3)]]) == [[1], [pytest.approx(-0.75)]]
    assert len(set(judged("msp", [[0.0, 20], [0, 21]])[1])) == 2


def test_energy_is_the_log_of_the_partition_function():
    assert judged("energy", [[0, log(3)]]) == [[1], [pytest.approx(-log(4))]]


def test_odin_widens_the_gap_by_two_steps_and_softens_it():
    gap = 2 + 2 * 0.0014 * 7  # The training inputs span 7.
    assert judged("odin", [[3.0, 1]])[1] == pytest.approx([-1 / (1 + exp(-gap / 1000))], abs=1e-9)


def test_mahalanobis_is_the_squared_distance_to_the_nearer_mean():
    _, [one, three, other] = judged("mahalanobis", [[6.0, 0], [8, 0], [0, 3]])
    assert [three / one, other / one] == pytest.approx([9, 4])


def test_mahalanobis_bears_fewer_images_than_dimensions():
    valid = 30 * torch.randn(10, 50, generator=torch.manual_seed(0))
    _, scores = judged("mahalanobis", valid.tolist(), valid)
    assert 0 < min(scores) <= max(scores) == pytest.approx((1 - 1 / 5) / 2, abs=1e-3)  # Leverage.


def test_mahalanobis_sees_a_direction_in_which_no_training_image_varies():
    flat = torch.cat([POINTS, torch.zeros(8, 1)], dim=1)
    _, [along, across] = judged("mahalanobis", [[6.0, 0, 0], [5, 0, 2]], flat)
    assert across / along == pytest.approx(4)


def test_ssd_pulls_a_class_together_and_scores_directions():
    # Each of the pair has a similarity of 1 to its kin and 0 to the third, at a temperature of 0.5.
    expected = -log(exp(2) / (exp(2) + 1))
    assert loss("ssd", [[2.0, 0], [3, 0], [0, 1]], [0, 0, 1], []) == pytest.approx(expected)
    labels, [near, scaled, between] = judged("ssd", [[0.1, 1], [1, 10], [1, 0.9]])
    assert labels == [1, 1, 0]
    assert near == pytest.approx(scaled, rel=1e-3)
    assert between > 10 * near


@pytest.mark.parametrize(("method", "weight"), [("oe", 0.5), ("ccu", 1)])
def test_outliers_are_drawn_to_the_uniform_distribution(method, weight):
    expected = -log(0.75) - weight * (log(0.25) + log(0.75)) / 2
    assert loss(method, [[0, log(3)]], [1], [[0, log(3)]] * 3) == pytest.approx(expected)


def test_ccu_is_sure_near_the_data_and_never_far_from_it():
    mixed = ccu.calibrated(tensor([[0, log(9)]]), tensor([log(3)]))
    assert mixed[0].tolist() == pytest.approx([0.75 * 0.1 + 0.125, 0.75 * 0.9 + 0.125])
    valid = torch.randn(200, 2, generator=torch.manual_seed(0)) * tensor([1, 0.1]) + tensor([0, 9])
    # The outliers are one narrow cluster, nearer to the first input than to the second.
    _, scores = judged("ccu", [[0.0, 9], [-300, 9]], valid, valid / 100 + tensor([8, 9]))
    assert scores == pytest.approx([-1, -0.5], abs=0.01)


def test_sofl_spreads_outliers_over_its_reject_classes():
    torch.manual_seed(0)
    shares = [0.05, 0.05, 0.5, 0.1, 0.1, 0.1, 0.1]
    logits = [log(share) for share in shares]
    expected = -log(0.05) - 5 * sum(logits[2:]) / 5
    assert TRAININGS["sofl"].outputs == 7
    assert loss("sofl", [logits], [0], [logits] * 5000) == pytest.approx(expected, rel=0.01)
    assert judged("sofl", [logits]) == [[0], [pytest.approx(log(0.9 / 0.1))]]


def test_ntom_has_a_background_class_and_skips_the_hardest_eighth():
    logits = [[1.0, 2, 0], [3.0, 0, 1]]
    expected = 2 * BackgroundClassLoss(2)(tensor(logits), tensor([1, -1])).item()
    assert loss("ntom", logits[:1], [1], logits[1:]) == pytest.approx(expected)
    ntom, rejection = TRAININGS["ntom"], torch.arange(16.0).flip(0)
    foreignness = ntom.foreignness(nn.functional.pad(rejection[:, None], (2, 0)))
    priorities = ntom.miner(Candidates(foreignness, foreignness), torch.Generator())
    assert priorities.topk(4).indices.tolist() == [13, 12, 11, 10]


def test_poem_and_its_controls_share_the_energy_loss_and_differ_in_their_outliers():
    logits = [[20.0, 3], [9, 1], [2, 1]]
    expected = EnergyRegularizedLoss(0.1, -25, -7)(tensor(logits), tensor([0, -1, -1])).item()
    family = "poem", "energy-greedy", "energy-aux", "energy-aux-3x"
    for method in family:
        assert loss(method, logits[:1], [0], logits[1:]) == pytest.approx(expected)
    poem, greedy, random, thrice = (TRAININGS[method] for method in family)
    candidates = Candidates(tensor([0.1, 2.0]), tensor([-1.0, -9.0]))
    assert [way.miner(candidates, None).argmax() for way in (poem, greedy)] == [0, 1]
    assert (random.miner, thrice.miner, thrice.outliers) == (None, None, 3 * random.outliers)
