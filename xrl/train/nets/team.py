"""The spaces in which a net plays all the agents of a parallel env, as one agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from xrl.train.nets.actions import ActionLayout
from xrl.train.nets.layout import ObsLayout
from xrl.train.nets.spaces import MASK, Space


class Team:
    """Joins the members' observations into one, and splits one action into theirs."""

    spaces: tuple[Space, Space]

    def __init__(self, members: dict[Any, tuple[Space, Any]], state_size: int) -> None:
        self.members, self.state_size = members, state_size
        self._layouts = {agent: ObsLayout(obs) for agent, (obs, _) in members.items()}
        for agent, layout in self._layouts.items():
            if layout.bytes:
                raise ValueError(f"A team takes no images, and {agent!r} sees {layout.space}.")

    def join(self, obs: Any, state: Any = None, rewards: Any = None) -> dict[str, Any]:
        """A member that `obs` lacks has left. Without a state, the observations stand for it."""
        raise NotImplementedError

    def split(self, action: Any, playing: Any) -> dict[Any, Any]:
        raise NotImplementedError

    def _rows(self, obs: Any) -> list[Any]:
        """Each member's packed observation, or None."""
        if not isinstance(obs, Mapping) or not obs.keys() <= self.members.keys():
            raise ValueError(f"A team's observation is a dict with keys from {list(self.members)}.")
        layouts = self._layouts.items()
        return [None if obs.get(name) is None else each.pack(obs[name]) for name, each in layouts]


class PaddedTeam(Team):
    """For members that share a network: observations have one width, and say whose they are."""

    def __init__(self, members: dict[Any, tuple[Space, Any]], state_size: int) -> None:
        super().__init__(members, state_size)
        for agent, (_, actions) in members.items():
            if not isinstance(actions, spaces.Discrete):
                raise ValueError(f"This team needs Discrete actions, and {agent!r} has {actions}.")
        width = len(members) + max(layout.features for layout in self._layouts.values())
        options = max(int(actions.n) for _, actions in members.values())
        self._shapes = {
            "state": (state_size or len(members) * width,),
            "obs": (len(members), width),
            MASK: (len(members), options),
        }
        parts = {key: _floats(*shape) for key, shape in self._shapes.items()}
        self.spaces = spaces.Dict(parts), spaces.MultiDiscrete([options] * len(members))

    def join(self, obs: Any, state: Any = None, rewards: Any = None) -> dict[str, Any]:
        joint = {key: np.zeros(shape, np.float32) for key, shape in self._shapes.items()}
        for i, (agent, row) in enumerate(zip(self.members, self._rows(obs), strict=True)):
            if row is None:  # its one choice means nothing
                joint[MASK][i, 0] = 1
                continue
            layout, options = self._layouts[agent], self.members[agent][1].n
            joint["obs"][i, : layout.features] = row[: layout.features]
            joint["obs"][i, -1 - i] = 1
            joint[MASK][i, :options] = row[layout.mask] if layout.mask else 1
        if state is not None or not self.state_size:
            joint["state"][:] = np.ravel(joint["obs"] if state is None else state)
        return joint

    def split(self, action: Any, playing: Any) -> dict[Any, Any]:
        chosen = zip(self.members.items(), action, strict=True)
        return {
            agent: int(a + space.start) for (agent, (_, space)), a in chosen if agent in playing
        }


class TupleTeam(Team):
    """For members with a network each: `obs` and the action are tuples, with a part for each.

    `playing` and `reward`, the latest, have a number for each member. `state` ends with `playing`.
    A rollout's own reward is only the members' mean, which is why theirs are kept here.
    """

    def __init__(self, members: dict[Any, tuple[Space, Any]], state_size: int) -> None:
        super().__init__(members, state_size)
        widths, count = [layout.features for layout in self._layouts.values()], len(members)
        actions = spaces.Tuple(space for _, space in members.values())
        parts = {"obs": spaces.Tuple(map(_floats, widths)), "playing": _floats(count)}
        parts |= {"reward": _floats(count), "state": _floats((state_size or sum(widths)) + count)}
        self._has_mask = any(layout.mask for layout in self._layouts.values())
        if self._has_mask:
            if ActionLayout(actions).is_box:
                raise ValueError(f"A team with a Box in its actions takes no {MASK}: {actions}.")
            parts[MASK] = _floats(spaces.flatdim(actions))
        self.spaces = spaces.Dict(parts), actions

    def join(self, obs: Any, state: Any = None, rewards: Any = None) -> dict[str, Any]:
        rows, seen, masks = self._rows(obs), [], []
        for (agent, layout), row in zip(self._layouts.items(), rows, strict=True):
            seen.append(np.zeros(layout.features) if row is None else row[: layout.features])
            if row is not None and layout.mask:
                masks.append(row[layout.mask])
            elif self._has_mask:
                masks.append(np.ones(spaces.flatdim(self.members[agent][1])))
        if state is None:  # only critics read it, so acting needs none
            state = np.zeros(self.state_size) if self.state_size else np.concatenate(seen)
        playing = [row is not None for row in rows]
        joint = {"obs": tuple(seen), "playing": playing, "state": np.append(state, playing)}
        joint["reward"] = [(rewards or {}).get(agent, 0) for agent in self.members]
        return {**joint, MASK: np.concatenate(masks)} if masks else joint

    def split(self, action: Any, playing: Any) -> dict[Any, Any]:
        return {name: a for name, a in zip(self.members, action, strict=True) if name in playing}


def _floats(*shape: int) -> Space:
    return spaces.Box(-np.inf, np.inf, shape)
