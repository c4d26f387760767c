"""Each algorithm: its settings, its net, how it learns, and how that is distributed."""

from typing import Any

from xrl.train.config import fields as c
from xrl.train.config.checks import nearest
from xrl.train.flows.asynchronous import Asynchronous
from xrl.train.flows.evolution import Search
from xrl.train.flows.gradients import ParameterServer
from xrl.train.flows.shards import Sharded
from xrl.train.flows.synchronous import Synchronous
from xrl.train.learners import on_policy, replay, search
from xrl.train.nets.continuous import DDPGNet, SACNet, TD3Net
from xrl.train.nets.greedy import QNet, RainbowNet, TeamNet
from xrl.train.nets.stochastic import ActorCriticNet, PolicyNet
from xrl.train.spec import Recipe

_RECIPES = [
    Recipe("pg", c.PGConfig, PolicyNet, on_policy.PGLearner, Synchronous, whole_episodes=True),
    Recipe("a2c", c.A2CConfig, ActorCriticNet, on_policy.A2CLearner, Synchronous),
    Recipe("ppo", c.PPOConfig, ActorCriticNet, on_policy.PPOLearner, Synchronous),
    Recipe("dqn", c.DQNConfig, QNet, replay.DQNLearner, Synchronous),
    Recipe("rainbow", c.RainbowConfig, RainbowNet, replay.RainbowLearner, Synchronous),
    Recipe("ddpg", c.DDPGConfig, DDPGNet, replay.DDPGLearner, Synchronous),
    Recipe("td3", c.TD3Config, TD3Net, replay.TD3Learner, Synchronous),
    Recipe("sac", c.SACConfig, SACNet, replay.SACLearner, Synchronous),
    Recipe("qmix", c.QMIXConfig, TeamNet, replay.QMIXLearner, Synchronous, True, True),
    Recipe("impala", c.IMPALAConfig, ActorCriticNet, on_policy.IMPALALearner, Asynchronous),
    Recipe("appo", c.APPOConfig, ActorCriticNet, on_policy.APPOLearner, Asynchronous),
    Recipe("a3c", c.A3CConfig, ActorCriticNet, on_policy.A2CLearner, ParameterServer),
    Recipe("apex", c.ApexConfig, QNet, replay.ApexLearner, Sharded, one_learner=True),
    Recipe("es", c.ESConfig, PolicyNet, search.ESLearner, Search, True, True),
    Recipe("ars", c.ARSConfig, PolicyNet, search.ARSLearner, Search, True, True),
]
RECIPES = {recipe.name: recipe for recipe in _RECIPES}


def find(algo: Any) -> Recipe:
    name = str(algo).strip().lower().replace("-", "")
    if name not in RECIPES:
        raise ValueError(nearest("algorithm", algo, RECIPES))
    return RECIPES[name]
