"""From a job to a calibrated bundle: read, train, export, calibrate, measure."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from ood_guard.bundle import PROBES, TRAINED_ON, Bundle, Manifest, array_file, graph_file
from ood_guard.calibration import Measurement, calibrated_variants, measure
from ood_guard.errors import GuardError
from ood_guard.evaluation import Evaluation, Judged, evaluate, judged
from ood_guard.guard import Guard
from ood_guard.images import Pixels, Preprocessing
from ood_guard.parallel import usable_cores
from ood_guard.progress import Track, untracked
from ood_guard.runtime import Runtime
from ood_guard_training.backbone import Backbone, load_backbone
from ood_guard_training.cache import ImageCache
from ood_guard_training.checkpoints import LOOP, Checkpoints
from ood_guard_training.corpus import Corpus, gather
from ood_guard_training.fitting import Trained, lookalike_notes, run_to_end
from ood_guard_training.frozen import train_on_backbone
from ood_guard_training.job import Job, typical_side
from ood_guard_training.own_classifier import adopt
from ood_guard_training.poem import cluster
from ood_guard_training.poem.loop import Epoch, Poem
from ood_guard_training.recipe import Recipe
from ood_guard_training.report import Findings
from ood_guard_training.synthetic import procedural
from ood_guard_training.views import Viewer
from ood_guard_training.whole import train_whole

_PROBES = 6
_MINED_SHOWN = 12
_FLATTERING = (
    "The foreign images measured here are of the kinds that were trained against. "
    "For a fair figure, give others as --ood."
)


@dataclass(frozen=True)
class Outcome:
    bundle: Bundle
    findings: Findings
    epochs: list[Epoch]


@dataclass(frozen=True)
class Run:
    """Where a run keeps its state, and who watches it."""

    name: str = "guard"
    id: str | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    track: Track = untracked
    on_epoch: Callable[[dict[str, float]], None] | None = None


@contextmanager
def prepared(job: Job, track: Track) -> Iterator[tuple[Backbone | None, Corpus]]:
    """The pretrained network, if the recipe has one, and the images as it takes them."""
    recipe, backbone = job.recipe, None
    torch.set_num_threads(max(1, usable_cores() // cluster.on_this_machine()))
    if recipe.backbone:
        backbone = load_backbone(recipe.backbone, recipe.image_size, recipe.weights)
        if recipe.frozen:
            backbone, job = adopt(backbone, job, track)
        preprocessing = backbone.preprocessing
    else:
        preprocessing = Preprocessing(size=recipe.image_size or max(8, typical_side(job.valid)))
    viewer = Viewer(
        preprocessing, recipe, max(8, typical_side(job.valid, preprocessing.source_size))
    )
    with tempfile.TemporaryFile() as file:
        corpus = gather(job, ImageCache(file, viewer), track)
        # Processes name images by their place, so one file less on a machine would shift them all.
        found = cluster.gathered(torch.tensor([hash(tuple(corpus.cache.digests))]))
        if len(found.unique()) > 1:
            raise GuardError(
                "The processes found different images. Give each the same data and Pillow."
            )
        yield backbone, corpus


def fit(
    backbone: Backbone | None, corpus: Corpus, recipe: Recipe, run: Run
) -> tuple[Trained, list[Epoch]]:
    """The part of a run in which all its processes take part. Each epoch keeps a few outliers."""
    epochs: list[tuple[torch.Tensor, dict[str, float]]] = []

    def note(epoch: Epoch) -> tuple[torch.Tensor, dict[str, float]]:
        if run.on_epoch:
            run.on_epoch(epoch.statistics)
        return epoch.mined[:_MINED_SHOWN].clone(), epoch.statistics

    def watch(loop: Poem) -> None:
        epochs.extend(run_to_end(loop, note, LOOP, run.checkpoints, run.track))

    if backbone and recipe.frozen:
        trained = train_on_backbone(backbone, corpus, recipe, watch, run.checkpoints, run.track)
    else:
        trained = train_whole(backbone, corpus, recipe, watch, run.checkpoints, run.track)
    return trained, [Epoch(*epoch) for epoch in epochs]


def train(job: Job, run: Run | None = None) -> Outcome:
    started, run = time.monotonic(), run or Run()
    with prepared(job, run.track) as (backbone, corpus):
        cache = corpus.cache
        trained, epochs = fit(backbone, corpus, job.recipe, run)
        mined = [list(cache.read(*epoch.mined.T)) for epoch in epochs]

    bundle, measurements = _calibrate(job, corpus, trained, run)
    evaluation = _evaluate(Guard(bundle, "cpu"), job, corpus, measurements, run.track)
    findings = Findings(
        manifest=bundle.manifest,
        evaluation=evaluation,
        on_calibration_images=not corpus.test,
        training_images=len(corpus.roles.valid),
        mined=mined,
        lookalikes=[cache.samples[image] for image in trained.lookalikes.tolist()],
        copies=corpus.copies,
        skipped=job.skipped + cache.skipped,
        notes=corpus.notes
        + lookalike_notes(len(trained.lookalikes))
        + trained.notes
        + (evaluation.caveats() if job.foreign else [_FLATTERING]),
        seconds=time.monotonic() - started,
    )
    return Outcome(bundle, findings, epochs)


def _calibrate(
    job: Job, corpus: Corpus, trained: Trained, run: Run
) -> tuple[Bundle, list[Measurement]]:
    preprocessing, held_out, track = corpus.cache.preprocessing, corpus.calibration, run.track
    runtimes = {kind: Runtime(partial(bytes, graph)) for kind, graph in trained.graphs.items()}
    measured = list(track(measure(runtimes, preprocessing, held_out), "Calibrating", len(held_out)))
    probes = _probes(preprocessing)
    manifest = Manifest(
        name=run.name,
        run_id=run.id,
        network=job.recipe.backbone or f"{job.recipe.network} convolutional network",
        classes=corpus.classes,
        preprocessing=preprocessing,
        guarantee=job.guarantee,
        variants=calibrated_variants(runtimes, measured, probes, job.guarantee),
    )
    seen = corpus.roles.trained.tolist()
    files = {graph_file(kind): graph for kind, graph in trained.graphs.items()} | {
        PROBES: array_file(probes),
        TRAINED_ON: array_file(np.unique(np.array(corpus.cache.digests, np.uint64)[seen])),
    }
    return Bundle.create(manifest, files), measured


def _probes(preprocessing: Preprocessing) -> Pixels:
    """Drawn pictures, so that the bundle holds none of the user's."""
    rng = np.random.default_rng(0)
    return np.stack([preprocessing.pixels(procedural(256, rng)) for _ in range(_PROBES)])


def _evaluate(
    guard: Guard, job: Job, corpus: Corpus, measurements: list[Measurement], track: Track
) -> Evaluation:
    """On the test split, or else on the calibration images, which are measured already."""
    foreign = job.foreign or {"held-out outliers": corpus.held_out_outliers}
    evaluation = evaluate(guard, corpus.test, foreign, track)
    if not corpus.test:
        results = (judged(guard, m.sample, m.outputs[guard.variant.name]) for m in measurements)
        evaluation.valid = [result for result in results if isinstance(result, Judged)]
    return evaluation
