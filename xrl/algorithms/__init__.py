"""Learning rules, one to a file. Only the names listed here are public."""

import xrl.core  # noqa: F401  (first, for its error when torch is missing)
from xrl.algorithms import losses
from xrl.algorithms.a2c import A2C
from xrl.algorithms.cql import CQL
from xrl.algorithms.ddpg import DDPG
from xrl.algorithms.ddqn import DDQN
from xrl.algorithms.dqn import DQN
from xrl.algorithms.impala import IMPALA
from xrl.algorithms.iql import IQL
from xrl.algorithms.layers import DuelingHead, NoisyLinear
from xrl.algorithms.maddpg import MADDPG
from xrl.algorithms.mappo import MAPPO
from xrl.algorithms.oac import OAC
from xrl.algorithms.policy_gradient import PolicyGradient
from xrl.algorithms.ppo import PPO
from xrl.algorithms.qmix import QMIX
from xrl.algorithms.rainbow import Rainbow
from xrl.algorithms.sac import SAC
from xrl.algorithms.td3 import TD3

__all__ = [
    "A2C",
    "CQL",
    "DDPG",
    "DDQN",
    "DQN",
    "IMPALA",
    "IQL",
    "MADDPG",
    "MAPPO",
    "OAC",
    "PPO",
    "QMIX",
    "SAC",
    "TD3",
    "DuelingHead",
    "NoisyLinear",
    "PolicyGradient",
    "Rainbow",
    "losses",
]
