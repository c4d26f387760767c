"""Each algorithm's settings. Steps are env steps, summed over all envs."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Workers = Annotated[int, Meta(ge=0, le=10_000)]
Envs = Annotated[int, Meta(ge=1, le=1_000_000)]
#: A number, or (step, value) points that are joined by straight lines.
Schedule = Amount | Annotated[tuple[tuple[Whole, Amount], ...], Meta(min_length=1)]


def at(schedule: Schedule, steps: int) -> float:
    if isinstance(schedule, tuple):
        places, values = zip(*schedule, strict=True)
        return float(np.interp(steps, places, values))
    return schedule


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The built-in network. Images first pass through a CNN."""

    hidden: tuple[Count, ...] = (64, 64)  # the widths of the layers
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = "tanh"
    lstm: Whole | bool = 0  # the width of an LSTM after those layers; True is 64


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What holds for a whole run, whatever its policies."""

    seed: Whole = 0
    device: str = "cpu"  # the learner's; samplers in actors use the CPU
    threads: Count | None = None  # torch's, in the learner; by default 1 unless there are images
    num_workers: Workers = 0  # sampler actors; 0 is in-process
    num_envs: Envs = 8  # in all
    worker_options: dict[str, Any] = field(default_factory=dict)  # for `xrl.options`
    env_config: dict[str, Any] = field(default_factory=dict)  # the env's keyword arguments
    atari: bool = True  # give ALE games the usual preprocessing, and clip their rewards
    max_episode_len: Count | None = None
    rollout_length: Count = 32  # steps of each env between updates
    max_restarts: Whole = 10  # of each actor
    step_timeout: Positive | None = None  # seconds, after which a sampler is taken for hung
    steps_per_iteration: Count = 1000  # at least this many go into one result
    eval_every: Count | None = 10_000
    eval_episodes: Count = 10
    checkpoint_every_s: Amount | None = 300.0
    keep_checkpoints: Count = 3  # besides the best


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """What every algorithm has. Each policy can have its own values of these and the rest."""

    model_config: ModelConfig = ModelConfig()
    batch_size: Count | None = None  # samples in a gradient step; None is a whole rollout
    gamma: Fraction = 0.99
    lr: Schedule = 1e-3
    normalize_obs: bool = False  # by a running mean and deviation
    reward_scale: Positive = 1.0  # for learning; results show the env's own rewards


@dataclass(frozen=True, kw_only=True)
class PGConfig(Config):
    """REINFORCE, on whole episodes."""

    rollout_length: Count = 128
    lr: Schedule = 5e-3
    sequence_length: Count = 16  # steps that an LSTM's gradient goes back through


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(Config):
    entropy_coeff: Schedule = 0.0  # a positive one encourages exploration
    vf_coeff: Amount = 0.5
    max_grad_norm: Positive | None = 0.5
    sequence_length: Count = 16  # steps that an LSTM's gradient, or V-trace, goes back through


@dataclass(frozen=True, kw_only=True)
class A2CConfig(ActorCriticConfig):
    """Advantage actor-critic."""

    rollout_length: Count = 16
    gae_lambda: Fraction = 1.0


@dataclass(frozen=True, kw_only=True)
class A3CConfig(A2CConfig):
    """A2C whose samplers send gradients, each when it is ready."""

    num_workers: Workers = 2
    num_envs: Envs = 16
    max_lag: Whole | None = None  # older gradients are dropped; by default 4 for each worker


@dataclass(frozen=True, kw_only=True)
class PPOConfig(ActorCriticConfig):
    """Proximal policy optimization."""

    rollout_length: Count = 128
    batch_size: Count | None = 128
    epochs: Count = 10
    gae_lambda: Fraction = 0.95
    clip: Positive = 0.2


@dataclass(frozen=True, kw_only=True)
class IMPALAConfig(ActorCriticConfig):
    """Asynchronous samplers, corrected by V-trace."""

    num_workers: Workers = 2
    num_envs: Envs = 16
    rollout_length: Count = 16
    entropy_coeff: Schedule = 0.01
    max_lag: Whole | None = None  # older rollouts are dropped; by default 4 for each worker


@dataclass(frozen=True, kw_only=True)
class APPOConfig(IMPALAConfig):
    """IMPALA with PPO's clipped loss, so that a rollout can be used more than once."""

    rollout_length: Count = 32
    epochs: Count = 2
    clip: Positive = 0.2


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    num_envs: Envs = 4
    model_config: ModelConfig = ModelConfig(hidden=(128, 128), activation="relu")
    batch_size: Count = 128
    memory_size: Count = 100_000  # transitions
    learning_starts: Whole = 1000
    updates_per_step: Positive = 0.25  # gradient steps for each env step


@dataclass(frozen=True, kw_only=True)
class QConfig(ReplayConfig):
    epsilon: Schedule = ((0, 1.0), (10_000, 0.05))
    target_update_every: Count = 250
    max_grad_norm: Positive | None = 10.0


@dataclass(frozen=True, kw_only=True)
class PrioritizedConfig(QConfig):
    normalize_obs: bool = True
    updates_per_step: Positive = 0.125
    target_update_every: Count = 128
    n_step: Count = 5  # a return also ends with its rollout
    priority_alpha: Fraction = 0.6
    priority_beta: Fraction = 0.5


@dataclass(frozen=True, kw_only=True)
class DQNConfig(PrioritizedConfig):
    """Deep Q-learning."""

    lr: Schedule = 2.5e-3
    normalize_obs: bool = False  # with it, exploration often never finds Acrobot's goal
    n_step: Count = 10
    double: bool = True
    dueling: bool = True
    prioritized: bool = False


@dataclass(frozen=True, kw_only=True)
class RainbowConfig(PrioritizedConfig):
    """Double, dueling, prioritized, n-step, noisy and distributional Q-learning."""

    batch_size: Count = 64
    epsilon: Schedule = ((0, 1.0), (5000, 0.0))
    atoms: Annotated[int, Meta(ge=2)] = 51
    v_min: float = -100.0  # the range of discounted returns
    v_max: float = 100.0


@dataclass(frozen=True, kw_only=True)
class ApexConfig(PrioritizedConfig):
    """DQN with its memory in actors. Sampler i of n explores at epsilon**(1+7i/(n-1))."""

    num_workers: Workers = 2
    num_envs: Envs = 8
    num_shards: Count = 2  # they share `memory_size`
    epsilon: Schedule = 0.4
    updates_per_step: Positive = 0.0625
    double: bool = True
    dueling: bool = True


@dataclass(frozen=True, kw_only=True)
class QMIXConfig(QConfig):
    """Q-learning for a team. `batch_size` and `memory_size` count episodes."""

    model_config: ModelConfig = ModelConfig(hidden=(64,), activation="relu")
    batch_size: Count = 32
    memory_size: Count = 5000
    learning_starts: Whole = 200
    updates_per_step: Positive = 0.05
    mixer_width: Count = 32
    double: bool = True


@dataclass(frozen=True, kw_only=True)
class ContinuousConfig(ReplayConfig):
    """Actions are uniformly random until `learning_starts`."""

    num_envs: Envs = 1
    gamma: Fraction = 0.98
    updates_per_step: Positive = 1.0
    tau: Fraction = 0.01  # how far the target networks move in each update


@dataclass(frozen=True, kw_only=True)
class DDPGConfig(ContinuousConfig):
    """Deep deterministic policy gradient. Noise is on the scale of actions in [-1, 1]."""

    action_noise: Amount = 0.1


@dataclass(frozen=True, kw_only=True)
class TD3Config(DDPGConfig):
    """Twin delayed DDPG."""

    target_noise: Amount = 0.2
    target_noise_clip: Amount = 0.5
    policy_delay: Count = 2


@dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousConfig):
    """Soft actor-critic."""

    alpha: Positive = 0.2
    learn_alpha: bool = True


@dataclass(frozen=True, kw_only=True)
class ESConfig(Config):
    """Evolution strategies. `batch_size` counts directions, each tried both ways for an episode."""

    model_config: ModelConfig = ModelConfig(hidden=(16,))
    batch_size: Count = 16
    lr: Schedule = 0.05
    normalize_obs: bool = True
    sigma: Positive = 0.1  # the size of a perturbation
    noise_size: Count = 1_000_000  # places in the shared table at which a direction can start


@dataclass(frozen=True, kw_only=True)
class ARSConfig(ESConfig):
    """Augmented random search, by default over a linear policy."""

    model_config: ModelConfig = ModelConfig(hidden=())
    top_fraction: Annotated[float, Meta(gt=0, le=1)] = 0.5  # of the directions are used
