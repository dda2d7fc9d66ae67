"""The verdict. The CLI, the TorchServe handler and the MLflow pyfunc all ask a `Guard`."""

import logging
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

from ood_guard.bundle import PROBES, Bundle, Variant
from ood_guard.errors import GuardError, ImageError
from ood_guard.images import ImageSource, Pixels
from ood_guard.runtime import Device, Outputs, Runtime, has_gpu
from ood_guard.threshold import Reference

type DeviceChoice = Literal["auto", "cpu", "cuda"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    label: str
    class_index: int
    confidence: float
    """The softmax probability of the label. It says nothing about whether the image is foreign."""
    ood: bool
    """Whether the energy is above the threshold: the image is none of the classes."""
    energy: float
    threshold: float
    p_value: float
    """About the share of valid images that look at least this foreign."""
    model: str
    version: str

    def to_dict(self) -> dict[str, object]:
        return dict(vars(self))


class Guard:
    """A classifier with a calibrated OOD flag. Safe to share between threads."""

    def __init__(self, bundle: Bundle, device: DeviceChoice = "auto") -> None:
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.variant, self.runtime = _choose_variant(bundle, device)
        self.reference = Reference(self.variant.energies.values())

    @classmethod
    def load(cls, model: str | os.PathLike[str], device: DeviceChoice = "auto") -> Self:
        """Load a `.mar`, a bundle folder, or an MLflow URI such as `models:/guard@champion`."""
        return cls(Bundle.open(model), device)

    def predict(self, image: ImageSource) -> Verdict:
        """Judge a path, bytes, a PIL image or an array. Raises `ImageError` if it is no image."""
        result = self.verdict(self.runtime.run(self.pixels(image), all_cores=True))
        if isinstance(result, ImageError):
            raise result
        return result

    def predict_many(self, images: Iterable[ImageSource]) -> Iterator[Verdict | ImageError]:
        """Stream a verdict or an error for each image, in order, using all cores."""
        return map(self.verdict, self.runtime.map(self.pixels, images))

    def pixels(self, image: ImageSource) -> Pixels:
        """The image as a batch of one."""
        return self.manifest.preprocessing.pixels(image)[None]

    def verdict(self, outputs: Outputs | ImageError, row: int = 0) -> Verdict | ImageError:
        """The verdict on one row of the graph's outputs."""
        if isinstance(outputs, ImageError):
            return outputs
        logits, energy = outputs["logits"][row], float(outputs["energy"][row])
        if not math.isfinite(energy):
            return ImageError("non_finite_energy", "The model gave no finite energy for the image.")
        index = int(logits.argmax())
        return Verdict(
            label=self.manifest.classes[index],
            class_index=index,
            confidence=min(1.0, math.exp(float(logits[index]) + energy)),
            ood=energy > self.variant.threshold,
            energy=energy,
            threshold=self.variant.threshold,
            p_value=self.reference.p_value(energy),
            model=self.manifest.name,
            version=self.manifest.version,
        )


def _choose_variant(bundle: Bundle, choice: DeviceChoice) -> tuple[Variant, Runtime]:
    """The fastest variant that gives, on this hardware, the energies it was calibrated with."""
    if choice not in ("auto", "cpu", "cuda"):
        raise GuardError(f"The device must be auto, cpu or cuda, not {choice!r}.")
    variants = bundle.manifest.variants
    candidates: list[tuple[Variant, Device]] = []
    if choice == "cuda" or (choice == "auto" and has_gpu()):
        # ONNX Runtime's CUDA provider has no kernels for our INT8 operators.
        candidates += [(variant, "cuda") for variant in variants if variant.name != "int8"]
    if choice != "cuda":
        candidates += [(variant, "cpu") for variant in variants]

    probes = bundle.array(PROBES)
    faults: list[str] = []
    for variant, device in candidates:
        try:
            runtime = Runtime(partial(bundle.graph, variant), device)
        except GuardError as error:
            if device == "cpu" or choice == "cuda":
                raise
            faults.append(str(error))
            continue
        if (fault := variant.disagreement(runtime.run(probes))) is None:
            if faults:
                logger.warning("%s Using %s on %s.", " ".join(faults), variant.name, device)
            return variant, runtime
        faults.append(f"With {variant.name} on {device}, the {fault}.")
    raise GuardError(
        f"{bundle.origin} has no variant that fits this hardware. {' '.join(faults)} "
        "Run `ood-guard calibrate` on this machine."
    )
