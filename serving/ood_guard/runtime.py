"""An ONNX graph on a CPU or a GPU."""

import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, batched, pairwise
from typing import Literal

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ood_guard.errors import GuardError, ImageError
from ood_guard.images import Pixels
from ood_guard.parallel import parallel_map, usable_cores

type Floats = NDArray[np.float32]
type Outputs = dict[str, Floats]
type Device = Literal["cpu", "cuda"]

GPU_BATCH = 64

_CUDA = "CUDAExecutionProvider"
# More threads hardly speed up one image, and each of a server's workers would start as many.
_MOST_THREADS = 8


class Runtime:
    """Runs a graph that takes uint8 `pixels`, N x size x size x 3.

    A CPU runs each image by itself, with one image per core. That is as fast as a batch, and an
    image's result cannot depend on its neighbours, even where INT8 scales follow the input.
    """

    def __init__(self, graph: Callable[[], bytes], device: Device = "cpu") -> None:
        self.device = device
        self._graph = graph
        self._cores = min(usable_cores(), _MOST_THREADS)
        self._sessions: dict[int, ort.InferenceSession] = {}
        self._lock = threading.Lock()
        session = self._session(threads=1)
        self._outputs = [output.name for output in session.get_outputs()]
        self._chunk = 1 if session.get_inputs()[0].shape[1] > 64 else 32

    def run(self, pixels: Pixels, all_cores: bool = False) -> Outputs:
        """The outputs for a batch. `all_cores` ends sooner, if the other cores are idle."""
        on_cpu = self.device == "cpu"
        session = self._session(self._cores if all_cores and on_cpu else 1)
        if on_cpu and len(pixels) > 1:
            # Equal images are run once: a small picture is its own `reduced` rendition.
            distinct = {image.tobytes(): image[None] for image in pixels}
            found = {key: session.run(None, {"pixels": one}) for key, one in distinct.items()}
            parts = [found[image.tobytes()] for image in pixels]
            values = [np.concatenate(output) for output in zip(*parts, strict=True)]
        else:
            values = session.run(None, {"pixels": pixels})
        return dict(zip(self._outputs, values, strict=True))

    def run_together(self, batches: Sequence[Pixels], all_cores: bool = False) -> list[Outputs]:
        """The outputs for each of several small batches, which are run as one."""
        outputs = self.run(np.concatenate(batches), all_cores)
        edges = accumulate(map(len, batches), initial=0)
        return [
            {name: values[start:stop] for name, values in outputs.items()}
            for start, stop in pairwise(edges)
        ]

    def map[T](
        self, prepare: Callable[[T], Pixels], items: Iterable[T]
    ) -> Iterator[Outputs | ImageError]:
        """Stream the outputs for each item's small batch of pixels, or its error, in order."""

        def attempt(item: T) -> Pixels | ImageError:
            try:
                return prepare(item)
            except ImageError as error:
                return error

        def on_cpu(item: T) -> Outputs | ImageError:
            pixels = attempt(item)
            return pixels if isinstance(pixels, ImageError) else self.run(pixels)

        if self.device == "cpu":
            return parallel_map(on_cpu, items, self._chunk)
        return self._in_batches(parallel_map(attempt, items, self._chunk))

    def _in_batches(self, inputs: Iterable[Pixels | ImageError]) -> Iterator[Outputs | ImageError]:
        for chunk in batched(inputs, GPU_BATCH):
            good = [pixels for pixels in chunk if not isinstance(pixels, ImageError)]
            outputs = iter(self.run_together(good) if good else ())
            for pixels in chunk:
                yield pixels if isinstance(pixels, ImageError) else next(outputs)

    def _session(self, threads: int) -> ort.InferenceSession:
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = open_session(self._graph(), self.device, threads)
            return self._sessions[threads]


def has_gpu() -> bool:
    """Whether NVIDIA's driver sees a GPU. ONNX Runtime lists CUDA even where there is none."""
    try:
        return _CUDA in ort.get_available_providers() and not ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return False


def open_session(graph: bytes, device: Device, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Helper threads spin between operators, but never between requests.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[object] = ["CPUExecutionProvider"]
    if device == "cuda":
        if not has_gpu():
            raise GuardError("CUDA was asked for, but no NVIDIA GPU is visible. Use --device cpu.")
        with contextlib.redirect_stdout(sys.stderr):
            ort.preload_dlls()
        # TF32 would move the energies away from those that the threshold was set on.
        providers.insert(0, (_CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}))
    try:
        session = ort.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise GuardError(f"ONNX Runtime cannot load the model on {device}: {error}") from error
    if device == "cuda" and _CUDA not in session.get_providers():
        raise GuardError(
            "CUDA was asked for, but ONNX Runtime could not load it. "
            "Install 'onnxruntime-gpu[cuda,cudnn]', or use --device cpu."
        )
    session._model_bytes = None  # A second copy of the weights, kept only to change providers.
    return session
