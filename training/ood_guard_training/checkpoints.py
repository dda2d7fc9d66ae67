"""What an unfinished run has on disk, in OUT/checkpoints/NAME/RUN_ID, so that it can go on."""

import json
import os
import pickle
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ood_guard.errors import GuardError
from ood_guard_training.poem import cluster

LOOP = "Training"
_SETTINGS = "settings"


@dataclass(frozen=True)
class Checkpoints:
    """Named tensors and plain values. Without a folder, nothing is kept."""

    folder: Path | None = None

    def load(self, name: str) -> Any:
        """None if it was never saved. Only the leader needs to see the folder."""
        return cluster.from_leader(lambda: self.read(name))

    def read(self, name: str) -> Any:
        if self.folder is None or not (file := self.folder / f"{name}.pt").exists():
            return None
        try:
            return torch.load(file, "cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise GuardError(f"{file} is damaged. Delete it to redo that part.") from error

    def save(self, name: str, value: object) -> None:
        """Atomically: a run that is killed at any moment leaves the last whole one."""
        if self.folder is None:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with (partial := self.folder / "partial").open("wb") as file:
            torch.save(value, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.folder / f"{name}.pt")

    def kept[T](self, name: str, compute: Callable[[], T]) -> T:
        """The saved value, or else a new one, which is saved."""
        value: T | None = self.load(name)
        if value is None:
            self.save(name, value := compute())
        return value


class Attempts:
    """The unfinished runs of one model name. Each has its own folder, so none harms another."""

    def __init__(self, archive: Path, settings: Mapping[str, object]) -> None:
        self._root = archive.parent / "checkpoints" / archive.stem
        self._settings = json.loads(json.dumps(settings))

    def start(self, run_id: str, resumed: str | None = None) -> Checkpoints:
        """The two ids differ if MLflow no longer has the run that is resumed."""
        if resumed:
            (self._root / resumed).rename(self._root / run_id)
        checkpoints = Checkpoints(self._root / run_id)
        checkpoints.save(_SETTINGS, self._settings)
        return checkpoints

    def furthest(self) -> str | None:
        """The id of the run to resume, if any has these settings."""

        def progress(folder: Path) -> tuple[int, int]:
            epochs = (Checkpoints(folder).read(LOOP) or {}).get("epochs", ())
            return len(epochs), len(list(folder.iterdir()))

        same = [folder for folder, keys in self._differences().items() if not keys]
        return max(same, key=progress).name if same else None

    def refuse_others(self) -> None:
        """For a user who means to resume, and would not want to start anew by a slip."""
        if differences := self._differences():
            folder = min(differences, key=lambda each: len(differences[each]))
            raise GuardError(
                f"The unfinished run in {folder} differs in {', '.join(differences[folder])}. "
                "Give the same data and options, or delete that folder to start anew."
            )

    def finish(self) -> None:
        """Remove the runs with these settings, now that their model is written."""
        for folder, keys in self._differences().items():
            if not keys:
                shutil.rmtree(folder)
        with suppress(OSError):  # Not empty.
            self._root.rmdir()
            self._root.parent.rmdir()

    def _differences(self) -> dict[Path, list[str]]:
        folders = sorted(file.parent for file in self._root.glob(f"*/{_SETTINGS}.pt"))
        saved = {folder: Checkpoints(folder).read(_SETTINGS) for folder in folders}
        return {
            folder: [key for key, value in self._settings.items() if theirs.get(key) != value]
            for folder, theirs in saved.items()
        }
