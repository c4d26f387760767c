"""The base of every algorithm that the trainer runs, built in or a user's own."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_type_hints

import torch
from torch import Tensor, nn

from xrl.algorithms._updates import optimizer_step
from xrl.train.config import fields
from xrl.train.learning.batch import Batch, Stats
from xrl.train.learning.optimizers import Adam, Optimizer
from xrl.train.nets import base
from xrl.train.nets.layout import ObsLayout
from xrl.train.nets.spaces import Space
from xrl.train.rollout import Rollout
from xrl.utils import EpisodeMemory, ReplayMemory

FlowName = Literal[
    "synchronous", "asynchronous", "gradients", "shards", "evolution", "offline", "pretraining"
]
ModelMaker = Callable[[Space, Space], nn.Module]
Memory = ReplayMemory | EpisodeMemory


class UpdateCounter:
    def __init__(self) -> None:
        self.updates = 0  # that are done
        self.periods: set[int] = set()  # that `Recipe.every` has been asked about

    def is_due(self, period: int) -> bool:
        return (self.updates + 1) % period == 0


class Recipe:
    """One algorithm: its settings, networks, optimizers and losses. Subclass a built-in one.

    The trainer makes an instance for each policy, in its own process and in each sampler. Where
    the policy learns, it calls `setup` once. For each rollout it then calls `batches`, and for each
    batch `update` and `after_update`. Every attribute that is a module, an optimizer or a tensor
    is saved in checkpoints, under its name.
    """

    @dataclass(frozen=True, kw_only=True)
    class Config(fields.Config):
        """The settings. A recipe with more of them has a subclass of this, under the same name."""

    #: How the model's outputs become actions.
    Net: ClassVar[type[base.Net]]
    #: How the work is shared between the samplers and the learner.
    flow: ClassVar[FlowName] = "synchronous"
    #: Settings for "classic", "box2d", "mujoco" and "atari" envs. A subclass inherits them, except
    #: for those to which its own `Config` gives a default.
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "atari": {"eval_every": 250_000, "checkpoint_every_s": 1200}
    }
    #: Whether rollouts hold only episodes that have ended.
    whole_episodes: ClassVar[bool] = False

    #: The gradient's limit in the default `update`.
    max_grad_norm: float | None = None
    #: The replay memory, from `make_memory`.
    memory: Memory | None = None

    def __init__(
        self,
        config: fields.Config,
        observation_space: Space,
        action_space: Space,
        model: ModelMaker | None,
        device: str,
    ) -> None:
        #: This policy's settings.
        self.config = config
        #: The spaces of the model's inputs and of its actions.
        self.observation_space = ObsLayout(observation_space).model_space
        self.action_space: Space = self.Net._model_actions(action_space)
        self.device = torch.device(device)
        #: The network: the user's `model=`, or else what `make_model` gave.
        self.model: Any = (
            model(self.observation_space, self.action_space) if model else self.make_model()
        )
        #: The model, for batches: it unpacks and normalises observations, and applies masks.
        self.net = self.Net(self.model, observation_space, action_space, config.normalize_obs)
        self.net._actions.rounds &= config.model_config.version > 1
        if config.normalize_reward:
            self.net.register_buffer("returns", torch.tensor([0, 0, 1], dtype=torch.float64))
        self.net.to(device)
        hints = get_type_hints(type(config), include_extras=True)
        #: The present value of each setting that is a `Schedule`, as a tensor.
        self.scheduled = {
            name: torch.tensor(fields.value_at(getattr(config, name), 0), device=device).float()
            for name, hint in hints.items()
            if fields.schedule_bounds(hint)
        }
        self._counter = UpdateCounter()

    def make_model(self) -> nn.Module:
        """The network, for `self.observation_space` and `self.action_space`."""
        raise missing(self, "make_model(self), which gives a torch.nn.Module, or pass model=")

    def make_memory(self) -> Memory | None:
        """An empty replay memory, if the algorithm has one."""
        return None

    def exploration(self, steps: int, rank: float) -> base.Exploration:
        """How to explore after this many env steps. `rank` goes from 0 to 1 over the samplers."""
        return base.Exploration()

    def setup(self) -> None:
        """Make the optimizers and target networks. By default, one Adam as `self.optimizer`."""
        self.optimizer: torch.optim.Optimizer = Adam(self.net.parameters(), self.scheduled["lr"])

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        """A batch for each update. `steps` are the run's env steps since the last rollout."""
        raise missing(self, "batches(self, rollout, steps), or subclass OnPolicy or OffPolicy")

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        """A scalar to minimise, and named tensors to log."""
        raise missing(self, "loss(self, batch), which gives (loss, stats), or update(self, batch)")

    def update(self, batch: Batch) -> Stats:
        """Learn from a batch, and give tensors to log. By default, one step on `loss`.

        This is what gets compiled, so it works on tensors alone, and changes them in place.
        """
        loss, stats = self._checked_loss(batch)
        self.minimize(self.optimizer, loss, self.max_grad_norm)
        return stats

    def after_update(self, batch: Batch, stats: Stats) -> None:
        """Work that follows each update, in plain Python. It is never compiled."""

    def stops_early(self, stats: Stats) -> bool:
        """Whether to skip this rollout's other batches, after an update that gave these stats."""
        return False

    def minimize(
        self, optimizer: torch.optim.Optimizer, loss: Tensor, max_grad_norm: float | None = None
    ) -> None:
        """Take one step of an optimizer, xrl's or torch's, down the gradient of `loss`."""
        self._check_scalar(loss)
        if isinstance(optimizer, Optimizer):
            optimizer.apply_gradient(optimizer.gradient(loss), max_grad_norm)
        else:
            optimizer_step(optimizer, loss, max_grad_norm)
            optimizer.zero_grad()

    def every(self, updates: int) -> bool:
        """True in one of each so many updates. A compiled `update` may branch on this."""
        self._counter.periods.add(updates)
        return self._counter.is_due(updates)

    def _checked_loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        result = self.loss(batch)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(
                f"{type(self).__name__}.loss must give (loss, stats), and gave {result!r:.80}. "
                "With nothing to log, write: return loss, {}"
            )
        self._check_scalar(result[0])
        return result

    def _check_scalar(self, loss: object) -> None:
        name = type(self).__name__
        if not isinstance(loss, Tensor) or not loss.requires_grad:
            raise TypeError(
                f"The loss of {name} is {loss!r:.60}, which has no gradient. Give the tensor "
                "itself, without .item(), .detach() or torch.no_grad()."
            )
        if loss.numel() != 1:
            raise ValueError(
                f"The loss of {name} has shape {list(loss.shape)}, and must be a scalar. "
                "Take its .mean()."
            )


def missing(recipe: Recipe | type[Recipe], part: str) -> TypeError:
    kind = recipe if isinstance(recipe, type) else type(recipe)
    return TypeError(f"The recipe {kind.__name__} lacks a part. Define {part}.")


def preset_of(recipe: type[Recipe], name: str) -> dict[str, Any]:
    """The settings that a recipe has for a family of envs, its own and those it inherits."""
    settings: dict[str, Any] = {}
    for attributes in map(vars, reversed(recipe.__mro__)):
        own = inspect.get_annotations(attributes.get("Config", object))
        settings = {key: value for key, value in settings.items() if key.split(".")[0] not in own}
        settings |= attributes.get("presets", {}).get(name, {})
    return settings


def set_progress(recipe: Recipe, steps: int, rank: float = 0.0) -> None:
    """Bring its schedules and its exploration to this point in the run."""
    for name, tensor in recipe.scheduled.items():
        tensor.fill_(fields.value_at(getattr(recipe.config, name), steps))
    recipe.net._explore_by(recipe.exploration(steps, rank))
