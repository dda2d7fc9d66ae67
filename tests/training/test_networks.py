"""The parts of training a whole network: layers, optimiser and augmentation."""

import copy
import io
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from ood_guard.runtime import open_session
from ood_guard_training.augmentation import Augmentation
from ood_guard_training.depthwise import Depthwise, speed_up_depthwise
from ood_guard_training.export import export_features
from ood_guard_training.fitting import poem_loop, schedule
from ood_guard_training.lookalikes import most_alike
from ood_guard_training.muon import orthogonalised
from ood_guard_training.networks import BothWays, new_network
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.hardware import Hardware
from ood_guard_training.recipe import Recipe
from ood_guard_training.whole import new_learner, shipped
from ood_guard_training.winograd import Stage


def noise(count, side=32):
    shape = (count, side, side, 3)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.manual_seed(0))


@given(st.integers(1, 18), st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_a_stage_gives_what_its_plain_layers_give_and_their_gradients(side, inputs, outputs, pools):
    torch.manual_seed(side)
    stage = Stage(inputs, outputs, side, pools and side > 1)
    maps = torch.randn(6, inputs, side, side)
    weight = torch.nn.init.normal_(stage.convolution.weight)
    plain = stage.pool(functional.conv2d(maps.requires_grad_(), weight, padding=1))
    results = stage(maps), functional.gelu(stage.norm(plain))
    upstream = torch.randn_like(results[1])
    ours, theirs = ((y, *torch.autograd.grad(y, (maps, weight), upstream)) for y in results)
    torch.testing.assert_close(ours, theirs, atol=3e-3, rtol=1e-3)


@given(
    st.integers(1, 9), st.integers(1, 9), st.sampled_from([5, 6, 7]), st.booleans(), st.booleans()
)
def test_a_sped_up_depthwise_layer_gives_the_plain_ones_results_and_gradients(
    rows, columns, side, bias, strided
):
    torch.manual_seed(rows)
    plain = torch.nn.Conv2d(3, 3, side, 1 + strided, side // 2, groups=3, bias=bias)
    speed_up_depthwise(fast := copy.deepcopy(plain))
    assert isinstance(fast, Depthwise) == (side != 6 and not strided)
    maps = torch.randn(2, 3, rows, columns, requires_grad=True)

    def outcome(layer):
        result = layer(maps)
        return result, *torch.autograd.grad(result.square().sum(), (maps, *layer.parameters()))

    torch.testing.assert_close(outcome(fast), outcome(plain), atol=1e-4, rtol=1e-4)


def test_served_both_ways_an_image_and_its_mirror_image_get_one_answer():
    images = noise(4)
    plain = new_network("whitened", images, 8, 10).features.eval()
    graph = export_features(BothWays(plain), images).SerializeToString()
    expected = (plain(images) + plain(images.flip(2))).detach().numpy() / 2
    for pixels in (images, images.flip(2)):
        [features] = open_session(graph, "cpu", threads=1).run(None, {"pixels": pixels.numpy()})
        np.testing.assert_allclose(features, expected, atol=3e-3)  # Winograd rounds more.


@pytest.mark.parametrize("mirror", [False, True])
def test_only_a_network_that_learnt_mirror_images_is_served_both_ways(mirror):
    learner = SimpleNamespace(network=new_network("whitened", images := noise(4), 8, 10))
    features = shipped(learner, Recipe.load("cifar", {"mirror": mirror})).features
    assert torch.allclose(features(images), features(images.flip(2)), atol=3e-3) == mirror


def test_the_whitened_network_is_nearly_blind_to_fine_colour_and_not_to_fine_brightness():
    soften = new_network("whitened", noise(16), 8, 10).features[1]
    stripes = torch.tensor([1.0, -0.5, -0.5]).repeat(1, 3, 9, 3)
    colour = stripes * torch.tensor([0.114, 0, -0.299]).view(3, 1, 1)
    assert soften(colour)[..., 1:-1].abs().max() < 1e-6
    torch.testing.assert_close(soften(stripes), stripes)


def test_the_cifar_recipe_mines_a_quarter_of_its_outliers():
    images = torch.arange(148_000)
    plan = schedule(Roles(images % 10, *images.split([48_000, 100_000, 0])), Recipe.load("cifar"))
    assert (plan.candidates, plan.mined, plan.unmined) == (24_000, 6000, 18_000)
    assert plan.steps * plan.outlier_batch_size == plan.mined + plan.unmined


def test_the_paper_recipe_has_the_papers_network_and_numbers():
    recipe = Recipe.load("paper")
    network = new_network(recipe.network, noise(2), recipe.width, 10)
    assert sum(parameter.numel() for parameter in network.parameters()) == 769_162
    assert network.head.in_features == 342
    images = torch.arange(1_330_000)
    plan = schedule(Roles(images % 10, images[:50_000], images[50_000:], images[:0]), recipe)
    assert (plan.candidates, plan.mined, plan.outlier_batch_size) == (400_000, 50_000, 64)


def test_orthogonalising_keeps_the_directions_and_levels_their_lengths():
    left, _, right = torch.linalg.svd(torch.randn(8, 30, generator=torch.manual_seed(0)), False)
    levelled = orthogonalised(left * torch.logspace(0, -1, 8) @ right, torch.float32)
    lengths = left.T @ levelled @ right.T
    torch.testing.assert_close(lengths, torch.eye(8), atol=0.35, rtol=0)
    torch.testing.assert_close(lengths, lengths.diag().diag(), atol=1e-4, rtol=0)


def test_a_view_is_a_shifted_and_mirrored_image_whatever_its_batch():
    [image], augment, seeds = noise(1, 8), Augmentation(True, 2), torch.arange(1000)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
    crops = [padded[y : y + 8, x : x + 8] for y in range(5) for x in range(5)]
    views = augment(image.expand(1000, -1, -1, -1), seeds)
    expected = {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    assert {view.numpy().tobytes() for view in views} == expected
    assert torch.equal(augment(image[None], seeds[7:8])[0], views[7])


def test_a_cutout_is_one_square_and_spares_the_original():
    black = torch.zeros(200, 16, 16, 3, dtype=torch.uint8)
    painted = Augmentation(cutout=4)(black, torch.arange(200))[..., 0] > 0
    assert painted.sum(dim=(1, 2)).mode().values == painted.sum(dim=(1, 2)).max() == 16
    assert not black.any()


def test_lookalikes_are_limited_by_how_many_beat_the_median_valid_image():
    scores = torch.tensor([0.0] * 20 + [30, 60, 20, 70, 10])
    found = most_alike(torch.arange(100.0), torch.arange(25), scores.__getitem__, spread=2)
    assert found.tolist() == [23, 21, 20, 22]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_cifar_recipe_learns_and_resumes_to_the_same_weights(digits_data, dtype, monkeypatch):
    monkeypatch.setattr(Hardware, "best", lambda mixed: Hardware("cpu", dtype))
    digits = np.load(digits_data.train)
    pixels = np.concatenate([digits["images"][:400, ..., None].repeat(3, -1), noise(200, 8)])
    labels, images = torch.from_numpy(digits["labels"][:400]), torch.arange(600)
    roles = Roles(labels, *images.split([400, 200, 0]))
    cache = SimpleNamespace(read=lambda images, seeds=0: pixels[images.numpy()])
    small = {"width": 8, "epochs": 3, "batch_size": 32, "shift": 0, "cutout": 2, "compile": False}
    recipe = Recipe.load("cifar", small | {"mirror": False, "learning_rate": 0.3})

    def new_loop():
        learner = new_learner(None, SimpleNamespace(cache=cache, roles=roles), recipe, 10)
        return poem_loop(learner, roles, recipe)

    unbroken, resumed, file = new_loop(), new_loop(), io.BytesIO()
    first = next(unbroken.run())
    torch.save(unbroken.state_dict(), file)
    last = list(unbroken.run())[-1]
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert list(resumed.run())[-1].statistics == last.statistics
    weights = [loop.learner.network.state_dict() for loop in (unbroken, resumed)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert last.statistics["class_loss"] < first.statistics["class_loss"] - 0.3


@pytest.mark.parametrize("name", ["small", "whitened"])
def test_a_network_compiles_as_one_graph(name):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    network = new_network(name, noise(8), 4, 3)
    network.features.compile(backend=backend, dynamic=False)
    with Hardware("cpu", torch.bfloat16).autocast():
        network(noise(2))
    [graph] = graphs
    layers = sum(isinstance(each, torch.nn.Conv2d) for each in network.modules())
    assert sum(node.target is torch.conv2d for node in graph.graph.nodes) == layers
