"""The public face of a training run."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from xrl.core.files import StrPath
from xrl.train import catalog, stored
from xrl.train.config.checks import as_dict, chosen
from xrl.train.learning.recipe import Recipe
from xrl.train.policy import Policy, choose
from xrl.train.run import checkpoints
from xrl.train.run.checkpoints import Checkpoint
from xrl.train.run.folder import RunFolder, check_subject, checked_path
from xrl.train.run.live import LiveRun
from xrl.train.run.loop import Run
from xrl.train.run.results import Result
from xrl.train.run.state import EVENTS, RunState
from xrl.train.training import InitFrom, Training, prepare, prepare_in

_PARTS = ("env", "model", "policies", "policy_for", "eval_env", "hooks", "run_dir")


class Trainer:
    """Trains policies for an env. Close it, or use it in a `with` block, to end its actors.

    Args:
        algo: The algorithm's name, such as "ppo", or a recipe of your own (or its `module:name`).
        env: A Gymnasium id, or a class or function (or its `module:name`) that makes a Gymnasium
            or PettingZoo env or a vector env. Or a vector env itself. An offline algorithm only
            evaluates in it, and takes None.
        config: A dict of settings, or the algorithm's config dataclass.
        model: Makes your own network from `(observation_space, action_space)`.
        policies: Each policy's name, and the settings in which it differs. `{"train": False}`
            keeps one fixed, `algo` and `model` give it its own, and those with `phase_steps`
            learn in turn.
        policy_for: Gives a policy's name for `(agent_id, episode)`.
        eval_env: What evaluations play, if not `env`.
        hooks: Objects with any of `on_episode`, `on_iteration`, `on_evaluation` and
            `on_checkpoint`, which are called with `(trainer, result)`.
        run_dir: A folder for metrics and checkpoints. Without one, nothing is written.
        resume: Go on from the latest checkpoint in `run_dir`, if there is one. Settings that you
            do not give are then the run's own.
        init_from: A checkpoint or a run folder, whose weights and normalisers a new run starts
            with. It is only read.
    """

    def __init__(
        self,
        algo: str | type[Recipe],
        env: Any,
        config: Any = None,
        *,
        model: Any = None,
        policies: Mapping[str, Any] | None = None,
        policy_for: Callable[[Any, int], str] | None = None,
        eval_env: Any = None,
        hooks: Iterable[Any] = (),
        run_dir: StrPath | None = None,
        resume: bool = False,
        init_from: StrPath | None = None,
    ) -> None:
        self._hooks = list(hooks) if isinstance(hooks, Iterable) else [hooks]
        for hook in self._hooks:
            if not any(hasattr(hook, event) for event in EVENTS):
                raise TypeError(f"The hook {hook!r:.80} has none of {', '.join(EVENTS)}.")
        home = checked_path(run_dir, resume)
        folder = RunFolder(home, resume) if home else None
        parts: dict[str, Any] = {"model": model, "policies": policies, "policy_for": policy_for}
        parts["eval_env"] = eval_env
        source = None if init_from is None else InitFrom(init_from)
        spec, about = prepare_in(folder, algo, env, config, source, **parts)
        self._prepare = partial(prepare, spec.recipe, env, **parts)
        self._given_policies = policies
        self._given, self._policies = chosen(type(spec.config), config), dict[str, Policy]()
        #: The settings in force, as the algorithm's config dataclass.
        self.config = spec.config
        with (live := LiveRun()).activated():
            self._training, self._is_closed = Training(spec, about), False
        self._run = Run(RunState(self._training, spec.config, folder, self._emit), live)
        try:
            self._run.saver.resume() if resume else self._run.state.open()
        except BaseException:
            self.close()
            raise

    @classmethod
    def load(cls, path: StrPath, **overrides: Any) -> "Trainer":
        """A trainer as it was at a checkpoint, or at a run folder's latest.

        Given a run folder, it goes on in that folder, unless it is given another env. `overrides`
        are settings, or arguments of `Trainer`. Functions, and classes that cannot be imported,
        have to be passed again.
        """
        checkpoint = checkpoints.load(path, lambda found: found)
        about = checkpoint.trainer_about()
        parts = {key: overrides.pop(key) for key in _PARTS if key in overrides}
        algo = overrides.pop("algo", None) or catalog.recall(about, checkpoint.path)
        changes = {**as_dict(overrides.pop("config", None)), **overrides}
        for key in about["not_stored"]:
            if key not in changes:
                raise ValueError(f"{key} held objects, which are not stored. Pass it again.")
        for key in ("env", "eval_env", "model", "policy_for"):
            if key not in parts:
                parts[key] = about[key] and stored.recall(key, about[key], checkpoint.path)
        if "policies" not in parts:
            parts["policies"] = stored.recalled_policies(checkpoint)
        parts["policies"] = stored.policies(checkpoint, parts["policies"])
        run_dir = parts.pop("run_dir", None)
        catalog.refuse_foreign_settings(recipe := catalog.find(algo), changes)
        config = stored.resumed(checkpoint, recipe.Config, changes, keeps_device=True)
        trainer = cls(algo, config=config, **parts)
        try:
            home, now = Path(path).expanduser(), trainer._training.about
            if run_dir is None and checkpoint.path in checkpoints.in_run(home):
                if difference := checkpoints.other_subject(about, now):
                    trainer._run.state.warning = (
                        f"{home} holds a run with {difference}, so nothing is saved in it. To keep "
                        "what this trainer learns, give Trainer.load a run_dir."
                    )
                run_dir = None if difference else home
            if run_dir is not None:
                is_own = checkpoint.path.resolve().is_relative_to(Path(run_dir).resolve())
                trainer._run.state.folder = RunFolder(run_dir, resume=is_own)
                check_subject(trainer._run.state.folder.path, now)
            trainer.restore(path)
        except BaseException:
            trainer.close()
            raise
        return trainer

    def train(self) -> Result:
        """One iteration, of at least `steps_per_iteration` steps."""
        return self._open_run().iterate()

    def fit(
        self, steps: float | None = None, seconds: float | None = None, reward: float | None = None
    ) -> Result:
        """Train until the first limit, and give the latest result.

        `steps` is the run's total, `seconds` counts from this call, and `reward` is met by an
        evaluation. With a `run_dir` it saves at the end, and on a signal or an exception.
        """
        return self._open_run().fit(steps, seconds, reward)

    def log(self, key: str, value: float) -> None:
        """Add a number to the results, `metrics.jsonl` and TensorBoard.

        From `on_iteration` or `on_evaluation` it joins that result, and otherwise the next.
        """
        self._open_run().reporter.log(key, value)

    def set_env_attr(self, name: str, value: Any) -> None:
        """Set an attribute of every training env, also of those that are rebuilt later."""
        self._open_run()
        self._training.flow.set_env_attr(name, value)

    def call_envs(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training env, or read an attribute. Gives each env's result."""
        self._open_run()
        return self._training.flow.call_envs(name, args, kwargs)

    def evaluate(self, episodes: int = 10, explore: bool = False) -> Result:
        """Play whole episodes in envs of their own. Training is not affected."""
        return self._open_run().evaluate(episodes, explore)

    def compute_action(self, obs: Any, *, policy: str | None = None, explore: bool = False) -> Any:
        """The action for one observation."""
        found = self.get_policy(policy)
        if found._net.state_size:
            raise ValueError(
                "This policy is recurrent, so its state has to be carried along. Use Policy.act: "
                "action, state = trainer.get_policy().act(obs, state)."
            )
        return found.act(obs, explore=explore)[0]

    def get_policy(self, name: str | None = None) -> Policy:
        """The policy itself, not a copy: it changes as training goes on."""
        spec, nets = self._training.spec, self._training.nets
        name = choose(name, spec.trained, nets)
        return self._policies.setdefault(name, Policy(nets[name], spec.team))

    def save(self, path: StrPath | None = None) -> str:
        """Write a checkpoint, as the folder `path` or in the run's own. Gives its path."""
        return str(self._open_run().saver.save(None if path is None else Path(path).expanduser()))

    def restore(self, path: StrPath) -> None:
        """Go back to a checkpoint, or to a run folder's latest. On an error nothing changes.

        The settings of learning that you did not give become the checkpoint's.
        """
        self._open_run()
        checkpoints.load(path, self._restore)

    def save_to_object(self) -> bytes:
        """A checkpoint as bytes."""
        return checkpoints.packed(self._open_run().saver.write)

    def restore_from_object(self, data: bytes) -> None:
        """Go back to what `save_to_object` gave."""
        with checkpoints.unpacked(data) as folder:
            self.restore(folder)

    def close(self) -> None:
        """End the actors and close the envs. Its policies still act."""
        if not self._is_closed:
            self._is_closed = True
            try:
                self._training.close()
            finally:
                self._run.close()

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _restore(self, checkpoint: Checkpoint) -> None:
        state, saver, old = self._run.state, self._run.saver, self._training
        if checkpoint.trainer_about()["algo"] != old.about["algo"]:
            return saver.restore(checkpoint)  # which refuses it
        config = stored.restored(checkpoint, self.config, self._given)
        policies = stored.policies(checkpoint, self._given_policies)
        if not (config or old.spec.has_other_settings(policies)):
            return saver.restore(checkpoint)
        with self._run.live.activated(), ExitStack() as undo:
            old.flow.samplers.close()  # first, since a cluster may have no room for both
            undo.callback(old.flow.restart_samplers)
            new = Training(*self._prepare(config=config or self.config, policies=policies))
            undo.callback(new.close)
            new.flow.env_attributes, state.trainable = old.flow.env_attributes, new
            undo.callback(setattr, state, "trainable", old)
            saver.restore(checkpoint)
            undo.pop_all()
        self._training, self.config, state.config = new, new.spec.config, new.spec.config
        for name, policy in self._policies.items():
            policy._net = new.nets[name]
        return old.close()

    def _open_run(self) -> Run:
        if self._is_closed:
            raise RuntimeError("This trainer is closed. Trainer.load(run_dir) makes another.")
        return self._run

    def _emit(self, event: str, result: Result) -> None:
        for hook in self._hooks:
            if method := getattr(hook, event, None):
                method(self, result)
