"""The built-in algorithms, one to a file. Subclass one to change it: see `xrl.train.parts`."""

from xrl.train.recipes.a2c import A2C
from xrl.train.recipes.a3c import A3C
from xrl.train.recipes.apex import Apex
from xrl.train.recipes.appo import APPO
from xrl.train.recipes.ars import ARS
from xrl.train.recipes.bc import BC
from xrl.train.recipes.cql import CQL
from xrl.train.recipes.ddpg import DDPG
from xrl.train.recipes.dqfd import DQfD
from xrl.train.recipes.dqn import DQN
from xrl.train.recipes.es import ES
from xrl.train.recipes.hiro import HIRO
from xrl.train.recipes.impala import IMPALA
from xrl.train.recipes.iql import IQL
from xrl.train.recipes.linear_bandits import LinTS, LinUCB
from xrl.train.recipes.maddpg import MADDPG
from xrl.train.recipes.mappo import MAPPO
from xrl.train.recipes.marwil import MARWIL
from xrl.train.recipes.pcl import PCL
from xrl.train.recipes.pg import PG
from xrl.train.recipes.ppo import PPO
from xrl.train.recipes.qmix import QMIX
from xrl.train.recipes.rainbow import Rainbow
from xrl.train.recipes.sac import SAC
from xrl.train.recipes.td3 import TD3

__all__ = [
    "A2C",
    "A3C",
    "APPO",
    "ARS",
    "BC",
    "CQL",
    "DDPG",
    "DQN",
    "ES",
    "HIRO",
    "IMPALA",
    "IQL",
    "MADDPG",
    "MAPPO",
    "MARWIL",
    "PCL",
    "PG",
    "PPO",
    "QMIX",
    "SAC",
    "TD3",
    "Apex",
    "DQfD",
    "LinTS",
    "LinUCB",
    "Rainbow",
]
