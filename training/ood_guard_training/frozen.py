"""The way in for photos: a frozen backbone, whose features are computed once, under a new head.

The backbone is exported and quantised first, so the head learns from the very features that it
will be served with.
"""

from typing import TypeAlias

import numpy as np
import onnx
import torch
from torch import Tensor

from ood_guard.bundle import Precision
from ood_guard.parallel import parallel_map
from ood_guard.progress import Track
from ood_guard.runtime import Runtime
from ood_guard_training.backbone import Backbone
from ood_guard_training.cache import ImageCache
from ood_guard_training.corpus import Corpus
from ood_guard_training.export import export_features, export_head, join
from ood_guard_training.fitting import Trained, Watch
from ood_guard_training.head import HeadTrainer
from ood_guard_training.lookalikes import without_lookalikes
from ood_guard_training.own_classifier import Guarded, class_order
from ood_guard_training.precision import int8_cost
from ood_guard_training.quantisation import quantise
from ood_guard_training.recipe import Recipe

Graphs: TypeAlias = dict[Precision, onnx.ModelProto]

_TRIAL_VALID, _TRIAL_OUTLIERS, _EXAMPLES = 300, 100, 48
_OWN_CLASSIFIER = (
    "The labels are those of the checkpoint's own classifier. The guarantee holds only if it was "
    "not trained on the calibration images, so give images that it has not seen as `val`."
)


def train_on_backbone(
    backbone: Backbone, corpus: Corpus, recipe: Recipe, watch: Watch, track: Track
) -> Trained:
    cache, roles = corpus.cache, corpus.roles
    graphs, notes = _graphs(backbone, corpus, recipe, track)

    images = torch.cat([roles.valid, roles.pool, roles.known])
    found = _features(graphs, next(iter(graphs)), cache, images, recipe.views, track)
    features = torch.zeros(len(roles.labels), *found.shape[1:]).index_copy_(0, images, found)

    as_given = features[:, 0]
    roles, lookalikes = without_lookalikes(roles, as_given[corpus.distinct], as_given[roles.pool])
    trainer = HeadTrainer(features, roles, recipe)
    watch(trainer.run())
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


def _graphs(
    backbone: Backbone, corpus: Corpus, recipe: Recipe, track: Track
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

    trial, labels = torch.cat([valid, pool]), corpus.roles.labels[valid]
    cost = int8_cost(
        _features(both, "float32", corpus.cache, trial, 1, track)[:, 0],
        _features(both, "int8", corpus.cache, trial, 1, track)[:, 0],
        labels,
    )
    if cost.acceptable:
        return both, [f"{cost}. That is within chance and half a point, so INT8 ships."]
    return {"float32": exact}, [f"{cost}. That is too much, so only float32 ships."]


def _features(
    graphs: Graphs, name: Precision, cache: ImageCache, images: Tensor, views: int, track: Track
) -> Tensor:
    """Images x views x width."""
    runtime = Runtime(graphs[name].SerializeToString)
    outputs = parallel_map(
        lambda image: runtime.run(cache.read([image] * views, range(views)))["features"],
        images.tolist(),
    )
    return torch.from_numpy(np.stack(list(track(outputs, f"Features, {name}", len(images)))))
