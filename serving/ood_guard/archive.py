"""A `.mar`: a bundle plus the code and settings with which any TorchServe can serve it."""

import filecmp
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import ood_guard_monitoring
from ood_guard.bundle import ARCHIVE_FOLDER, Bundle, Manifest
from ood_guard.errors import GuardError

PREVIOUS_FOLDER = "previous"

# TorchServe's worker imports torch for one isinstance check. The model's folder is on the worker's
# path alone, so this stand-in saves each worker 450 MB and hides the real torch from nothing else.
_TORCH_STAND_IN = '''"""Stands in for torch, which ood-guard does not use when it serves."""


class Tensor:
    pass
'''
_HANDLER = "from ood_guard.handler import handle  # noqa: F401\n"
_WORKER_PACKAGES = ("numpy", "pillow", "pillow-heif", "prometheus-client", "pydantic", "pyyaml")


def worker_requirements() -> list[str]:
    """All that the handler imports, at the versions that this model was calibrated with."""
    import onnxruntime

    pins = [f"{package}=={version(package)}" for package in _WORKER_PACKAGES]
    return [*pins, f"onnxruntime=={onnxruntime.__version__}"]


def stage(bundle: Bundle, folder: Path) -> None:
    """Lay out the model for TorchServe, with this installation's code and no other."""
    bundle.write(folder / ARCHIVE_FOLDER)
    (folder / "guard_handler.py").write_text(_HANDLER)
    (folder / "torch.py").write_text(_TORCH_STAND_IN)


def torchserve_manifest(manifest: Manifest, requirements: str | None = None) -> str:
    from model_archiver import ModelArchiverConfig
    from model_archiver.model_packaging_utils import ModelExportUtils

    config = ModelArchiverConfig(
        model_name=manifest.name,
        version=manifest.version,
        handler="guard_handler.py",
        requirements_file=requirements,
    )
    return str(ModelExportUtils.generate_manifest_json(config))


def check_writable(target: Path) -> None:
    """Fail now, not after the long work, if the archive cannot be written."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise GuardError(
            f"Cannot write to {target.parent}: {error.strerror}. Choose another --out."
        ) from error
    if target.is_dir():
        raise GuardError(f"{target} is a folder. The model needs a file name, such as guard.mar.")


def write_archive(bundle: Bundle, target: Path) -> Path | None:
    """Write the archive atomically. Returns where the model that it replaces is kept."""
    from model_archiver.model_packaging_utils import ModelExportUtils

    check_writable(target)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as scratch:
        folder = Path(scratch, "model")
        stage(bundle, folder)
        for package in (Path(__file__).parent, Path(ood_guard_monitoring.__file__).parent):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(package, folder / package.name, ignore=ignored)
        (folder / "requirements.txt").write_text("\n".join(worker_requirements()) + "\n")
        for file in folder.rglob("*"):
            os.utime(file)  # Zip files cannot hold the dates before 1980 that some installers set.
        # The archiver's front door starts by deleting the folder /tmp/NAME, whoever owns it.
        manifest = torchserve_manifest(bundle.manifest, "requirements.txt")
        ModelExportUtils.archive(scratch, "new", str(folder), manifest, "zip-store")
        written = Path(scratch, "new.mar")
        with written.open("rb") as content:
            os.fsync(content.fileno())
        kept = _keep(target, Path(scratch)) if target.exists() else None
        written.replace(target)
    return kept


def _keep(archive: Path, scratch: Path) -> Path:
    """Copy a model and its report into the folder of earlier models, over nothing else."""
    try:
        label = Bundle.open(archive).manifest.version
    except GuardError:
        label = "unreadable"
    folder = archive.parent / PREVIOUS_FOLDER
    folder.mkdir(exist_ok=True)
    kept = folder / f"{archive.stem}-{label}.mar"
    copies = 1
    while kept.exists() and not filecmp.cmp(kept, archive, shallow=False):
        copies += 1
        kept = folder / f"{archive.stem}-{label}-{copies}.mar"
    Path(shutil.copy2(archive, scratch / "old.mar")).replace(kept)
    if (report := archive.with_suffix(".html")).exists():
        report.replace(kept.with_suffix(".html"))
    return kept
