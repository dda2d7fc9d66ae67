"""The way in that trains a whole network: a new one, or a backbone that is fine-tuned."""

import copy
from collections import deque
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ood_guard.progress import Track
from ood_guard_training.augmentation import Augmentation
from ood_guard_training.backbone import Backbone
from ood_guard_training.cache import ImageCache
from ood_guard_training.checkpoints import Checkpoints
from ood_guard_training.corpus import Corpus
from ood_guard_training.distance import DistanceHead
from ood_guard_training.export import export_features, export_head, join
from ood_guard_training.fitting import Trained, Watch, poem_loop
from ood_guard_training.lookalikes import listed, most_alike, reference_images
from ood_guard_training.muon import Muon
from ood_guard_training.networks import BothWays, new_network, with_head
from ood_guard_training.poem import cluster
from ood_guard_training.poem.data import class_by_class
from ood_guard_training.poem.hardware import Hardware, keep_freed_memory
from ood_guard_training.poem.learner import Learner, Network
from ood_guard_training.recipe import Recipe

_EXAMPLES, _DISTANCE_IMAGES = 2000, 10_000
# A scout that has learnt little is sure of anything.
_MOST_SCOUTED = 0.06
# Beside Muon, Adam moves the batch norms and the head at these shares of its rate.
_NORM_RATE, _HEAD_RATE = 0.2, 0.02
# A backbone has little to change, and its new head everything.
_NEW_HEAD_RATE = 10


def train_whole(
    backbone: Backbone | None,
    corpus: Corpus,
    recipe: Recipe,
    watch: Watch,
    checkpoints: Checkpoints,
    track: Track,
) -> Trained:
    lookalikes = scouted(backbone, corpus, recipe, checkpoints, track)
    learner = new_learner(backbone, corpus, recipe, corpus.roles.classes)
    watch(poem_loop(learner, corpus.roles.without(lookalikes), recipe))

    network = shipped(learner, recipe).cpu().requires_grad_(False)
    examples = torch.from_numpy(corpus.cache.read(corpus.roles.valid[:8]))
    graph = join(
        export_features(network.features, examples),
        export_head(_head(network.head, learner, corpus, recipe), network.features(examples)),
    )
    return Trained({"float32": graph}, lookalikes)


def _head(last: nn.Module, learner: Learner, corpus: Corpus, recipe: Recipe) -> nn.Module:
    if not recipe.distance_weight:
        return last
    images, labels = corpus.distinct, corpus.roles.labels
    images = class_by_class(images, labels)[:_DISTANCE_IMAGES]
    parts = learner.features(cluster.share(images), partial(pixels, corpus.cache, learner.hardware))
    features = cluster.gathered(torch.cat([torch.empty(0), *(part.cpu() for part in parts)]))
    return DistanceHead(last, features, labels[images], recipe.distance_weight)


def shipped(learner: Learner, recipe: Recipe) -> Network:
    """A copy of the network as it stands, in the form that is served."""
    network = copy.deepcopy(learner.network)
    if recipe.mirror and recipe.both_ways:
        network.features = BothWays(network.features)
    return network.eval()


def new_learner(backbone: Backbone | None, corpus: Corpus, recipe: Recipe, outputs: int) -> Learner:
    cache, valid = corpus.cache, corpus.roles.valid
    hardware = Hardware.best(recipe.mixed_precision)
    keep_freed_memory()
    torch.manual_seed(recipe.seed)
    examples = torch.from_numpy(cache.read(valid[:: 1 + len(valid) // _EXAMPLES]))
    if backbone:
        network = with_head(backbone.trainable(), examples, outputs)
    else:
        network = new_network(recipe.network, examples, recipe.width, outputs)
    network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if recipe.compile and hardware.compiles:
        torch._dynamo.config.suppress_errors = True  # A broken tool chain only costs speed.
        network.features.compile(dynamic=False)
    augment = Augmentation(recipe.mirror, recipe.shift, recipe.cutout)

    def inputs(views: Tensor) -> Tensor:
        return augment(pixels(cache, hardware, *views.T), views[:, 1])

    return Learner(network, _optimisers(network, recipe, hardware), inputs, hardware)


def scouted(
    backbone: Backbone | None,
    corpus: Corpus,
    recipe: Recipe,
    checkpoints: Checkpoints,
    track: Track,
) -> Tensor:
    return checkpoints.kept("lookalikes", lambda: _scout(backbone, corpus, recipe, track))


def _scout(backbone: Backbone | None, corpus: Corpus, recipe: Recipe, track: Track) -> Tensor:
    """The look-alikes. A short run on random outliers learns the classes, not the exceptions."""
    roles = corpus.roles
    if not (corpus.has_own_pool and recipe.scout_epochs):
        return roles.pool[:0]
    brief = recipe.model_copy(  # So short a run does not repay its compilation.
        update={"epochs": recipe.scout_epochs, "width": recipe.width // 2, "compile": False}
    )
    learner = new_learner(backbone, corpus, brief, roles.classes)
    loop = poem_loop(learner, roles, brief)
    loop.miner = None
    deque(track(loop.run(), "Scouting the pool", brief.epochs), maxlen=0)

    as_given = partial(pixels, corpus.cache, learner.hardware)

    @torch.no_grad()
    def sureness(images: Tensor) -> Tensor:
        logits = map(learner.network.head, learner.features(images, as_given))
        return listed(part.amax(dim=1) - part.mean(dim=1) for part in logits)

    # Its features are too raw to judge by nearness, but it is sure of pictures of its classes.
    own = sureness(reference_images(corpus.distinct))
    return most_alike(own, roles.pool, sureness, spread=2)[: int(_MOST_SCOUTED * len(roles.pool))]


def pixels(
    cache: ImageCache, hardware: Hardware, images: Tensor, seeds: Tensor | int = 0
) -> Tensor:
    return torch.from_numpy(cache.read(images, seeds)).to(hardware.device)


def _optimisers(
    network: Network, recipe: Recipe, hardware: Hardware
) -> list[torch.optim.Optimizer]:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser == "adamw":
        head_rate = _NEW_HEAD_RATE * rate if recipe.backbone else rate
        parts: list[dict[str, Any]] = [
            {"params": list(network.features.parameters())},
            {"params": list(network.head.parameters()), "lr": head_rate},
        ]
        return [torch.optim.AdamW(parts, rate, weight_decay=decay, fused=True)]
    if recipe.optimiser == "sgd":
        return [torch.optim.SGD(network.parameters(), rate, 0.9, weight_decay=decay, nesterov=True)]
    body = [parameter for parameter in network.features.parameters() if parameter.requires_grad]
    others = [
        {"params": [each for each in body if each.ndim == 1], "lr": _NORM_RATE * rate},
        {"params": list(network.head.parameters()), "lr": _HEAD_RATE * rate},
    ]
    return [
        Muon([each for each in body if each.ndim == 4], rate, hardware.dtype),
        torch.optim.AdamW(others, betas=(0.85, 0.99), weight_decay=decay),
    ]
