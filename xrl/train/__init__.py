"""Training in one line, on xrl's actors. Only the names listed here are public."""

# `learners` feed the learning rules of `xrl.algorithms`, `flows` distribute the work, and `run`
# evaluates, checkpoints and keeps the metrics. `catalog` says which of each an algorithm uses.

import xrl.core  # noqa: F401  (first, for its error when torch is missing)
from xrl.train.config.fields import (
    A2CConfig,
    A3CConfig,
    ApexConfig,
    APPOConfig,
    ARSConfig,
    DDPGConfig,
    DQNConfig,
    ESConfig,
    IMPALAConfig,
    ModelConfig,
    PGConfig,
    PPOConfig,
    QMIXConfig,
    RainbowConfig,
    SACConfig,
    TD3Config,
)
from xrl.train.policy import Policy, load_policy
from xrl.train.sweep import sweep
from xrl.train.train_agent import train_agent
from xrl.train.trainer import Trainer

__all__ = [
    "A2CConfig",
    "A3CConfig",
    "APPOConfig",
    "ARSConfig",
    "ApexConfig",
    "DDPGConfig",
    "DQNConfig",
    "ESConfig",
    "IMPALAConfig",
    "ModelConfig",
    "PGConfig",
    "PPOConfig",
    "Policy",
    "QMIXConfig",
    "RainbowConfig",
    "SACConfig",
    "TD3Config",
    "Trainer",
    "load_policy",
    "sweep",
    "train_agent",
]
