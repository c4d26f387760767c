"""Turns a simulator that runs its own loop, and asks for actions, into an env.

The simulator runs in an actor, on a thread of its own. That thread and the actor's calls take
turns: `reset` and `step` pass it one value, and wait until it asks for the next action.
"""

import threading
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import Any, SupportsFloat

import gymnasium as gym

import xrl
from xrl._checks import check, seconds
from xrl._forks import AtFork
from xrl.env.errors import EnvError, as_env_error
from xrl.remote.exceptions import FutureObjectEmpty, RemoteError

Step = tuple[Any, float, bool, bool, dict[str, Any]]
#: A simulator that is told to stop has this long to clean up. Then its process is killed.
_STOP_SECONDS = 5.0


class _Stop(BaseException):
    """Unwinds a simulator. It is no `Exception`, so that the simulator's handlers let it pass."""


class ExternalAgent:
    """What the simulator of an `ExternalEnv` is called with. Use it from one thread at a time."""

    def __init__(self, seed: int | None) -> None:
        #: The seed that `reset` was given, or None.
        self.seed = seed
        self._actions: SimpleQueue[Any] = SimpleQueue()
        self._steps: SimpleQueue[Step | Exception] = SimpleQueue()
        self._reward, self._is_playing, self._has_played = 0.0, False, False
        self._is_stopped = False

    def act(self, obs: Any, info: dict[str, Any] | None = None) -> Any:
        """Wait for the action to take. If no episode is under way, this begins one."""
        reward = self._take_reward() if self._is_playing else 0.0
        self._is_playing = self._has_played = True
        return self._exchange((obs, reward, False, False, info or {}))

    def reward(self, amount: SupportsFloat) -> None:
        """Add to the reward for the latest action, or before an episode's first, for that one."""
        self._reward += float(amount)

    def end_episode(
        self, obs: Any, truncated: bool = False, info: dict[str, Any] | None = None
    ) -> None:
        """Report the last observation, and wait until another episode is wanted.

        `truncated` means that it was cut short, as by a time limit. An episode with no action is
        left out.
        """
        reward, was_playing, self._is_playing = self._take_reward(), self._is_playing, False
        if was_playing:
            self._exchange((obs, reward, not truncated, bool(truncated), info or {}))

    def _take_reward(self) -> float:
        reward, self._reward = self._reward, 0.0
        return reward

    def _exchange(self, step: Step) -> Any:
        if not self._is_stopped:
            self._steps.put(step)
            action = self._actions.get()
        if self._is_stopped:
            raise _Stop
        return action

    def _run(self, simulator: Callable[["ExternalAgent"], object]) -> None:
        try:
            while True:
                simulator(self)
                if self._is_stopped:
                    return
                if self._is_playing or not self._has_played:
                    method = "end_episode" if self._is_playing else "act"
                    raise RuntimeError(f"The simulator returned before it called agent.{method}.")
                self.seed, self._has_played = None, False
        except _Stop:
            pass
        except BaseException as error:
            if self._is_stopped:
                raise  # no call waits for it, so the thread prints it
            exited = RuntimeError(f"The simulator raised {error!r}.")
            self._steps.put(error if isinstance(error, Exception) else exited)


@xrl.remote_class(n_cpu=0)  # it runs only while its env waits
class Simulator:
    """Runs the user's function. Its `ExternalEnv` calls it, and replaces it after any error."""

    def __init__(self, function: Callable[[ExternalAgent], object]) -> None:
        self._function = function
        self._thread: threading.Thread | None = None

    def reset(self, seed: int | None) -> Step:
        if self._thread:
            return self.step(None)  # which lets `end_episode` return
        self._agent = ExternalAgent(seed)
        self._thread = threading.Thread(target=self._agent._run, args=[self._function], daemon=True)
        self._thread.start()
        return self._next_step()

    def step(self, action: Any) -> Step:
        self._agent._actions.put(action)
        return self._next_step()

    def stop(self) -> None:
        if self._thread:
            self._agent._is_stopped = True
            self._agent._actions.put(None)
            self._thread.join()
            self._thread = None

    def _next_step(self) -> Step:
        if isinstance(step := self._agent._steps.get(), Exception):
            raise step
        return step


class ExternalEnv(gym.Env[Any, Any]):
    """A Gymnasium env, made of a simulator that runs its own loop in a process of its own.

    If the simulator raises, dies or passes `timeout`, the call raises `EnvError`, and the next
    `reset` starts a new process.

    Args:
        simulator: A function of an `ExternalAgent`. It plays one episode or more, and is called
            again whenever it returns. To stop it, the agent's methods raise a `BaseException`: on
            `close`, and on a `reset` that has a seed or comes in the middle of an episode.
        timeout: Seconds that it may take over a step or a reset. None is no limit.
        actor_options: As for `remote_class`, such as `host`. By default it reserves no CPU.
    """

    def __init__(
        self,
        simulator: Callable[[ExternalAgent], object],
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        *,
        timeout: float | None = None,
        actor_options: Mapping[str, Any] | None = None,
    ) -> None:
        check("simulator", simulator, object, callable, "a function of an agent")
        check("observation_space", observation_space, gym.Space, None, "a Gymnasium space")
        check("action_space", action_space, gym.Space, None, "a Gymnasium space")
        options = dict(actor_options or {})
        if fixed := options.keys() & {"wait", "max_restarts", "checkpoint_every"}:
            raise ValueError(f"actor_options cannot set {min(fixed)}: the env manages its actor.")
        self.observation_space, self.action_space = observation_space, action_space
        self._simulator, self._timeout = simulator, seconds("timeout", timeout)
        self._factory = xrl.options(Simulator, **options)
        self._actor: Any = None
        self._is_playing = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Wait for the simulator to ask for a new episode's first action."""
        super().reset(seed=seed)
        if seed is not None or self._is_playing:
            self._stop()
        if self._actor is None:
            self._actor = self._factory(self._simulator)
            _at_fork.add(self)
        self._is_playing = True
        obs, *_, info = self._wait(self._actor.reset.future(seed))
        return obs, info

    def step(self, action: Any) -> Step:
        """Answer the simulator, and wait until it asks again or ends the episode."""
        if not self._is_playing:
            raise gym.error.ResetNeeded("No episode is under way. Call reset first.")
        step = self._wait(self._actor.step.future(action))
        self._is_playing = not (step[2] or step[3])
        return step

    def close(self) -> None:
        """Stop the simulator, give it 5 s to clean up, and end its process."""
        try:
            self._stop()
        finally:
            self._kill()

    def _wait(self, future: "xrl.Future[Step]") -> Step:
        try:
            return future.get(timeout=self._timeout)
        except FutureObjectEmpty:
            self._kill()
            silence = f"neither asked for an action nor ended its episode in {self._timeout:g} s"
            raise EnvError(f"The simulator {silence}. If it is only slow, raise timeout.") from None
        except RemoteError as error:
            self._kill()
            raise as_env_error("The simulator failed", error) from None

    def _stop(self) -> None:
        try:
            if self._actor is not None:
                self._actor.stop.future().get(timeout=_STOP_SECONDS)
        except (FutureObjectEmpty, RemoteError):
            self._kill()

    def _kill(self) -> None:
        if (actor := self._forget_actor()) is not None:
            xrl.kill(actor)

    def _forget_actor(self) -> Any:
        actor, self._actor, self._is_playing = self._actor, None, False
        return actor


# The child of a fork leaves its parent's simulator alone, and its `reset` starts another.
_at_fork = AtFork(in_child=ExternalEnv._forget_actor)
