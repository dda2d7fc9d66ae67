"""Our changes to how a TorchServe worker reads its requests."""

import socket
import sys
from collections import Counter
from functools import cache
from typing import Any, BinaryIO

from ts.protocol import otf_message_handler
from ts.service import Service


class Fields(dict[str, object]):
    """A request's fields by name, and the names that more than one field had."""

    repeated: tuple[str, ...] = ()


def notice_repeated_fields() -> None:
    """Of several fields with one name, TorchServe keeps the last and tells no one."""
    retrieve = Service.retrieve_data_for_inference

    def retrieve_and_compare(batch: list[dict[str, Any]]) -> tuple[object, list[Fields], object]:
        headers, inputs, identifiers = retrieve(batch)
        requests = [Fields(fields) for fields in inputs]
        for fields, request in zip(requests, batch, strict=True):
            if len(fields) < len(request["parameters"]):
                counts = Counter(parameter["name"] for parameter in request["parameters"])
                fields.repeated = tuple(name for name, count in counts.items() if count > 1)
        return headers, requests, identifiers

    Service.retrieve_data_for_inference = staticmethod(retrieve_and_compare)


def cut_overhead(context: Any) -> None:
    """Only for a worker that `serve` started, since this relies on TorchServe 0.12.0's insides.

    That worker makes a system call for each length and name in a request, copies the body twice
    more than it must, and formats a metric that no one reads.
    """
    otf_message_handler._retrieve_buffer = _read
    context.metrics = _NoMetrics()


class _NoMetrics:
    def add_time(self, name: str, value: float) -> None:
        """All that the worker calls."""


@cache
def _buffered(connection: socket.socket) -> BinaryIO:
    return connection.makefile("rb")


def _read(connection: socket.socket, length: int) -> bytes:
    data = _buffered(connection).read(length)
    if len(data) < length:
        sys.exit(0)  # The frontend is gone.
    return data
