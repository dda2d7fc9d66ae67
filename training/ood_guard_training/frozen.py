"""The way in for photos: a frozen backbone, whose features are computed once, under a new head.

The backbone is exported and quantised first, so the head learns from the very features that it
will be served with. Where only float32 ships, a GPU may compute them instead.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ood_guard.bundle import Precision
from ood_guard.parallel import parallel_map
from ood_guard.progress import Track
from ood_guard.runtime import Floats, Runtime
from ood_guard_training.backbone import Backbone
from ood_guard_training.cache import ImageCache
from ood_guard_training.checkpoints import Checkpoints
from ood_guard_training.corpus import Corpus
from ood_guard_training.export import export_features, export_head, join
from ood_guard_training.fitting import Trained, Watch
from ood_guard_training.head import HeadTrainer
from ood_guard_training.lookalikes import find_lookalikes
from ood_guard_training.own_classifier import Guarded, class_order
from ood_guard_training.poem import cluster
from ood_guard_training.poem.hardware import Hardware
from ood_guard_training.precision import int8_cost
from ood_guard_training.quantisation import quantise
from ood_guard_training.recipe import Recipe

type Graphs = dict[Precision, onnx.ModelProto]
type Extractor = Callable[[Tensor], Tensor]
"""Images to their features: images x views x width."""

_CHUNK = 128
_TRIAL_VALID, _TRIAL_OUTLIERS, _EXAMPLES = 300, 100, 48
_OWN_CLASSIFIER = (
    "The labels are those of the checkpoint's own classifier. The guarantee holds only if it was "
    "not trained on the calibration images, so give images that it has not seen as `val`."
)


def train_on_backbone(
    backbone: Backbone,
    corpus: Corpus,
    recipe: Recipe,
    watch: Watch,
    checkpoints: Checkpoints,
    track: Track,
) -> Trained:
    graphs, notes = shipped_graphs(backbone, corpus, recipe, checkpoints, track)
    features, lookalikes = training_features(backbone, graphs, corpus, recipe, checkpoints, track)
    roles, as_given = corpus.roles, features[:, 0]
    trainer = HeadTrainer(features, roles.without(lookalikes), recipe)
    watch(trainer.loop())
    head = trainer.head()
    own, labels = backbone.classifier, roles.labels[roles.valid]
    if own and (order := class_order(own(as_given[roles.valid]), labels)) is not None:
        head = Guarded(own, order, head)
        notes.append(_OWN_CLASSIFIER)
    elif recipe.weights:
        notes.append("The checkpoint does not classify these classes, so it got a new head.")
    exported = export_head(head, as_given[roles.valid[:8]])
    return Trained(
        {name: join(graph, exported) for name, graph in graphs.items()}, lookalikes, notes
    )


def shipped_graphs(
    backbone: Backbone, corpus: Corpus, recipe: Recipe, checkpoints: Checkpoints, track: Track
) -> tuple[Graphs, list[str]]:
    """The backbone in each precision that ships, and why."""
    generator = torch.Generator().manual_seed(recipe.seed)
    valid, pool = (
        images[torch.randperm(len(images), generator=generator)[:count]]
        for images, count in ((corpus.distinct, _TRIAL_VALID), (corpus.roles.pool, _TRIAL_OUTLIERS))
    )
    examples = corpus.cache.read(torch.cat([valid[: _EXAMPLES * 2 // 3], pool[: _EXAMPLES // 3]]))
    exact = export_features(backbone.features, torch.from_numpy(examples[:3]))
    # The user's classifier cannot adapt to INT8, and images that it knows would hide the cost.
    if recipe.precision == "float32" or (recipe.precision == "auto" and backbone.classifier):
        return {"float32": exact}, []
    both: Graphs = {"int8": quantise(exact, examples), "float32": exact}
    if recipe.precision == "int8":
        return both, []

    def tried(name: Precision) -> Tensor:
        extract, trial = _on_cpu(both[name], corpus.cache, 1), torch.cat([valid, pool])
        return features_of(trial, extract, f"Trying {name}", checkpoints, track)[:, 0]

    cost = int8_cost(tried("float32"), tried("int8"), corpus.roles.labels[valid])
    if cost.acceptable:
        return both, [f"{cost}. That shows no clear loss of over half a point, so INT8 ships."]
    return {"float32": exact}, [f"{cost}. That is too much, so only float32 ships."]


def training_features(
    backbone: Backbone,
    graphs: Graphs,
    corpus: Corpus,
    recipe: Recipe,
    checkpoints: Checkpoints,
    track: Track,
) -> tuple[Tensor, Tensor]:
    """The features by image and view, zero for those not trained on, and the pool's look-alikes."""
    roles = corpus.roles
    extract = extractor(backbone, graphs, corpus.cache, recipe.views)
    found = features_of(roles.trained, extract, "Features", checkpoints, track)
    features = torch.zeros(len(roles.labels), *found.shape[1:])
    features[roles.trained] = found
    lookalikes = find_lookalikes(corpus.distinct, roles.pool, features[:, 0])
    return features, lookalikes


def features_of(
    images: Tensor, extract: Extractor, what: str, checkpoints: Checkpoints, track: Track
) -> Tensor:
    """A chunk at a time, each shared between the processes and then kept."""

    def shared(chunk: Tensor) -> Tensor:
        mine = cluster.share(chunk)
        return cluster.gathered(extract(mine) if len(mine) else torch.empty(0))

    def rows() -> Iterator[Tensor]:
        for number, chunk in enumerate(images.split(_CHUNK)):
            yield from checkpoints.kept(f"{what}-{number}".lower(), partial(shared, chunk))

    return torch.stack(list(track(rows(), what, len(images))))


def extractor(backbone: Backbone, graphs: Graphs, cache: ImageCache, views: int) -> Extractor:
    hardware = Hardware.best(mixed=True)
    if hardware.device == "cpu" or "int8" in graphs:
        return _on_cpu(next(iter(graphs.values())), cache, views)
    return _in_torch(backbone.features, hardware, cache, views)


def _on_cpu(graph: onnx.ModelProto, cache: ImageCache, views: int) -> Extractor:
    runtime = Runtime(graph.SerializeToString)

    def one(image: int) -> Floats:
        return runtime.run(cache.read([image] * views, range(views)))["features"]

    return lambda images: torch.from_numpy(np.stack(list(parallel_map(one, images.tolist()))))


def _in_torch(network: nn.Module, hardware: Hardware, cache: ImageCache, views: int) -> Extractor:
    network = copy.deepcopy(network).to(hardware.device)

    def extract(images: Tensor) -> Tensor:
        batches = (torch.from_numpy(cache.read(images, view)) for view in range(views))
        with hardware.autocast():
            found = [network(batch.to(hardware.device)) for batch in batches]
        return torch.stack(found, dim=1).float().cpu()

    return extract
