"""The stored model: a manifest and the files that it lists. Data only, never code."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from ood_guard.errors import GuardError
from ood_guard.images import Preprocessing
from ood_guard.paths import exists, expand_home
from ood_guard.threshold import Guarantee

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PROBES = "probes.npy"
TRAINED_ON = "trained_on.npy"
ARCHIVE_FOLDER = "bundle"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
# Other processors round differently, and INT8 amplifies that to the size of its own noise.
_FEATURE_TOLERANCE = {"int8": 0.25, "float32": 0.02}
_DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error),
)

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Precision = Literal["int8", "float32"]


class Variant(BaseModel):
    """One ONNX graph of the model, and all that was measured with exactly that graph."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Precision
    threshold: FiniteFloat
    energies: dict[str, list[FiniteFloat]] = Field(min_length=1)
    """The calibration energies of each rendition."""
    probe_energies: list[FiniteFloat] = Field(min_length=1)
    probe_tolerance: FiniteFloat
    probe_features: list[list[FiniteFloat]] = Field(default_factory=list)
    """The first few features of each probe. Probes are foreign images, whose energy is nearly
    flat, so a faulty kernel could hide behind their energies alone."""

    @model_validator(mode="after")
    def _renditions_are_alike(self) -> Self:
        sizes = {len(energies) for energies in self.energies.values()}
        if len(sizes) != 1 or 0 in sizes:
            raise ValueError("each rendition needs one energy per calibration image")
        return self

    def disagreement(self, outputs: Mapping[str, NDArray[Any]]) -> str | None:
        """How the graph's outputs for the probes differ from those at calibration, if they do."""
        energy_gap = np.abs(outputs["energy"] - self.probe_energies).mean()
        gaps = {"energies": (energy_gap, self.probe_tolerance)}
        if (expected := np.array(self.probe_features)).any():
            error = np.linalg.norm(outputs["features"][:, : expected.shape[1]] - expected)
            gaps["features"] = (error / np.linalg.norm(expected), _FEATURE_TOLERANCE[self.name])
        for name, (gap, allowed) in gaps.items():
            if not gap <= allowed:
                return f"{name} differ from those at calibration by {gap:.3g} (limit {allowed:.3g})"
        return None


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    name: Name
    version: str = ""
    """A short hash of all else but the name and the run."""
    run_id: str | None = None
    network: str
    classes: list[str] = Field(min_length=2)
    preprocessing: Preprocessing
    guarantee: Guarantee
    variants: list[Variant] = Field(min_length=1)
    """The fastest on a CPU comes first."""
    checksums: dict[Name, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    _read: Callable[[str], bytes]
    origin: str = "The model"

    @classmethod
    def create(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        """A bundle of these files, with the manifest's checksums and version filled in."""
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        fields = manifest.model_dump(mode="json") | {"checksums": checksums}
        sealed = Manifest.model_validate(fields | {"version": _version(fields)})
        return cls(sealed, files.__getitem__)

    @classmethod
    def open(cls, model: str | os.PathLike[str]) -> Self:
        """Open a `.mar`, a bundle folder or an MLflow URI. Each file is checked when it is read."""
        origin = os.fspath(model)
        if origin.startswith(("models:/", "runs:/")):
            [registry] = entry_points(group="ood_guard.registries", name="mlflow")
            source: Path | io.BytesIO = io.BytesIO(registry.load()(origin))
        elif not exists(source := Path(expand_home(origin))):
            raise GuardError(f"{origin} does not exist. `ood-guard train` makes a model.")
        try:
            read = _reader(source)
            fields = json.loads(read(MANIFEST))
            if fields["format_version"] > FORMAT_VERSION:
                raise GuardError(
                    f"{origin} has format {fields['format_version']}, and this ood-guard reads "
                    f"formats up to {FORMAT_VERSION}. Upgrade ood-guard."
                )
            if fields["version"] != _version(fields):
                raise ValueError("the manifest was changed")
            return cls(Manifest.model_validate(fields), read, origin)
        except _DAMAGE as error:
            raise _damaged(origin, error) from error

    def read(self, file: str) -> bytes:
        try:
            content = self._read(file)
            if hashlib.sha256(content).hexdigest() != self.manifest.checksums[file]:
                raise ValueError(f"{file} does not match its checksum")
        except _DAMAGE as error:
            raise _damaged(self.origin, error) from error
        return content

    def graph(self, variant: Variant) -> bytes:
        return self.read(graph_file(variant.name))

    def array(self, file: str) -> NDArray[Any]:
        return np.asarray(np.load(io.BytesIO(self.read(file)), allow_pickle=False))

    def files(self) -> dict[str, bytes]:
        return {name: self.read(name) for name in self.manifest.checksums}

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for name in self.manifest.checksums:
            (folder / name).write_bytes(self.read(name))
        # Defaults of keys that an older model lacks would change its version hash.
        manifest = self.manifest.model_dump_json(exclude_unset=True)
        (folder / MANIFEST).write_text(manifest, encoding="utf-8")


def graph_file(precision: Precision) -> str:
    return f"{precision}.onnx"


def array_file(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _damaged(origin: str, error: Exception) -> GuardError:
    cause = str(error).partition("\n")[0]
    return GuardError(
        f"{origin} is damaged or is not an ood-guard model ({cause}). "
        "Copy it again from its source, or train a new one."
    )


def _reader(source: Path | io.BytesIO) -> Callable[[str], bytes]:
    if isinstance(source, Path) and source.is_dir():
        folder = source / ARCHIVE_FOLDER if (source / ARCHIVE_FOLDER).is_dir() else source
        return lambda name: (folder / name).read_bytes()
    # The archive stays open, so a model that is replaced on disk meanwhile is still read whole.
    archive = zipfile.ZipFile(source)
    return lambda name: archive.read(f"{ARCHIVE_FOLDER}/{name}")


def _version(fields: Mapping[str, object]) -> str:
    content = {key: fields[key] for key in fields.keys() - {"name", "version", "run_id"}}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]
