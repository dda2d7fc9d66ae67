"""The loop on the paper's toy problem."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from commands import CHECKOUT, torchrun
from ood_guard.detection import detection
from ood_guard_training.poem.data import draw_views, in_turn
from ood_guard_training.poem.miners import MINERS
from ood_guard_training.poem.objectives import energy
from ood_guard_training.poem.posterior import Posterior
from ood_guard_training.poem.schedule import RATES
from toy import CENTRES, Toy, gap, mined_without_training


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


def test_unmined_outliers_join_the_mined_ones_and_stay_out_of_the_queue():
    toy = Toy("thompson")
    toy.poem.schedule = replace(toy.poem.schedule, unmined=900)
    mined = next(toy.epochs).mined
    others = toy.trained_on - {*range(300), *mined[:, 0].tolist()}
    assert 820 < len(others) <= 900  # Some are mined too, and the last batch is not whole.
    assert toy.poem.queue[0][1].tolist() == mined.tolist()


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


@given(st.integers(1, 30), st.integers(1, 40), st.integers(1, 9))
def test_short_epochs_give_all_images_equally_many_turns(images, count, epochs):
    drawn = torch.cat([in_turn(torch.arange(images), count, epoch) for epoch in range(epochs)])
    turns = drawn.bincount(minlength=images)
    assert len(drawn) == epochs * min(count, images)
    assert turns.max() - turns.min() <= 1


def test_two_processes_give_the_posterior_selection_and_weights_of_one(tmp_path):
    torchrun(CHECKOUT / "tests/toy.py", tmp_path / "rank")
    toy = Toy("thompson")
    next(toy.epochs)
    for rank in range(2):
        untrained, weights = torch.load(tmp_path / f"rank{rank}")
        torch.testing.assert_close(untrained, mined_without_training())
        torch.testing.assert_close(weights, toy.network.state_dict(), atol=1e-4, rtol=0)


def test_the_papers_rate_is_cut_tenfold_at_50_75_and_90():
    rates = [RATES["staircase"](epoch, 100) for epoch in (49, 50, 74, 75, 89, 90)]
    assert rates == pytest.approx([1, 0.1, 0.1, 0.01, 0.01, 0.001])
