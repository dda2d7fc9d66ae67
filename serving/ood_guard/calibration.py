"""Setting the threshold: held-out images through the serving decoder and the exported graph."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ood_guard.bundle import PROBES, TRAINED_ON, Bundle, Precision, Variant
from ood_guard.errors import GuardError, ImageError
from ood_guard.images import Pixels, Preprocessing
from ood_guard.parallel import parallel_map
from ood_guard.progress import Track, untracked
from ood_guard.renditions import RENDITIONS, renditions
from ood_guard.runtime import Outputs, Runtime
from ood_guard.samples import Sample, Skipped
from ood_guard.threshold import Guarantee

# Other hardware may move the probes' energies by this share of the calibration energies' spread.
_PROBE_TOLERANCE = 0.05
_PROBE_FEATURES = 64


@dataclass(frozen=True)
class Measurement:
    """Each variant's outputs for the renditions of one image."""

    sample: Sample
    outputs: dict[Precision, Outputs]


def digest(pixels: Pixels) -> int:
    """64 bits by which a model recognises the images it was trained on."""
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8])


def measure(
    runtimes: Mapping[Precision, Runtime], preprocessing: Preprocessing, samples: Sequence[Sample]
) -> Iterator[Measurement]:
    def one(sample: Sample) -> Measurement:
        pixels = renditions(sample.read(), preprocessing)
        return Measurement(
            sample, {name: runtime.run(pixels) for name, runtime in runtimes.items()}
        )

    return parallel_map(one, samples)


def calibrated_variants(
    runtimes: Mapping[Precision, Runtime],
    measurements: Sequence[Measurement],
    probes: Pixels,
    guarantee: Guarantee,
) -> list[Variant]:
    variants = []
    for name, runtime in runtimes.items():
        energies = np.stack([image.outputs[name]["energy"] for image in measurements], axis=1)
        if not np.isfinite(energies).all():
            raise GuardError("The model gives energies that are not finite. Train it again.")
        probed = runtime.run(probes)
        variants.append(
            Variant(
                name=name,
                threshold=guarantee.threshold(energies.tolist()),
                energies=dict(zip(RENDITIONS, np.sort(energies).tolist(), strict=True)),
                probe_energies=probed["energy"].tolist(),
                probe_features=probed["features"][:, :_PROBE_FEATURES].tolist(),
                probe_tolerance=max(1e-3, _PROBE_TOLERANCE * float(energies.std())),
            )
        )
    return variants


def recalibrate(
    bundle: Bundle,
    samples: Sequence[Sample],
    guarantee: Guarantee,
    skip: Callable[[Skipped], None],
    track: Track = untracked,
) -> Bundle:
    """The same network, with thresholds from these images on this machine."""
    manifest = bundle.manifest
    guarantee.require(len(samples))
    labels = {sample.label for sample in samples if sample.label is not None}
    if labels & set(manifest.classes) and (unknown := sorted(labels - set(manifest.classes))):
        raise GuardError(
            f"The model does not know the classes {unknown}. Calibrate on valid images only."
        )

    def identify(sample: Sample) -> int | ImageError:
        try:
            return digest(manifest.preprocessing.pixels(sample.read()))
        except ImageError as error:
            return error

    used = dict.fromkeys(bundle.array(TRAINED_ON).tolist(), "The model was trained on this image.")
    fresh = []
    found = track(parallel_map(identify, samples, chunk=8), "Reading", len(samples))
    for sample, identity in zip(samples, found, strict=True):
        if isinstance(identity, ImageError):
            skip(Skipped(sample.name, identity.message))
        elif identity in used:
            skip(Skipped(sample.name, used[identity]))
        else:
            used[identity] = f"A copy of {sample.name}."
            fresh.append(sample)
    guarantee.require(len(fresh))

    runtimes = {v.name: Runtime(partial(bundle.graph, v)) for v in manifest.variants}
    measured = track(measure(runtimes, manifest.preprocessing, fresh), "Calibrating", len(fresh))
    variants = calibrated_variants(runtimes, list(measured), bundle.array(PROBES), guarantee)
    changed = manifest.model_copy(update={"variants": variants, "guarantee": guarantee})
    return Bundle.create(changed, bundle.files())
