"""The TorchServe handler: requests in, a `Guard`'s verdicts out, and each fault kept to itself."""

import hmac
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from http import HTTPStatus
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry

from ood_guard.bundle import Bundle
from ood_guard.errors import STATUSES, GuardError, ImageError
from ood_guard.flagged import FlaggedImages
from ood_guard.guard import Guard, Verdict
from ood_guard.images import Pixels
from ood_guard.parallel import parallel_map
from ood_guard.payloads import Payload, read_payload
from ood_guard.runtime import GPU_BATCH, Outputs
from ood_guard.server import board
from ood_guard.server.settings import PROBE_HEADER, VISIBLE_GPUS, WorkerSettings
from ood_guard_monitoring.metrics import ServedModel, WorkerMetrics

logger = logging.getLogger(__name__)

_WITHHELD = dict.fromkeys(("label", "class_index", "confidence"))
_NOT_A_FORM = (
    "The body was sent as a URL-encoded form, which TorchServe takes apart. "
    "Set Content-Type to that of the image or JSON, or use `curl -T photo.jpg URL`."
)


@dataclass(frozen=True)
class Request:
    fields: Mapping[str, object]
    headers: Mapping[str, object] = field(default_factory=dict)
    repeated_fields: Sequence[str] = ()

    def header(self, name: str) -> str:
        """TorchServe keeps the client's spelling, and lists each field among the headers too."""
        for key, value in self.headers.items():
            if isinstance(value, str) and key.lower() == name:
                return value
        return ""


@dataclass(frozen=True)
class Reply:
    status: int
    body: Mapping[str, object]


class Handler:
    """One worker's answers. `shared` is None on a TorchServe that `serve` did not start."""

    def __init__(
        self,
        guard: Guard,
        settings: WorkerSettings,
        registry: CollectorRegistry,
        shared: board.Board | None = None,
    ) -> None:
        self._guard = guard
        self._settings = settings
        self._board = shared
        self.metrics = WorkerMetrics(_described(guard), STATUSES, registry)
        folder = settings.keep_flagged
        self._flagged = FlaggedImages(folder, settings.keep_limit) if folder else None

    def close(self) -> None:
        if self._flagged is not None:
            self._flagged.close()

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        with self._board.working() if self._board else nullcontext(False) as alone:
            start = time.perf_counter()
            probes = [self._is_probe(request) for request in requests]
            payloads = list(map(self._admit, requests, probes, strict=True))
            images = [image for payload in payloads for image in payload.images]
            pixels = list(_map(self._decode, images, alone))
            decoded = time.perf_counter()
            outputs = self._infer(pixels, alone)
            inferred = time.perf_counter()

            replies, results, judged = [], iter(outputs), 0
            for payload, probe in zip(payloads, probes, strict=True):
                items = [self._item(image, next(results), probe) for image in payload.images]
                judged += 0 if probe else sum("error" not in item.body for item in items)
                bodies = [item.body for item in items]
                replies.append(Reply(200, {"predictions": bodies}) if payload.several else items[0])
            if judged:
                self.metrics.record_batch(judged)
                self.metrics.record_latency("decode", decoded - start)
                self.metrics.record_latency("inference", inferred - decoded)
                self.metrics.record_latency("total", time.perf_counter() - start)
            return replies

    def _is_probe(self, request: Request) -> bool:
        return self._board is not None and _same(
            request.header(PROBE_HEADER), self._board.probe_secret
        )

    def _admit(self, request: Request, probe: bool) -> Payload:
        """The request's images. A request that is refused has its error in place of one."""
        try:
            if not probe:
                self._check_key(request)
                if self._board and self._board.closed:
                    raise ImageError("shutting_down", "The server is stopping. Try again.")
            if request.header("content-type").startswith("application/x-www-form-urlencoded"):
                raise ImageError("bad_request", _NOT_A_FORM)
            return read_payload(request.fields, request.repeated_fields)
        except Exception as error:
            return Payload([_as_item_error(error)], several=False)

    def _check_key(self, request: Request) -> None:
        if self._settings.api_key is not None:
            scheme, _, key = request.header("authorization").partition(" ")
            if not (scheme.lower() == "bearer" and _same(key.strip(), self._settings.api_key)):
                raise ImageError("unauthorized", "Send the header `Authorization: Bearer API_KEY`.")

    def _decode(self, image: bytes | ImageError) -> Pixels | ImageError:
        try:
            return image if isinstance(image, ImageError) else self._guard.pixels(image)
        except Exception as error:
            return _as_item_error(error)

    def _infer(self, pixels: list[Pixels | ImageError], alone: bool) -> list[Outputs | ImageError]:
        runtime = self._guard.runtime
        good = [image for image in pixels if not isinstance(image, ImageError)]

        def run(batch: Sequence[Pixels]) -> Sequence[Outputs | ImageError]:
            try:
                outputs = runtime.run_together(batch, all_cores=alone and len(good) == 1)
            except Exception as error:
                return [_as_item_error(error)] * len(batch)
            if self._board and any(np.isfinite(row["energy"][0]) for row in outputs):
                self._board.note_success()
            return outputs

        on_cpu = runtime.device == "cpu"
        batches = list(batched(good, 1 if on_cpu else GPU_BATCH))
        rows = (row for part in _map(run, batches, alone and on_cpu) for row in part)
        return [image if isinstance(image, ImageError) else next(rows) for image in pixels]

    def _item(self, image: bytes | ImageError, outputs: Outputs | ImageError, probe: bool) -> Reply:
        result = self._guard.verdict(outputs)
        if isinstance(result, ImageError):
            if not probe:
                self.metrics.record_error(result.code)
            return Reply(result.status, result.to_dict())
        if not probe:
            self.metrics.record_verdict(result.label, result.ood, result.energy, result.p_value)
            if result.ood:
                self._keep(image, result, outputs)
                if self._settings.on_ood == "reject":
                    return Reply(422, result.to_dict() | _WITHHELD)
        return Reply(200, result.to_dict())

    def _keep(self, image: object, verdict: Verdict, outputs: Outputs | ImageError) -> None:
        if self._flagged is not None and isinstance(image, bytes) and isinstance(outputs, dict):
            self._flagged.offer(image, verdict, outputs["features"][0])


def handle(data: list[Mapping[str, object]] | None, context: Any) -> list[bytes] | None:
    """TorchServe's entry point. It calls once without data, to load the model."""
    handler = _load(context.system_properties["model_dir"])
    if data is None:
        from ood_guard.server import wire

        wire.notice_repeated_fields()
        if board.VARIABLE in os.environ:
            wire.cut_overhead(context)
        return None
    requests = [
        Request(fields, context.get_all_request_header(index), getattr(fields, "repeated", ()))
        for index, fields in enumerate(data)
    ]
    bodies = []
    for index, reply in enumerate(handler.answer(requests)):
        context.set_response_status(reply.status, HTTPStatus(reply.status).phrase, index)
        context.set_response_content_type(index, "application/json")
        if reply.status == HTTPStatus.UNAUTHORIZED:
            context.set_response_header(index, "WWW-Authenticate", "Bearer")
        bodies.append(json.dumps(reply.body).encode() + b"\n")
    return bodies


@cache
def _load(model_folder: str) -> Handler:
    if board.VARIABLE not in os.environ:
        settings = WorkerSettings.from_environment()
        return Handler(Guard.load(model_folder, settings.device), settings, CollectorRegistry())

    shared = board.Board(Path(os.environ[board.VARIABLE]))
    # The worker would log lines for each request. The supervisor shows what goes to stderr.
    logging.basicConfig(stream=sys.stderr, format="%(message)s", level="WARNING", force=True)
    if VISIBLE_GPUS in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ[VISIBLE_GPUS]
    try:
        settings = WorkerSettings.from_environment()
        guard = Guard(replace(Bundle.open(model_folder), origin="It"), settings.device)
        size = guard.manifest.preprocessing.size
        guard.predict(np.zeros((size, size, 3), np.uint8))  # Opens the session for lone requests.
        handler = Handler(guard, settings, CollectorRegistry(), shared)
    except Exception as error:
        shared.note_failure(str(error) if isinstance(error, GuardError) else repr(error))
        raise

    def stop(_signal: int, _frame: object) -> None:
        handler.close()  # Not at exit: the JVM kills a worker as soon as its socket closes.
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    shared.note_loaded(f"{guard.variant.name} on {guard.runtime.device}")
    return handler


def _described(guard: Guard) -> ServedModel:
    rates = guard.reference.rejection_rates(guard.variant.threshold)
    return ServedModel(
        name=guard.manifest.name,
        version=guard.manifest.version,
        variant=guard.variant.name,
        device=guard.runtime.device,
        classes=guard.manifest.classes,
        threshold=guard.variant.threshold,
        median_energy=guard.reference.median,
        calibration_images=guard.reference.images,
        lowest_rejection=min(rates),
        highest_rejection=max(rates),
    )


def _map[T, R](function: Callable[[T], R], items: Sequence[T], all_cores: bool) -> Iterator[R]:
    return parallel_map(function, items) if all_cores and len(items) > 1 else map(function, items)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _as_item_error(error: Exception) -> ImageError:
    """An exception that escaped would fail every request in the batch."""
    if isinstance(error, ImageError):
        # Its traceback would keep the request's bytes and pixels alive until the next collection.
        return ImageError(error.code, error.message)
    logger.error("An image could not be judged.", exc_info=error)
    return ImageError("internal_error", "The server failed on this image. Its log has the cause.")
