"""Training in one line, on xrl's actors. Only the names listed here are public."""

# `recipes` are the algorithms, made from `parts`. `learning` runs their updates, `sampling` plays
# the envs, `flows` spread both over actors, and `run` evaluates, checkpoints and keeps the metrics.

import xrl.core  # noqa: F401  (first, for its error when torch is missing)
from xrl.train import parts, recipes
from xrl.train.config.fields import ModelConfig
from xrl.train.policy import Policy, load_policy
from xrl.train.sweep import sweep
from xrl.train.train_agent import train_agent
from xrl.train.trainer import Trainer

A2CConfig = recipes.A2C.Config
A3CConfig = recipes.A3C.Config
APPOConfig = recipes.APPO.Config
ARSConfig = recipes.ARS.Config
ApexConfig = recipes.Apex.Config
BCConfig = recipes.BC.Config
CQLConfig = recipes.CQL.Config
DDPGConfig = recipes.DDPG.Config
DQNConfig = recipes.DQN.Config
DQfDConfig = recipes.DQfD.Config
ESConfig = recipes.ES.Config
HIROConfig = recipes.HIRO.Config
IMPALAConfig = recipes.IMPALA.Config
IQLConfig = recipes.IQL.Config
LinTSConfig = recipes.LinTS.Config
LinUCBConfig = recipes.LinUCB.Config
MADDPGConfig = recipes.MADDPG.Config
MAPPOConfig = recipes.MAPPO.Config
MARWILConfig = recipes.MARWIL.Config
PCLConfig = recipes.PCL.Config
PGConfig = recipes.PG.Config
PPOConfig = recipes.PPO.Config
QMIXConfig = recipes.QMIX.Config
RainbowConfig = recipes.Rainbow.Config
SACConfig = recipes.SAC.Config
TD3Config = recipes.TD3.Config

__all__ = [
    "A2CConfig",
    "A3CConfig",
    "APPOConfig",
    "ARSConfig",
    "ApexConfig",
    "BCConfig",
    "CQLConfig",
    "DDPGConfig",
    "DQNConfig",
    "DQfDConfig",
    "ESConfig",
    "HIROConfig",
    "IMPALAConfig",
    "IQLConfig",
    "LinTSConfig",
    "LinUCBConfig",
    "MADDPGConfig",
    "MAPPOConfig",
    "MARWILConfig",
    "ModelConfig",
    "PCLConfig",
    "PGConfig",
    "PPOConfig",
    "Policy",
    "QMIXConfig",
    "RainbowConfig",
    "SACConfig",
    "TD3Config",
    "Trainer",
    "load_policy",
    "parts",
    "recipes",
    "sweep",
    "train_agent",
]
