"""A network with all that it takes to run it and to step it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ood_guard_training.poem import cluster
from ood_guard_training.poem.data import Inputs
from ood_guard_training.poem.hardware import Hardware

_SCORING_BATCH = {"cpu": 256, "cuda": 2048}


class Network(nn.Module):
    """`features` gives phi(x), and `head` the logits from that, always in float32."""

    def __init__(self, features: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        self.features = features
        self.head = head

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features(inputs).float()
        with torch.autocast(features.device.type, enabled=False):
            logits: Tensor = self.head(features)
        return logits


class Learner:
    def __init__(
        self,
        network: Network,
        optimisers: Sequence[torch.optim.Optimizer],
        inputs: Inputs,
        hardware: Hardware | None = None,
    ) -> None:
        self.network = network
        self.inputs = inputs
        self.hardware = hardware or Hardware()
        self._optimisers = optimisers
        self._rates = [group["lr"] for each in optimisers for group in each.param_groups]
        self._scaler = self.hardware.scaler()
        self._parallel = cluster.parallel(network)

    def logits(self, views: Tensor) -> Tensor:
        """In training mode. `step` must follow."""
        self.network.train()
        with self.hardware.autocast():
            logits: Tensor = self._parallel(self.inputs(views))
        return logits

    def step(self, loss: Tensor, rate: float) -> None:
        """Descend, at this share of the optimisers' full learning rates."""
        groups = (group for each in self._optimisers for group in each.param_groups)
        for group, full in zip(groups, self._rates, strict=True):
            group["lr"] = rate * full
        self._scaler.scale(loss).backward()
        for optimiser in self._optimisers:
            self._scaler.step(optimiser)
        self._scaler.update()
        self.network.zero_grad()

    def features(self, views: Tensor, inputs: Inputs | None = None) -> Iterator[Tensor]:
        """phi, a batch at a time. The last is filled up, since a new size is compiled anew."""
        self.network.eval()
        size = _SCORING_BATCH[self.hardware.device]
        for part in views.split(size) if len(views) else ():
            with torch.no_grad(), self.hardware.autocast():
                batch = (inputs or self.inputs)(part[torch.arange(size) % len(part)])
                features = self.network.features(batch)
            yield features[: len(part)].float()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # A scaler that was not in use saved nothing.
                part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        optimisers = {f"optimiser {n}": each for n, each in enumerate(self._optimisers)}
        return {"network": self.network, "scaler": self._scaler, **optimisers}
