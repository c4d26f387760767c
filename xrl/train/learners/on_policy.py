"""The policy-gradient family: each rollout is learned from in minibatches, and then dropped."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from xrl.algorithms import IMPALA, PPO, PolicyGradient
from xrl.algorithms._batches import to_device
from xrl.algorithms.a3c import A3C
from xrl.algorithms.appo import APPO
from xrl.train.config.fields import at
from xrl.train.learners.base import Learner, finite
from xrl.train.rollout import Rollout, merge_time
from xrl.train.run.results import Stats
from xrl.utils._arrays import Array
from xrl.utils._returns import gae

_VALUES_AT_ONCE = 2**22  # numbers in a batch of observations that is only being valued


class _OnPolicy(Learner):
    def _grids(self, rollout: Rollout, steps: int, in_sequences: bool) -> Iterator[Array]:
        """The minibatches of every epoch, as row numbers [T, B]."""
        config = self.config
        grid = rollout.grid(config.sequence_length if in_sequences else 1)
        rng = np.random.default_rng([config.seed, steps])
        batches = min(-(-grid.size // (config.batch_size or grid.size)), grid.shape[1])
        for _ in range(getattr(config, "epochs", 1)):
            for columns in np.array_split(rng.permutation(grid.shape[1]), batches):
                yield grid[:, columns]

    def _batches(self, rollout: Rollout, steps: int, *columns: Array) -> Iterator[list[Any]]:
        """Flat minibatches: observations, actions, and then these columns."""
        for grid in self._grids(rollout, steps, bool(self.net.state_size)):
            rows = grid.ravel()
            yield [merge_time(rollout.inputs(grid)), *(c[rows] for c in (rollout.action, *columns))]

    def _advantages(self, rollout: Rollout) -> tuple[Array, Array]:
        """Generalised advantage estimates, and the values that they are measured from."""
        rows = np.arange(len(rollout.last))
        values = self._values(rollout, rows, after=False)
        following = np.roll(values, -1)
        following[rollout.last] = self._values(rollout, rows[rollout.last], after=True)
        following *= ~rollout.terminal
        gamma, lam = self.config.gamma, self.config.gae_lambda
        advantages = gae(rollout.reward, values, following, gamma, lam, rollout.last)
        return advantages.astype(np.float32), values

    def _values(self, rollout: Rollout, rows: Array, after: bool) -> Array:
        pieces = min(1 + len(rows) * rollout.obs.shape[1] // _VALUES_AT_ONCE, len(rows))
        inputs = (merge_time(rollout.inputs(p[None], after)) for p in np.array_split(rows, pieces))
        with self.net.acting(False):
            values = torch.cat([self.net.value(*to_device(self.net, each)) for each in inputs])
        return np.asarray(values.cpu())


class PGLearner(_OnPolicy):
    def _rule(self, lr: float) -> Any:
        return PolicyGradient(self.net, lr)

    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        self._schedule(before)
        returns = rollout.discounted(rollout.reward, self.config.gamma)
        returns = (returns - returns.mean()) / (returns.std() + 1e-8)
        batches = self._batches(rollout, steps, returns)
        return [finite(policy_loss=self.alg.learn(*batch)) for batch in batches]


class A2CLearner(_OnPolicy):
    def _rule(self, lr: float) -> Any:
        return A3C(self.net, self.config.vf_coeff, lr, self.config.max_grad_norm)

    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        return [self.apply(*each, before) for each in self.gradients(rollout, before)]

    def gradients(self, rollout: Rollout, steps: int) -> Iterator[tuple[Array, Stats]]:
        advantages, values = self._advantages(rollout)
        for batch in self._batches(rollout, steps, advantages, advantages + values):
            gradient, (pi, vf, entropy) = self.alg.gradient(
                *batch, -at(self.config.entropy_coeff, steps)
            )
            yield gradient, {"policy_loss": pi, "value_loss": vf, "entropy": entropy}

    def apply(self, gradient: Array, stats: Stats, steps: int) -> Stats:
        stats = finite(**stats)
        self.alg.apply(gradient, at(self.config.lr, steps))
        return stats


class PPOLearner(_OnPolicy):
    def _rule(self, lr: float) -> Any:
        return PPO(
            self.net,
            clip_param=self.config.clip,
            value_loss_coef=self.config.vf_coeff,
            initial_lr=lr,
            max_grad_norm=self.config.max_grad_norm,
            use_clipped_value_loss=False,
        )

    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        self._schedule(before)
        advantages, values = self._advantages(rollout)
        columns = values, advantages + values, rollout.log_prob, advantages
        return [_named(self.alg.learn(*batch)) for batch in self._batches(rollout, steps, *columns)]


class IMPALALearner(_OnPolicy):
    def _rule(self, lr: float, kind: type = IMPALA, **options: Any) -> Any:
        c = self.config
        return kind(
            self.net,
            c.gamma,
            lr,
            value_loss_coef=c.vf_coeff,
            max_grad_norm=c.max_grad_norm,
            **options,
        )

    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        self._schedule(before)
        stats = []
        for grid in self._grids(rollout, steps, in_sequences=True):
            losses = self.alg.learn(
                rollout.inputs(grid),
                rollout.action[grid],
                rollout.reward[grid],
                rollout.inputs(grid, after=True),
                rollout.terminal[grid],
                rollout.last[grid],
                rollout.log_prob[grid],
            )
            stats.append(_named(losses))
        return stats


class APPOLearner(IMPALALearner):
    def _rule(self, lr: float, kind: type = APPO, **options: Any) -> Any:
        return super()._rule(lr, kind, clip_param=self.config.clip)


def _named(losses: tuple[float, float, float]) -> Stats:
    return finite(value_loss=losses[0], policy_loss=losses[1], entropy=losses[2])
