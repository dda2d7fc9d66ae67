"""The way in for tiny images: a small convolutional network, trained from scratch."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ood_guard_training.corpus import Corpus
from ood_guard_training.export import Normalise, export_features, export_head, join
from ood_guard_training.fitting import Trained, Watch, run_poem
from ood_guard_training.lookalikes import without_lookalikes
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.loop import Epoch, Network
from ood_guard_training.recipe import Recipe


def small_network(side: int, width: int, classes: int) -> Network:
    """Stages of two convolutions. Each halves the side, down to 4, and doubles the width."""
    layers: list[nn.Module] = [Normalise((0.5, 0.5, 0.5), (0.25, 0.25, 0.25), side)]
    channels, most = 3, 8 * width
    while True:
        for _ in range(2):
            convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        if side < 8:
            break
        layers.append(nn.MaxPool2d(2))
        side, width = side // 2, min(most, 2 * width)
    head = nn.Linear(channels, classes)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return Network(nn.Sequential(*layers, nn.MaxPool2d(side), nn.Flatten()), head)


def train_from_scratch(corpus: Corpus, recipe: Recipe, watch: Watch, clean_pool: bool) -> Trained:
    cache, roles = corpus.cache, corpus.roles

    def inputs(views: Tensor) -> Tensor:
        return torch.from_numpy(cache.read(views[:, 0], views[:, 1]))

    def start(roles: Roles, recipe: Recipe) -> tuple[Network, Iterator[Epoch]]:
        torch.manual_seed(recipe.seed)
        network = small_network(cache.preprocessing.size, recipe.width, roles.classes)
        optimiser = torch.optim.AdamW(
            network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
        )
        return network, run_poem(network, optimiser, inputs, roles, recipe)

    @torch.no_grad()
    def features(network: Network, images: Tensor) -> Tensor:
        parts = (torch.from_numpy(cache.read(part)) for part in images.split(recipe.batch_size))
        return torch.cat([network.eval().features(pixels) for pixels in parts])

    lookalikes = roles.pool[:0]
    if clean_pool:
        # A short run on random outliers learns the classes but not the pool's exceptions.
        brief = recipe.model_copy(update={"epochs": 1 + recipe.epochs // 5, "miner": "random"})
        scout, epochs = start(roles, brief)
        deque(epochs, maxlen=0)
        found = features(scout, corpus.distinct), features(scout, roles.pool)
        roles, lookalikes = without_lookalikes(roles, *found)

    network, epochs = start(roles, recipe)
    watch(epochs)
    examples = roles.valid[:8]
    graph = join(
        export_features(network.features, torch.from_numpy(cache.read(examples))),
        export_head(network.head, features(network, examples)),
    )
    return Trained({"float32": graph}, lookalikes)
