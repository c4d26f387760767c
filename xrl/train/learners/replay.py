"""Learners that put each rollout in a memory, and learn from samples of that."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from xrl.algorithms import DDPG, DDQN, DQN, QMIX, SAC, TD3, Rainbow
from xrl.train.learners.base import Learner, finite
from xrl.train.rollout import Rollout
from xrl.train.run.results import Stats
from xrl.utils import EpisodeMemory, PrioritizedMemory, ReplayMemory
from xrl.utils.replay_memory import Batch


class _Replay(Learner):
    def new_memory(self) -> Any:
        return self.transitions(self.config.memory_size, self.config.seed, prioritized=False)

    def transitions(self, size: int, seed: int, prioritized: bool) -> ReplayMemory:
        layout, actions = self.net.layout, self.net.action_space
        width = spaces.flatdim(actions) if isinstance(actions, spaces.Box) else 0
        options: dict[str, Any] = {"obs_dtype": layout.dtype, "seed": seed}
        if not prioritized:
            return ReplayMemory(size, layout.size, width, **options)
        return PrioritizedMemory(size, layout.size, 0, alpha=self.config.priority_alpha, **options)

    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        self._store(rollout)
        return [self._learn_once() for _ in range(self.updates_due(before, steps))]

    def updates_due(self, before: int, steps: int) -> int:
        """Get ready for the updates that these steps have earned, and count them."""
        config = self.config
        self._schedule(before)
        # From the last rollout, not the last round: a round can bring this policy none.
        since, self.updated_until = self.updated_until, steps
        earned = [
            max(n - config.learning_starts, 0) * config.updates_per_step for n in (since, steps)
        ]
        return int(earned[1]) - int(earned[0])

    def _sync_if_due(self) -> None:
        every = max(round(self.config.target_update_every * self.config.updates_per_step), 1)
        if self.alg._updates % every == 0:
            self.alg.sync_target()

    def _store(self, rollout: Rollout) -> None:
        self.memory.extend(*rollout.n_step(getattr(self.config, "n_step", 1), self.config.gamma))

    def _learn_once(self) -> Stats:
        raise NotImplementedError


class DQNLearner(_Replay):
    def new_memory(self) -> Any:
        config = self.config
        return self.transitions(
            config.memory_size, config.seed, getattr(config, "prioritized", True)
        )

    def update(self, batch: Batch) -> Stats:
        self._sync_if_due()
        discount = self.config.gamma**batch.steps
        return finite(loss=self.alg.learn(*batch[:5], batch.weights, discount))

    def _rule(self, lr: float) -> Any:
        rule = DDQN if self.config.double else DQN
        return rule(self.net, self.config.gamma, lr, max_grad_norm=self.config.max_grad_norm)

    def _learn_once(self) -> Stats:
        if not isinstance(self.memory, PrioritizedMemory):
            return self.update(self.memory.sample(self.config.batch_size))
        batch = self.memory.sample(self.config.batch_size, self.config.priority_beta)
        stats = self.update(batch)
        self.memory.update_priorities(batch.indices, self.alg.td_errors)
        return stats


class ApexLearner(DQNLearner):
    def new_memory(self) -> None:
        """The shards have it."""


class RainbowLearner(DQNLearner):
    def _rule(self, lr: float) -> Any:
        c = self.config
        return Rainbow(
            self.net, c.gamma, lr, v_min=c.v_min, v_max=c.v_max, max_grad_norm=c.max_grad_norm
        )


class DDPGLearner(_Replay):
    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        for name in ("mean", "var"):  # only the target's weights should lag
            getattr(self.alg.target_model, name).copy_(getattr(self.net, name))
        return super().learn(rollout, before, steps)

    def _rule(self, lr: float) -> Any:
        return DDPG(self.net, self.config.gamma, self.config.tau, lr, lr)

    def _learn_once(self) -> Stats:
        critic, actor = self.alg.learn(*self.memory.sample_batch(self.config.batch_size))
        return finite(critic_loss=critic, actor_loss=actor)


class TD3Learner(DDPGLearner):
    def _rule(self, lr: float) -> Any:
        c = self.config
        return TD3(
            self.net, c.gamma, c.tau, lr, lr, c.target_noise, c.target_noise_clip, c.policy_delay
        )


class SACLearner(DDPGLearner):
    def _rule(self, lr: float) -> Any:
        c = self.config
        return SAC(self.net, c.gamma, c.tau, c.alpha, lr, lr, learn_alpha=c.learn_alpha)

    def _learn_once(self) -> Stats:
        return super()._learn_once() | {"alpha": self.alg.alpha}


class QMIXLearner(_Replay):
    def new_memory(self) -> Any:
        return EpisodeMemory(self.config.memory_size, seed=self.config.seed)

    def _rule(self, lr: float) -> Any:
        model, c = self.net.model, self.config
        return QMIX(model.agent_model, model.qmixer_model, c.double, c.gamma, lr, c.max_grad_norm)

    def _store(self, rollout: Rollout) -> None:
        for rows in np.split(np.arange(len(rollout.last)), np.flatnonzero(rollout.last)[:-1] + 1):
            packed = torch.tensor(np.concatenate([rollout.obs[rows], rollout.next_obs[rows[-1:]]]))
            seen = self.net.layout.unpack(packed, packed)
            outcomes = rollout.action[rows], rollout.reward[rows], rollout.terminal[rows]
            self.memory.append(seen["state"], *outcomes, seen["obs"], seen["action_mask"] != 0)

    def _learn_once(self) -> Stats:
        self._sync_if_due()
        loss, error = self.alg.learn(*self.memory.sample_batch(self.config.batch_size))
        return finite(loss=loss, td_error=error)
