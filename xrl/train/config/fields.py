"""The settings that all algorithms have, and the types of any setting.

Steps are env steps, summed over all envs.
"""

import copyreg
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import numpy as np
from msgspec import Meta

# A recipe in a script or a notebook reaches its samplers by value, with its settings' types.
copyreg.pickle(Meta, lambda meta: (partial(Meta, **dict(meta.__rich_repr__())), ()))

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Workers = Annotated[int, Meta(ge=0, le=10_000)]
Envs = Annotated[int, Meta(ge=1, le=1_000_000)]
Threads = Annotated[int, Meta(ge=1, le=1024)]
Episodes = Annotated[int, Meta(ge=1, le=1_000_000)]
Preset = Literal["auto", "classic", "box2d", "mujoco", "atari", "plain"]
#: A number, or (step, value) points that are joined by straight lines.
#: `Annotated[Schedule, Fraction]` is a schedule whose values are each a `Fraction`.
Schedule = Amount | Annotated[tuple[tuple[Whole, Amount], ...], Meta(min_length=1)]
#: A folder, a file, a Minari id or a dict of arrays; or several of those, to be used as one.
Dataset = str | dict[str, Any] | tuple[str | dict[str, Any], ...] | None
SCORE = "evaluation/episode_reward_mean"
T = TypeVar("T")


def schedule_bounds(hint: Any) -> Any:
    """The type of a schedule's values, or None if a setting of this type is not a schedule."""
    if get_origin(hint) is Annotated and get_args(hint)[0] == Schedule:
        return next((each for each in get_args(hint) if get_origin(each) is Annotated), Amount)
    return Amount if hint == Schedule else None


def value_at(schedule: Schedule, steps: int) -> float:
    """The value of a schedule after this many env steps."""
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
    images: Literal["auto", "channels_first", "channels_last"] = "auto"
    #: Of how observations and actions are encoded. The first release's runs keep version 1.
    version: Literal[1, 2] = 2


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What holds for a whole run, whatever its policies."""

    preset: Preset = "auto"  # settings for a family of envs; "auto" picks the env's own
    seed: Whole = 0
    device: str = "cpu"  # the learner's; samplers in actors use the CPU
    threads: Threads | None = None  # torch's, in the learner; by default 1 unless there are images
    compile: bool | Literal["auto"] = "auto"  # the update; "auto" waits until a run proves long
    num_workers: Workers = 0  # sampler actors; 0 is in-process
    num_envs: Envs = 8  # in all
    env_actors: Workers = 0  # that step each sampler's envs, by `make_vec`; 0 is the sampler itself
    worker_options: dict[str, Any] = field(default_factory=dict)  # for `xrl.options`
    env_config: dict[str, Any] = field(default_factory=dict)  # the env's keyword arguments
    wrappers: tuple[Any, ...] = ()  # functions from an env to an env, or their `module:name`
    atari: bool = True  # give ALE games the usual preprocessing, and clip their rewards
    episodic_life: bool = True  # in ALE games, learn as if a lost life ended the episode
    fire_on_reset: bool = True  # in ALE games, press FIRE at the start of each life
    info_mask: bool = True  # obey a Gymnasium env's info["action_mask"]
    info_keys: tuple[str, ...] = ()  # report the means of these, from episodes' last infos
    max_episode_len: Count | None = None
    rollout_length: Count = 32  # steps of each env between updates
    max_restarts: Whole = 10  # of each actor
    step_timeout: Positive | None = None  # seconds, after which a sampler is taken for hung
    steps_per_iteration: Count = 1000  # at least this many go into one result
    eval_every: Count | None = 10_000
    eval_episodes: Episodes = 10
    eval_against: str | None = None  # in games: "random", a policy's name or a checkpoint
    best_by: str = SCORE  # the result whose highest value marks the best checkpoint
    checkpoint_every_s: Amount | None = 300.0
    keep_checkpoints: Count = 3  # besides the best
    checkpoint_memory: bool = True  # whether checkpoints hold the replay memory

    def __new__(cls: type[T], *args: Any, **named: Any) -> T:
        """Remember which settings were named, since a preset changes only the others."""
        config = object.__new__(cls)
        vars(config)["_named"] = frozenset(named)
        return config


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """What every algorithm has. Each policy can have its own values of these and the rest."""

    model_config: ModelConfig = ModelConfig()
    batch_size: Count | None = None  # samples in a gradient step; None is a whole rollout
    gamma: Fraction = 0.99
    lr: Schedule = 1e-3
    normalize_obs: bool = False  # by a running mean and deviation
    normalize_reward: bool = False  # by the running deviation of discounted returns
    reward_scale: Positive = 1.0  # for learning; results show the env's own rewards
