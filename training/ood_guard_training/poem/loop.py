"""The POEM loop. Each epoch mines outliers, trains on them, and updates the posterior."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ood_guard_training.poem.data import Inputs, Roles, batches, draw_views
from ood_guard_training.poem.miners import Candidates, Miner
from ood_guard_training.poem.objectives import Objective, energy
from ood_guard_training.poem.posterior import Posterior, with_intercept


class Network(nn.Module):
    """`features` gives phi(x), and `head` the logits from that."""

    def __init__(self, features: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        self.features = features
        self.head = head

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(inputs))
        return logits


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int
    """Per epoch."""
    batch_size: int
    """A step sees this many valid images, and up to as many outliers."""
    candidates: int
    """Views of the pool that are scored in each epoch. At most a quarter of them are mined."""
    seed: int = 0
    queue_epochs: int = 4
    prior: float = 20.0
    noise: float = 0.5
    target: float = 3.0
    posterior_scale: float = 1.0
    known_margin: float = 0.0
    """How much higher than that of mined outliers the energy of known ones must be."""


@dataclass(frozen=True)
class Epoch:
    mined: Tensor
    """The views that were mined, best first."""
    statistics: dict[str, float]


class Poem:
    def __init__(
        self,
        network: Network,
        inputs: Inputs,
        roles: Roles,
        miner: Miner,
        objective: Objective,
        schedule: Schedule,
    ) -> None:
        self.network = network
        self.inputs = inputs
        self.roles = roles
        self.miner = miner
        self.objective = objective
        self.schedule = schedule
        self.generator = torch.Generator().manual_seed(schedule.seed)
        self.posterior = self._prior()
        self.queue: deque[tuple[Tensor, Tensor]] = deque(maxlen=schedule.queue_epochs)
        """Views of valid images and of mined outliers, from the latest epochs."""

    def run(self, optimiser: torch.optim.Optimizer) -> Iterator[Epoch]:
        """Train, and report after each epoch. The learning rate warms up, then falls to zero."""
        total = self.schedule.epochs * self.schedule.steps
        rate = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (0.1 * total), (total - step) / (0.9 * total))
        )
        for number in range(1, self.schedule.epochs + 1):
            mined, statistics = self.mine()
            statistics |= self._train(mined, rate)
            self._update_posterior(mined)
            yield Epoch(mined, {"epoch": number, **statistics})

    @torch.no_grad()
    def mine(self) -> tuple[Tensor, dict[str, float]]:
        [boundary] = self.posterior.sample(self.generator, self.schedule.posterior_scale)
        views = draw_views(self.roles.pool, self.schedule.candidates, self.generator)
        distances, energies = [], []
        for features in self._features(views):
            distances.append((with_intercept(features) @ boundary.to(features)).abs().cpu())
            energies.append(energy(self.network.head(features)).cpu())
        candidates = Candidates(torch.cat(distances), torch.cat(energies))

        count = max(1, min(len(self.roles.valid), len(views) // 4))
        chosen = self.miner(candidates, self.generator).topk(count).indices
        earlier = self.queue[-1][1][:, 0] if self.queue else views[:0, 0]
        statistics = {
            "mined_energy": candidates.energy[chosen],
            "mined_boundary_distance": candidates.boundary_distance[chosen],
            "candidate_boundary_distance": candidates.boundary_distance,
            "mined_new_share": ~torch.isin(views[chosen, 0], earlier),
        }
        return views[chosen], {
            name: each.float().mean().item() for name, each in statistics.items()
        }

    def _train(self, mined: Tensor, rate: torch.optim.lr_scheduler.LRScheduler) -> dict[str, float]:
        roles, steps, size = self.roles, self.schedule.steps, self.schedule.batch_size
        known = draw_views(roles.known, 2 * len(roles.known), self.generator)
        outlier_batches = batches(torch.cat([mined, known]), size, self.generator)
        means: Counter[str] = Counter()
        self.network.train()
        for valid in draw_views(roles.valid, steps * size, self.generator).split(size):
            outliers = next(outlier_batches)
            logits = self.network(self.inputs(torch.cat([valid, outliers]))).float()
            labels = roles.labels[valid[:, 0]].to(logits.device)
            handicap = self.schedule.known_margin * torch.isin(outliers[:, :1], roles.known)
            losses = self.objective(logits[:size], labels, logits[size:] + handicap.to(logits))
            rate.optimizer.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            rate.optimizer.step()
            rate.step()
            losses["valid_energy"] = energy(logits[:size]).mean()
            means.update({name: value.item() / steps for name, value in losses.items()})
        return dict(means)

    @torch.no_grad()
    def _update_posterior(self, mined: Tensor) -> None:
        """The network has changed, so the posterior is made anew from fresh features."""
        self.queue.append((draw_views(self.roles.valid, len(mined), self.generator), mined))
        self.posterior = self._prior()
        for valid, outliers in self.queue:
            for views, target in ((valid, -self.schedule.target), (outliers, self.schedule.target)):
                for features in self._features(views):
                    self.posterior.observe(features, torch.full((len(features),), target))

    def _features(self, views: Tensor) -> Iterator[Tensor]:
        self.network.eval()
        for part in views.split(4 * self.schedule.batch_size):
            yield self.network.features(self.inputs(part)).float()

    def _prior(self) -> Posterior:
        return Posterior(self.network.head.in_features, self.schedule.prior, self.schedule.noise)
