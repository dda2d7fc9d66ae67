"""The kernel head, on features whose classes are clusters on a sphere."""

from dataclasses import replace

import pytest
import torch

from ood_guard.detection import detection
from ood_guard_training.head import HeadTrainer
from ood_guard_training.kernel import Likeness, held_out_scores, spread_of
from ood_guard_training.lookalikes import find_lookalikes
from ood_guard_training.own_classifier import Guarded, class_order
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.objectives import energy
from ood_guard_training.precision import int8_cost
from ood_guard_training.recipe import Recipe

CENTRES = torch.randn(40, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(1)


def around(centres):
    return centres + 0.5 * torch.randn_like(centres)


def with_roles(labels, pool, known=CENTRES[:0]):
    features = torch.cat([around(CENTRES[labels]), pool, known])
    return features, Roles(
        labels, *torch.arange(len(features)).split([len(labels), len(pool), len(known)])
    )


def trained(features, roles):
    trainer = HeadTrainer(features[:, None], roles, Recipe.load("accurate", {"views": 1}))
    list(trainer.loop().run())
    return trainer.head()


@pytest.mark.parametrize("sizes", [[100, 100, 100], [400, 20, 3], [5, 5], [8] * 30])
def test_every_class_is_learnt_and_unseen_clusters_are_foreign(sizes):
    classes = torch.arange(len(sizes))
    head = trained(
        *with_roles(classes.repeat_interleave(torch.tensor(sizes)), torch.randn(100, 32))
    )
    labels = classes.repeat(50)
    logits = head(around(CENTRES[labels]))
    assert (logits.argmax(dim=1) == labels).double().mean() > 0.98
    unseen = around(CENTRES[30:].repeat(20, 1))
    assert detection(energy(logits), energy(head(unseen))).fpr95 < 0.03


@pytest.mark.parametrize("batch_size", [32, 128])
def test_it_converges_with_far_more_anchors_than_a_batch_has_images(batch_size):
    features, roles = with_roles(torch.arange(3000) % 10, torch.randn(300, 32))
    recipe = Recipe.load("accurate", {"views": 1, "width": 512, "batch_size": batch_size})
    trainer = HeadTrainer(features[:, None], roles, recipe)
    losses = [epoch.statistics["class_loss"] for epoch in trainer.loop().run()]
    assert losses[-1] == min(losses)
    assert trainer.head()(around(CENTRES[:10])).argmax(dim=1).tolist() == list(range(10))


def test_known_foreign_images_teach_it_a_near_kind():
    near = (0.85 * CENTRES[0] + 0.3 * CENTRES[9]).expand(200, -1)
    features, roles = with_roles(torch.arange(300) % 3, torch.randn(200, 32), around(near[:40]))
    valid, fresh = around(CENTRES[torch.arange(300) % 3]), around(near)

    def passed(head):
        return detection(energy(head(valid)), energy(head(fresh))).fpr95

    before = passed(trained(features, replace(roles, known=roles.known[:0])))
    assert before > 0.3
    assert passed(trained(features, roles)) < 0.6 * before


def test_a_small_class_is_not_drowned_by_a_large_neighbour():
    centres = torch.stack([CENTRES[0], CENTRES[1], 0.85 * CENTRES[0] + 0.35 * CENTRES[2]])
    labels = torch.tensor([0] * 200 + [1] * 200 + [2] * 6)
    features, roles = with_roles(labels, torch.randn(100, 32))
    features[: len(labels)] = around(centres[labels])
    head = trained(features, roles)
    for label, least in ((0, 0.9), (2, 0.5)):
        answers = head(around(centres[label].expand(300, -1))).argmax(dim=1)
        assert (answers == label).double().mean() > least


def test_lookalikes_are_left_out_and_a_clean_pool_is_kept_whole():
    strays, foreign = around(CENTRES[torch.arange(20) % 3]), torch.randn(380, 32)
    for pool, expected in ((torch.cat([strays, foreign]), range(300, 320)), (foreign, [])):
        features, roles = with_roles(torch.arange(300) % 3, pool)
        left_out = find_lookalikes(roles.valid, roles.pool, features)
        cleaned = roles.without(left_out)
        assert set(left_out.tolist()) <= set(expected)
        assert len(left_out) >= 0.9 * len(expected)
        assert sorted(cleaned.pool.tolist() + left_out.tolist()) == roles.pool.tolist()


def test_held_out_scores_equal_those_of_fitting_without_the_image():
    labels = torch.arange(12) % 3
    features, _ = with_roles(labels, torch.randn(4, 32))
    kernel = Likeness(features, spread_of(features[:12]))(features).double()
    targets = torch.cat([torch.eye(3)[labels], torch.zeros(4, 3)]).double()
    refitted = kernel[0, 1:] @ torch.linalg.solve(
        kernel[1:, 1:] + 0.03 * torch.eye(15), targets[1:]
    )
    scores = held_out_scores(features[:12], labels, features[12:])
    torch.testing.assert_close(scores[0], refitted, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("noise", "acceptable"), [(0.05, True), (2.0, False)])
def test_int8_is_accepted_only_if_it_keeps_quality(noise, acceptable):
    labels = torch.arange(300) % 10
    exact, _ = with_roles(labels, torch.randn(100, 32))
    cost = int8_cost(exact, exact + noise * torch.randn_like(exact), labels)
    assert cost.acceptable is acceptable


def test_a_users_classifier_keeps_its_answers_in_any_class_order_and_gets_our_energy():
    labels = torch.arange(90) % 3
    features, roles = with_roles(labels, torch.randn(50, 32))
    classifier = torch.nn.Linear(32, 3, bias=False).requires_grad_(False)
    classifier.weight.copy_(CENTRES[[2, 0, 1]] / 10)
    order = class_order(classifier(features[:90]), labels)
    assert order.tolist() == [1, 2, 0]

    head = trained(features, roles)
    logits = Guarded(classifier, order, head)(features)
    torch.testing.assert_close(logits.softmax(dim=1), classifier(features).softmax(dim=1)[:, order])
    torch.testing.assert_close(energy(logits), energy(head(features)))


def test_a_classifier_of_something_else_is_not_matched():
    labels = torch.arange(300) % 3
    assert class_order(torch.randn(300, 3), labels) is None
