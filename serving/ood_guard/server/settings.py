"""What an operator can choose, and the limits that they cannot."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from ood_guard.errors import GuardError

PREFIX = "OOD_GUARD_"
MAX_REQUEST_BYTES = 32 * 2**20
MAX_IMAGES = 256
VISIBLE_GPUS = PREFIX + "CUDA_VISIBLE_DEVICES"
PROBE_HEADER = "x-ood-guard-probe"


class WorkerSettings(BaseModel):
    """What the handler needs. It reads them from variables, so they work on any TorchServe."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    on_ood: Literal["flag", "reject"] = "flag"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    api_key: str | None = None
    keep_flagged: Path | None = None
    keep_limit: PositiveInt = 1000

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        fields = {name: environment.get(PREFIX + name.upper()) for name in cls.model_fields}
        key_file = environment.get(PREFIX + "API_KEY_FILE")
        fields["api_key"] = read_api_key(Path(key_file) if key_file else None, environment)
        try:
            return cls.model_validate({name: value for name, value in fields.items() if value})
        except ValidationError as error:
            fault = error.errors()[0]
            raise GuardError(f"{PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg']}.") from error

    def to_environment(self) -> dict[str, str]:
        fields = self.model_dump(exclude_none=True)
        return {PREFIX + name.upper(): str(value) for name, value in fields.items()}


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int
    metrics_port: int
    workers: int | None
    """None: one for each core that this process may use."""
    queue: int
    grace: float
    access_log: bool
    worker: WorkerSettings

    @property
    def local_host(self) -> str:
        """The address at which this machine reaches the server."""
        return "127.0.0.1" if self.host == "0.0.0.0" else self.host


def read_api_key(file: Path | None, environment: Mapping[str, str] = os.environ) -> str | None:
    """The key from the file or else the environment. An empty one never opens the server."""
    source = PREFIX + "API_KEY"
    key = environment.get(source)
    if file is not None:
        try:
            source, key = str(file), file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise GuardError(
                f"Cannot read the API key from {file}: {error.strerror}. Check --api-key-file."
            ) from error
    if key is None:
        return None
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise GuardError(
            f"The API key in {source} is empty or is not one line of ASCII. "
            "Make one with `openssl rand -hex 32`."
        )
    return key
