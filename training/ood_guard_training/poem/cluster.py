"""The processes that `torchrun` starts, working as one. Without it, there is just this one.

All of them draw the same random numbers, so each knows the whole job and takes its share.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn


@contextmanager
def joined() -> Iterator[None]:
    if not distributed.is_torchelastic_launched():
        yield
        return
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    # NCCL needs a GPU for each process.
    backend = "cpu:gloo,cuda:nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
    # The others wait while the leader hashes the data, which may be a million files.
    distributed.init_process_group(backend, timeout=timedelta(hours=6))
    try:
        yield
    finally:
        distributed.destroy_process_group()


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if size() > 1 else 1


def rank() -> int:
    """The process of rank 0 leads: it alone reads checkpoints and writes anything."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def share(rows: Tensor) -> Tensor:
    """This process's rows. `gathered` puts the results back in order."""
    return rows.tensor_split(size())[rank()]


def gathered(part: Tensor) -> Tensor:
    parts = [part] * size()
    if size() > 1:
        distributed.all_gather_object(parts, part)
    return torch.cat(parts)


def summed(part: Tensor) -> Tensor:
    total = part.clone()
    if size() > 1:
        distributed.all_reduce(total)
    return total


def from_leader[T](compute: Callable[[], T]) -> T:
    box: list[Any] = [compute() if rank() == 0 else None]
    if size() > 1:
        distributed.broadcast_object_list(box)
    result: T = box[0]
    return result


def parallel(network: nn.Module) -> nn.Module:
    """The network, with its gradients averaged over the processes."""
    return nn.parallel.DistributedDataParallel(network) if size() > 1 else network


def agree_on_buffers(network: nn.Module) -> None:
    """Each process has its own batch-norm statistics after a step. The leader's count."""
    for buffer in network.buffers() if size() > 1 else ():
        distributed.broadcast(buffer, 0)
