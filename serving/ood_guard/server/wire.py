"""Our changes to how a TorchServe worker reads its requests."""

from collections import Counter
from typing import Any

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
