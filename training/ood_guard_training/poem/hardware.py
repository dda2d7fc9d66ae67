"""Where a network runs, and in which precision."""

import ctypes
import os
import platform
import shutil
from dataclasses import dataclass
from typing import Self

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    dtype: torch.dtype = torch.float32

    @classmethod
    def best(cls, mixed: bool) -> Self:
        """CUDA if present. `mixed` allows 16 bits, where the processor has them built in."""
        if torch.cuda.is_available():
            torch.backends.cudnn.deterministic = True
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            half = torch.bfloat16 if native else torch.float16
            return cls("cuda", half if mixed else torch.float32)
        flags = torch.cpu.get_capabilities()
        native = bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))
        return cls("cpu", torch.bfloat16 if mixed and native else torch.float32)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32)

    def scaler(self) -> torch.amp.GradScaler:
        """Keeps small gradients from vanishing in float16. In other precisions it does nothing."""
        return torch.amp.GradScaler(self.device, enabled=self.dtype == torch.float16)

    @property
    def compiles(self) -> bool:
        """`torch.compile` needs a C++ compiler, and on a GPU Volta or later.

        In float32 on a CPU, the time goes into matrix products, and it gains nothing.
        """
        if self == Hardware("cpu", torch.float32):
            return False
        old_gpu = self.device == "cuda" and torch.cuda.get_device_capability() < (7, 0)
        return bool(shutil.which(os.environ.get("CXX", "g++"))) and not old_gpu


def keep_freed_memory() -> None:
    """glibc gives large blocks back at once, and each step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
