"""What a recipe is made from. The built-in ones use only these and `xrl.algorithms.losses`."""

from xrl.train.config.fields import (
    Amount,
    Count,
    Envs,
    Fraction,
    ModelConfig,
    Positive,
    Schedule,
    Whole,
    Workers,
    value_at,
)
from xrl.train.learning.batch import Batch, Stats
from xrl.train.learning.off_policy import OffPolicy
from xrl.train.learning.offline import Offline, WithDataset
from xrl.train.learning.on_policy import OnPolicy
from xrl.train.learning.optimizers import SGD, Adam, RMSprop
from xrl.train.learning.paths import PathReplay
from xrl.train.learning.recipe import Recipe
from xrl.train.nets.base import Choice, Exploration, Net
from xrl.train.nets.continuous import DeterministicNet, SquashedNet
from xrl.train.nets.greedy import CategoricalQNet, QNet, TeamNet
from xrl.train.nets.models import (
    ActorAndCritics,
    ActorCritic,
    Encoder,
    QNetwork,
    hidden_layers,
    mlp,
)
from xrl.train.nets.stochastic import ActorCriticNet, PolicyNet
from xrl.train.nets.targets import make_target, update_target
from xrl.train.nets.team_nets import TeamDeterministicNet, TeamPolicyNet
from xrl.train.rollout import Rollout
from xrl.utils._arrays import Array

__all__ = [
    "SGD",
    "ActorAndCritics",
    "ActorCritic",
    "ActorCriticNet",
    "Adam",
    "Amount",
    "Array",
    "Batch",
    "CategoricalQNet",
    "Choice",
    "Count",
    "DeterministicNet",
    "Encoder",
    "Envs",
    "Exploration",
    "Fraction",
    "ModelConfig",
    "Net",
    "OffPolicy",
    "Offline",
    "OnPolicy",
    "PathReplay",
    "PolicyNet",
    "Positive",
    "QNet",
    "QNetwork",
    "RMSprop",
    "Recipe",
    "Rollout",
    "Schedule",
    "SquashedNet",
    "Stats",
    "TeamDeterministicNet",
    "TeamNet",
    "TeamPolicyNet",
    "Whole",
    "WithDataset",
    "Workers",
    "hidden_layers",
    "make_target",
    "mlp",
    "update_target",
    "value_at",
]
