"""The POEM loop. Each epoch mines outliers, trains on them, and updates the posterior."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ood_guard_training.poem import cluster
from ood_guard_training.poem.data import Roles, batches, draw_views, in_turn
from ood_guard_training.poem.learner import Learner
from ood_guard_training.poem.miners import Candidates, Miner
from ood_guard_training.poem.objectives import Objective, energy
from ood_guard_training.poem.posterior import Posterior, with_intercept
from ood_guard_training.poem.schedule import Schedule

# The paper's regression: the variances of weights and targets, and an outlier's target.
_PRIOR, _NOISE, _TARGET = 20.0, 0.5, 3.0


@dataclass(frozen=True)
class Epoch:
    mined: Tensor
    """The views that were mined, best first."""
    statistics: dict[str, float]


class Poem:
    """Without a `miner`, the outliers are drawn unseen, and nothing is scored."""

    def __init__(
        self,
        learner: Learner,
        roles: Roles,
        miner: Miner | None,
        objective: Objective,
        schedule: Schedule,
    ) -> None:
        self.learner = learner
        self.roles = roles
        self.miner = miner
        self.objective = objective
        self.schedule = schedule
        self.foreignness: Callable[[Tensor], Tensor] = energy
        self.epochs_done = 0
        self.generator = torch.Generator().manual_seed(schedule.seed)
        self.posterior = self._prior()
        self.queue: deque[tuple[Tensor, Tensor]] = deque(maxlen=schedule.queue_epochs)
        """Views of valid images and of mined outliers, from the latest epochs."""
        self._last_mined = roles.pool[:0]

    def run(self) -> Iterator[Epoch]:
        """Train for the epochs that are left, and report after each."""
        while self.epochs_done < self.schedule.epochs:
            mined, statistics = self.mine()
            statistics |= self._train(mined)
            if self.miner:
                self.update_posterior(mined)
            self.epochs_done += 1
            yield Epoch(mined, {"epoch": self.epochs_done, **statistics})

    def mine(self) -> tuple[Tensor, dict[str, float]]:
        schedule = self.schedule
        if not self.miner:
            return draw_views(self.roles.pool, schedule.mined, self.generator), {}
        [boundary] = self.posterior.sample(self.generator, schedule.posterior_scale)
        views = draw_views(self.roles.pool, schedule.candidates, self.generator)
        candidates = self._score(views, boundary)
        chosen = self.miner(candidates, self.generator).topk(schedule.mined).indices
        statistics = {
            "mined_energy": candidates.foreignness[chosen],
            "mined_boundary_distance": candidates.boundary_distance[chosen],
            "candidate_boundary_distance": candidates.boundary_distance,
            "mined_new_share": ~torch.isin(views[chosen, 0], self._last_mined),
        }
        self._last_mined = views[chosen, 0]
        return views[chosen], {name: row.float().mean().item() for name, row in statistics.items()}

    def update_posterior(self, mined: Tensor) -> None:
        """The network has changed, so the posterior is made anew from fresh features."""
        schedule = self.schedule
        remembered = mined[:: -(-len(mined) // (schedule.queue_size or len(mined)))]
        valid = draw_views(self.roles.valid, len(remembered), self.generator)
        self.queue.append((valid, remembered))
        self.posterior = self._prior()
        for kind, target in enumerate((-_TARGET, _TARGET)):
            views = torch.cat([entry[kind] for entry in self.queue])
            for features in self.learner.features(cluster.share(views)):
                self.posterior.observe(features, torch.full((len(features),), target))
        self.posterior.sums = cluster.summed(self.posterior.sums)

    def state_dict(self) -> dict[str, Any]:
        """Between two epochs, all that the rest of the run depends on."""
        return {
            "epochs_done": self.epochs_done,
            "learner": self.learner.state_dict(),
            "generator": self.generator.get_state(),
            "global_generator": torch.get_rng_state(),
            "posterior": self.posterior.sums,
            "queue": list(self.queue),
            "last_mined": self._last_mined,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epochs_done = state["epochs_done"]
        self.learner.load_state_dict(state["learner"])
        self.generator.set_state(state["generator"])
        torch.set_rng_state(state["global_generator"])
        self.posterior.sums = state["posterior"]
        self.queue = deque(state["queue"], self.queue.maxlen)
        self._last_mined = state["last_mined"]

    @torch.no_grad()
    def _score(self, views: Tensor, boundary: Tensor) -> Candidates:
        mine = cluster.share(views)
        scores, done = torch.empty(len(mine), 2), 0
        for features in self.learner.features(mine):
            distance = (with_intercept(features) @ boundary.to(features)).abs()
            foreignness = self.foreignness(self.learner.network.head(features))
            pairs = torch.stack([distance, foreignness], dim=1)
            scores[done : (done := done + len(pairs))] = pairs
        return Candidates(*cluster.gathered(scores).unbind(1))

    def _train(self, mined: Tensor) -> dict[str, float]:
        roles, schedule, steps = self.roles, self.schedule, self.schedule.steps
        known = draw_views(roles.known, 2 * len(roles.known), self.generator)
        views = [mined, known]
        if schedule.unmined:
            views.append(draw_views(roles.pool, schedule.unmined, self.generator))
        outliers = batches(torch.cat(views), schedule.outlier_batch_size, self.generator)
        count = steps * schedule.batch_size
        valid = draw_views(in_turn(roles.valid, count, self.epochs_done), count, self.generator)
        sums: dict[str, Tensor] = {}
        for step, batch in enumerate(valid.split(schedule.batch_size), self.epochs_done * steps):
            for name, value in self._step(_my_part(batch), _my_part(next(outliers)), step).items():
                sums[name] = sums.get(name, 0) + value.detach()
        cluster.agree_on_buffers(self.learner.network)
        means = cluster.summed(torch.stack(list(sums.values()))) / (steps * cluster.size())
        return dict(zip(sums, means.tolist(), strict=True))

    def _step(self, valid: Tensor, outliers: Tensor, step: int) -> dict[str, Tensor]:
        schedule, steps = self.schedule, self.schedule.epochs * self.schedule.steps
        logits = self.learner.logits(torch.cat([valid, outliers]))
        inside, outside = logits.split([len(valid), len(outliers)])
        labels = self.roles.labels[valid[:, 0]].to(logits.device)
        handicap = schedule.known_margin * torch.isin(outliers[:, :1], self.roles.known)
        losses = self.objective(inside, labels, outside + handicap.to(logits))
        first, *others = losses.values()
        weight = min(1, step / (schedule.ramp * steps)) ** 2 if schedule.ramp else 1
        self.learner.step(first + weight * sum(others), schedule.rate(step, steps))
        return losses | {"valid_energy": energy(inside).mean()}

    def _prior(self) -> Posterior:
        return Posterior(self.learner.network.head.in_features, _PRIOR, _NOISE)


def _my_part(batch: Tensor) -> Tensor:
    """A batch with fewer rows than there are processes goes to each of them whole."""
    return cluster.share(batch) if len(batch) >= cluster.size() else batch
