"""An image classifier that knows when an input is none of its classes.

One sign convention holds everywhere: energy is ``-logsumexp(logits)``, and higher is more foreign.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from ood_guard.errors import GuardError, ImageError

if TYPE_CHECKING:
    from ood_guard.guard import Guard, Verdict

__all__ = ["Guard", "GuardError", "ImageError", "Verdict"]
__version__ = "0.1.0"

# These libraries read their switch once, on import, so it is set before any of ours imports them.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_DISABLE_TELEMETRY="1"
)


def __getattr__(name: str) -> object:
    """Import ONNX Runtime only when it is needed, which keeps `ood-guard --help` quick."""
    if name in __all__:
        return getattr(import_module("ood_guard.guard"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
