"""A trained policy, by itself."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xrl.core import files
from xrl.env.spaces import get_at, leaves
from xrl.train import catalog
from xrl.train.config import names
from xrl.train.config.checks import as_dict, is_plain, make_config, nearest
from xrl.train.envs import atari
from xrl.train.export import export_net
from xrl.train.learning.recipe import Recipe, set_progress
from xrl.train.nets.base import Net
from xrl.train.nets.spaces import MASK, describe, rebuild
from xrl.train.nets.team import Team
from xrl.train.policy_options import about_policy
from xrl.train.run import checkpoints, migrations
from xrl.utils._arrays import Array

FILE = "policies.pt"


class Policy:
    """Gives the env's actions for its observations, with the run's normalisation and masks."""

    def __init__(self, net: Net, team: Team | None) -> None:
        self._net, self._team = net, team

    @property
    def model(self) -> Any:
        """The network."""
        return self._net.model

    def act(self, obs: Any, state: Any = None, explore: bool = False) -> tuple[Any, Any]:
        """(action, state). Pass the state back in, and None at the start of each episode.

        For a team, `obs` and the action are dicts by agent. An Atari policy also takes the game's
        raw screen, and then keeps the earlier frames in the state.
        """
        net = self._net
        if net.layout.space.shape == atari.STACK and atari.is_screen(obs):
            stack, state = state or (None, None)
            action, state = self.act(stack := atari.stacked(obs, stack), state, explore)
            return action, (stack, state)
        row = net.layout.pack(self._team.join(obs) if self._team else obs)
        states = None if state is None else np.asarray(state)[None]
        actions, states = self._act(row[None], states, explore)
        (action,) = net._actions.each(actions)
        action = self._team.split(action, obs) if self._team else action
        return action, None if states is None else states[0]

    def act_batch(self, obs: Any, state: Any = None, explore: bool = False) -> tuple[Any, Any]:
        """As `act`, for a batch of observations as a vector env gives them.

        To start one row's episode afresh, set its row of the state to 0.
        """
        net, space = self._net, self._net.layout.model_space
        if self._team:
            raise ValueError("A team's policy takes one observation at a time. Use act.")
        path, leaf = next(leaves(space))
        inner = obs["observation"] if space is not net.layout.space and _has_mask(obs) else obs
        shape = np.shape(get_at(inner, path))
        if not shape or shape[1:] != leaf.shape:
            raise ValueError(f"A batch of {leaf} cannot have the shape {shape}. For one, use act.")
        actions, state = self._act(net.layout.pack_batch(obs, shape[0]), state, explore)
        return net._actions.batch(actions), state

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a `.onnx` or `.pt2` file that gives `act_batch`'s actions without xrl."""
        if self._team:
            raise ValueError("A team's policy cannot be exported. Its networks are in its model.")
        export_net(self._net, Path(path).expanduser())

    def get_weights(self) -> dict[str, Any]:
        """The model's weights and the normalisation, as numpy arrays by name."""
        return self._net.get_weights()

    def set_weights(self, weights: dict[str, Any]) -> None:
        """Take what `get_weights` gave. For a trainer's policy, training goes on from these."""
        self._net.set_weights(weights)

    def _act(self, rows: Array, state: Any, explore: bool) -> tuple[Array, Array | None]:
        net = self._net
        shape = len(rows), net.state_size
        memory = np.zeros(shape) if state is None else np.asarray(state)
        if memory.shape != shape:
            raise ValueError("state must be what this policy's last act() gave, or None.")
        with net.acting(explore):
            actions, _, states = net._act(rows, memory.astype(np.float32), explore)
        return actions, states if net.state_size else None


def _has_mask(obs: Any) -> bool:
    return isinstance(obs, dict) and MASK in obs


def choose(name: str | None, trained: list[str], known: Any) -> str:
    if name is None and len(trained) > 1:
        raise ValueError(f"There are several policies, so name one of {trained}.")
    if name is not None and name not in known:
        raise ValueError(nearest("policy", name, known))
    return trained[0] if name is None else name


def write(folder: Path, recipes: dict[str, Recipe], trained: list[str], team: Team | None) -> None:
    members = team and {agent: [*map(describe, each)] for agent, each in team.members.items()}
    policies = {
        name: {
            "spaces": [describe(recipe.net.layout.space), describe(recipe.net._actions.space)],
            "config": {
                **{key: value for key, value in as_dict(recipe.config).items() if is_plain(value)},
                "env_config": {},
                "worker_options": {},
                "wrappers": (),
            },
            "weights": recipe.net.state_dict(),
        }
        for name, recipe in recipes.items()
    }
    saved_team = team and {"members": members, "state_size": team.state_size}
    files.write(folder / FILE, {"policies": policies, "trained": trained, "team": saved_team})


def load_policy(
    path: str | os.PathLike[str], name: str | None = None, *, model: Any = None, algo: Any = None
) -> Policy:
    """A policy from a checkpoint, or from a run folder's latest. It needs no env or cluster.

    `model` and `algo` are your own, if the run had one that is not an importable class.
    """
    return checkpoints.load(path, lambda found: policy_from(*read(found), name, model, algo))


def policy_from(
    checkpoint: checkpoints.Checkpoint,
    saved: dict[str, Any],
    name: str | None,
    model: Any,
    algo: Any,
) -> Policy:
    """As `load_policy`. `saved` is what the checkpoint's `FILE` holds."""
    name = choose(name, saved["trained"], saved["policies"])
    about, policy = about_policy(checkpoint.trainer_about(), name), saved["policies"][name]
    kind = catalog.find(algo) if algo else catalog.recall(about, checkpoint.path)
    if isinstance(model, str):
        model = names.resolve(model)
    elif model is None and about["model"]:
        model = names.recall(about["model"], (torch.nn.Module,), "model", checkpoint.path)
    with torch.random.fork_rng([]):
        config = make_config(kind.Config, migrations.settings(policy["config"]))
        obs, actions = map(rebuild, policy["spaces"])
        recipe = kind(config, obs, actions, model, "cpu")
    net = recipe.net
    net.set_weights(policy["weights"])
    set_progress(recipe, checkpoint.counters["steps"])
    if not ((team := saved["team"]) and net._team):
        return Policy(net, None)
    members: Any = {agent: (*map(rebuild, each),) for agent, each in team["members"].items()}
    return Policy(net, net._team(members, team["state_size"]))


def read(checkpoint: checkpoints.Checkpoint) -> tuple[checkpoints.Checkpoint, dict[str, Any]]:
    """The checkpoint, and what its `FILE` holds."""
    checkpoint.trainer_about()  # one from train_agent has no such file
    return checkpoint, checkpoint.read(FILE)
