"""Plays episodes with a trained policy, a random one or the keyboard, and stores them."""

import copy
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from torch import nn

from xrl.train import policy as policies
from xrl.train import stored
from xrl.train.config import names
from xrl.train.config.checks import make_config
from xrl.train.config.fields import Config
from xrl.train.data.keyboard import Closed, Keyboard
from xrl.train.data.minari_format import PlayedEpisode, Writer
from xrl.train.envs.adapters import EnvAdapter
from xrl.train.envs.maker import EnvMaker
from xrl.train.nets.stochastic import RandomNet
from xrl.train.run import checkpoints
from xrl.train.run.signals import Signals
from xrl.train.sampling.collector import MAX_EPISODE_STEPS
from xrl.train.torch_state import seed_from, seeded, torch_threads

#: Settings that a run's own env was made with, and those that decide what its policy sees.
_OF_ITS_ENV, _OF_ITS_VIEW = (
    ("env_config", "max_episode_len"),
    ("atari", "fire_on_reset", "info_mask"),
)

Act = Callable[[Any, Any], tuple[Any, Any]]


def record(
    env: Any,
    player: str | Path,
    episodes: int,
    out: Path,
    settings: Mapping[str, Any] = {},
    *,
    explore: bool = False,
    model: Any = None,
    algo: Any = None,
    keys: Mapping[str, Any] = {},
    fps: float | None = None,
    report: Callable[[str], object] = lambda text: None,
) -> list[float]:
    """`player` is "random", "keyboard", or the path of a run. Gives each episode's return."""
    defaults, trained = {}, None
    if isinstance(player, Path):
        checkpoint, saved = checkpoints.load(player, policies.read)
        trained = policies.policy_from(checkpoint, saved, None, model, algo)
        defaults = _env_settings(checkpoint, env, settings)
    elif player == "keyboard":
        settings = {**settings, "env_config.render_mode": "rgb_array"}
    config = make_config(Config, settings, defaults)
    maker = EnvMaker(env, config, as_team=None)
    if [*maker.info.agents] != [None] or maker.info.num_envs:
        raise ValueError("A recording needs a single Gymnasium env, with one agent.")
    obs, actions = maker.info.agents[None]
    with ExitStack() as stack:
        adapter = maker.single(config.max_episode_len or MAX_EPISODE_STEPS)
        stack.callback(adapter.env.close)
        act: Act
        if player == "keyboard":
            keyboard = Keyboard(adapter.env, keys, fps)
            stack.callback(keyboard.close)
            report(
                f"Keys: {', '.join(f'{k}={v}' for k, v in keyboard.keys.items())}. Escape stops."
            )
            act = keyboard.act
        else:
            policy = trained or policies.Policy(RandomNet(nn.Identity(), obs, actions, False), None)
            theirs = policy._net.layout.space, policy._net._actions.space
            if (theirs[0].shape, theirs[1]) != (obs.shape, actions):
                raise ValueError(f"{player} has the spaces {theirs}, and the env {obs, actions}.")
            act = partial(policy.act, explore=explore)
        writer, returns = Writer(out, adapter.env, str(player)), []
        with torch_threads(1), suppress(Closed):
            for number in range(episodes):
                episode = _play(adapter, act, seed_from(config.seed, number))
                with Signals():  # so that Ctrl-C cannot leave half an episode in the file
                    writer.add(episode)
                    returns.append(sum(episode.rewards))
                    steps = len(episode.rewards)
                    report(f"Episode {number} is saved: {steps:,} steps, return {returns[-1]:g}")
        return returns


def _env_settings(
    run: checkpoints.Checkpoint, env: Any, given: Mapping[str, Any]
) -> dict[str, Any]:
    own = stored.settings(run, Config)
    kept = {key: own[key] for key in _OF_ITS_VIEW}
    if run.about["env"] == env:
        for key in {*_OF_ITS_ENV} - own.keys() - {name.partition(".")[0] for name in given}:
            raise ValueError(f"The run's {key} held objects, which are not stored. Set it again.")
        kept |= {key: own[key] for key in _OF_ITS_ENV if key in own}
        if "wrappers" not in given:
            kept["wrappers"] = [
                names.recall(name, (gym.Wrapper,), "wrappers", run.path) for name in own["wrappers"]
            ]
    return kept


def _play(adapter: EnvAdapter, act: Act, seed: int) -> PlayedEpisode:
    """It keeps copies, since an env may reuse its arrays or change an action in place."""
    ((_, obs, *_),), state = adapter.reset(seed), None
    episode = PlayedEpisode(seed, [copy.deepcopy(obs)], [], [], [], [])
    with seeded(seed):
        while True:
            action, state = act(obs, state)
            ((_, obs, reward, terminated, truncated),) = adapter.step({None: copy.deepcopy(action)})
            episode.observations.append(copy.deepcopy(obs))
            episode.actions.append(action)
            episode.rewards.append(float(reward))
            episode.terminations.append(bool(terminated))
            episode.truncations.append(bool(truncated))
            if terminated or truncated:
                return episode
