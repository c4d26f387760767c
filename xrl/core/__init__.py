"""Model, Algorithm and Agent: the network, the learning rule, and the link to an environment."""

from xrl.utils._extras import install_command

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "xrl.Model, xrl.Algorithm, xrl.Agent and xrl.algorithms need PyTorch. "
        f"Run: {install_command('torch')}",
        name="torch",
    ) from None

from xrl.core.agent import Agent
from xrl.core.algorithm import Algorithm
from xrl.core.model import Model

__all__ = ["Agent", "Algorithm", "Model"]
