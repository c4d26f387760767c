"""A run around the user's own agent, in the manner of PFRL."""

import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from xrl.core import Agent, files
from xrl.train.config.checks import checked, make_config
from xrl.train.config.fields import Count, RunConfig, Whole
from xrl.train.run import checkpoints
from xrl.train.run.checkpoints import Checkpoint
from xrl.train.run.folder import RunFolder, checked_path
from xrl.train.run.live import LiveRun
from xrl.train.run.loop import Run
from xrl.train.run.results import DEFAULT_POLICY, Episode, Means, Result, Round
from xrl.train.run.state import RunState
from xrl.train.sampling.collector import MAX_EPISODE_STEPS
from xrl.train.torch_state import seed_from


def train_agent(
    agent: Any,
    env: Any,
    steps: float,
    run_dir: str | os.PathLike[str] | None = None,
    *,
    eval_env: Any = None,
    eval_every: int | None = 10_000,
    eval_episodes: int = 10,
    max_episode_len: int | None = None,
    step_offset: int = 0,
    successful_score: float | None = None,
    checkpoint_freq: int | None = None,
    step_hooks: Iterable[Callable[[Any, Any, int], object]] = (),
    evaluation_hooks: Iterable[Callable[[Any, Any, int, Result], object]] = (),
    seed: int = 0,
    resume: bool = False,
) -> Result:
    """Train until the run has `steps` in all, or an evaluation reaches `successful_score`.

    For one env, the agent has `act(obs)` and `observe(obs, reward, done, reset)`. For a vector
    env it has `batch_act` and `batch_observe`. `done` means that no value follows, and `reset`
    that the episode was cut short. Without `eval_env`, evaluations use `env`, and cut its episodes.

    Args:
        run_dir: A folder for metrics and checkpoints.
        eval_every: Steps between evaluations. None turns them off.
        eval_episodes: Episodes in each evaluation.
        max_episode_len: Cut episodes at this many steps.
        step_offset: The step to count from.
        checkpoint_freq: Steps between checkpoints.
        step_hooks: Functions of `(env, agent, step)`.
        evaluation_hooks: Functions of `(env, agent, step, result)`.
        resume: Go on from the latest checkpoint in `run_dir`, if there is one.
    """
    settings = {"eval_every": eval_every, "eval_episodes": eval_episodes, "seed": seed}
    config = make_config(RunConfig, {**settings, "max_episode_len": max_episode_len})
    every = checked("checkpoint_freq", checkpoint_freq, Count | None)
    home = checked_path(run_dir, resume)
    folder = RunFolder(home, resume) if home else None
    can_load = hasattr(_saved_part(agent), "load_state_dict") or hasattr(agent, "load")
    if folder and not (can_load and (_saved_part(agent) or hasattr(agent, "save"))):
        raise TypeError(
            "To be saved, an agent needs state_dict and load_state_dict, or save and load."
        )
    loop = _Loop(agent, env, eval_env, config, checked("steps", steps, Whole), list(step_hooks))
    hooks = list(evaluation_hooks)
    if folder:
        checkpoints.packed(loop.write)  # so that a state that cannot be saved shows now

    def emit(event: str, result: Result) -> None:
        for hook in hooks if event == "on_evaluation" else ():
            hook(env, agent, result["timesteps_total"], result)

    run = Run(RunState(loop, config, folder, emit), LiveRun(), every)
    run.state.at.steps = checked("step_offset", step_offset, Whole)
    try:
        run.saver.resume()
        return run.fit(steps, None, successful_score)
    finally:
        run.close()


class _EnvStepper:
    """Plays one env or a vector env, one step at a time."""

    def __init__(self, agent: Any, env: Any, limit: int | None, seed: int) -> None:
        self._agent, self._env, self._limit = agent, env, limit or np.inf
        self._is_vector = isinstance(env, VectorEnv)
        self.width = env.num_envs if self._is_vector else 1
        self._returns, self._lengths = np.zeros(self.width), np.zeros(self.width, int)
        self._obs = env.reset(seed=seed)[0]
        #: How long the agent took to observe the latest step.
        self.learning_s = 0.0

    def step(self, observe: bool, cut: bool) -> dict[int, Episode]:
        """Gives the episodes that ended, by env."""
        self._lengths += 1
        cuts = (self._lengths >= self._limit) | cut
        reward, ended = (self._step_all if self._is_vector else self._step_one)(observe, cuts)
        self._returns += reward
        episodes = {
            int(i): Episode(float(self._returns[i]), int(self._lengths[i]), {})
            for i in np.flatnonzero(ended)
        }
        self._returns[ended], self._lengths[ended] = 0, 0
        return episodes

    def _step_one(self, observe: bool, cuts: Any) -> tuple[Any, Any]:
        obs, reward, done, truncated, _ = self._env.step(self._agent.act(self._obs))
        reset = bool(truncated or cuts[0])
        if observe:
            self._learn(self._agent.observe, obs, reward, bool(done), reset)
        self._obs = self._env.reset()[0] if done or reset else obs
        return reward, np.array([done or reset])

    def _step_all(self, observe: bool, cuts: Any) -> tuple[Any, Any]:
        env = self._env
        self._obs, reward, done, truncated, info = env.step(self._agent.batch_act(self._obs))
        seen, ended = self._obs, done | truncated | cuts
        to_reset = ended  # here, since the env's own reset would spend a step that is not real
        if env.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP and "final_obs" in info:
            space, final = env.single_observation_space, info["_final_obs"]
            each = iterate(env.observation_space, seen)
            last = [info["final_obs"][i] if final[i] else obs for i, obs in enumerate(each)]
            batch: Any = create_empty_array(space, self.width)
            seen = concatenate(space, last, batch)
            to_reset = ended & ~final
        if observe:
            self._learn(self._agent.batch_observe, seen, reward, done, truncated | cuts)
        if to_reset.any():
            self._reset(to_reset)
        return reward, ended

    def _learn(self, observe: Callable[..., object], *step: Any) -> None:
        began = time.monotonic()
        observe(*step)
        self.learning_s = time.monotonic() - began

    def _reset(self, mask: Any) -> None:
        space, kept = self._env.observation_space, int(np.argmin(mask))
        before = copy.deepcopy([*iterate(space, self._obs)][kept])
        self._obs = self._env.reset(options={"reset_mask": mask})[0]
        if not mask[kept] and not data_equivalence(before, [*iterate(space, self._obs)][kept]):
            raise ValueError(
                f"{self._env} cannot reset only some of its envs. Use xrl.make_vec, or "
                "gymnasium.make_vec with vectorization_mode='sync'."
            )


class _Loop:
    def __init__(
        self, agent: Any, env: Any, eval_env: Any, config: RunConfig, end: int, hooks: list[Any]
    ) -> None:
        self._agent, self._env, self._config = agent, env, config
        self._end, self._hooks = end, hooks
        self._eval_env = env if eval_env is None else eval_env
        for each, verbs in ((env, ("act", "observe")), (self._eval_env, ("act",))):
            if not isinstance(each, gym.Env | VectorEnv):
                raise TypeError(
                    f"train_agent takes a Gymnasium env or vector env, not {each!r:.80}."
                )
            wanted = [f"batch_{verb}" if isinstance(each, VectorEnv) else verb for verb in verbs]
            if not all(hasattr(agent, name) for name in wanted):
                raise TypeError(f"For {each}, the agent needs {' and '.join(wanted)}.")
        self._stepper: _EnvStepper | None = None
        self._reported = -1
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        self.about = {"agent": type(agent).__name__, "env": name, "seed": config.seed}

    def round(self, steps: int) -> Round:
        config, every = self._config, self._config.eval_every
        if not self._stepper:
            seed = seed_from(config.seed, steps)
            self._stepper = _EnvStepper(self._agent, self._env, config.max_episode_len, seed)
        after = steps + self._stepper.width
        is_evaluated = every and (after // every > steps // every or after >= self._end)
        cut = bool(is_evaluated and self._eval_env is self._env)
        episodes = [*self._stepper.step(observe=True, cut=cut).values()]
        for step in range(steps + 1, after + 1):
            for hook in self._hooks:
                hook(self._env, self._agent, step)
        stats = {}
        if after // config.steps_per_iteration != self._reported or after >= self._end:
            self._reported, stats = after // config.steps_per_iteration, self._statistics()
        ended, learning_s = [] if cut else episodes, self._stepper.learning_s
        return Round(after - steps, ended, {DEFAULT_POLICY: stats}, learning_s=learning_s)

    def evaluate(
        self, steps: int, seeds: list[int], explore: bool, seconds: float
    ) -> list[Episode]:
        """Each env owes a fixed number of episodes, so that short ones are not favoured."""
        if self._eval_env is self._env:
            self._stepper = None
        limit, episodes = self._config.max_episode_len or MAX_EPISODE_STEPS, []
        stepper = _EnvStepper(self._agent, self._eval_env, limit, seeds[0])
        owed = np.array([len(seeds[i :: stepper.width]) for i in range(stepper.width)])
        with _evaluating(self._agent) as observe:
            while owed.any():
                for index, episode in stepper.step(observe, cut=False).items():
                    if owed[index]:
                        owed[index] -= 1
                        episodes.append(episode)
        return episodes

    def write(self, folder: Path, memories: bool = True) -> None:
        if part := _saved_part(self._agent):
            state = part.state_dict()
            _check_numbers(state)
            files.write(folder / "agent.pt", state)
        else:
            (folder / "agent").mkdir()
            self._agent.save(str(folder / "agent"))

    def read(self, checkpoint: Checkpoint) -> None:
        if "agent" not in checkpoint.about:
            raise ValueError(f"{checkpoint.path} is from a Trainer. Use Trainer.load.")
        if part := _saved_part(self._agent):
            part.load_state_dict(checkpoint.read("agent.pt"))
        else:
            self._agent.load(str(checkpoint.data / "agent"))

    def _statistics(self) -> Means:
        """PFRL's agents give NaN for what they have not measured yet."""
        given = dict(getattr(self._agent, "get_statistics", dict)())
        return {name: (float(value), 1) for name, value in given.items() if np.isfinite(value)}


def _check_numbers(state: Any) -> None:
    if isinstance(state, Mapping):
        for part in state.values():
            _check_numbers(part)
    elif torch.is_tensor(state) and state.isnan().any():
        raise FloatingPointError("The agent's state has a NaN, so it was not saved. Lower its lr.")


def _saved_part(agent: Any) -> Any:
    if hasattr(agent, "state_dict"):
        return agent
    return agent.alg if isinstance(agent, Agent) else None


@contextmanager
def _evaluating(agent: Any) -> Iterator[bool]:
    """Gives whether to call `observe`. Only an agent with `eval_mode` expects that, as in PFRL."""
    with ExitStack() as stack:
        if hasattr(agent, "eval_mode"):
            stack.enter_context(agent.eval_mode())
        elif hasattr(agent, "eval"):
            agent.eval()
            stack.callback(agent.train)
        elif hasattr(agent, "training"):
            stack.callback(setattr, agent, "training", agent.training)
            agent.training = False
        yield hasattr(agent, "eval_mode")
