"""One algorithm on one env: its recipes, learners and flow, as what a run trains."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

import xrl
from xrl.core import files
from xrl.core import state as states
from xrl.core.files import StrPath
from xrl.env.spaces import leaves
from xrl.train import catalog, datasets, policy, stored
from xrl.train.config import names
from xrl.train.config.checks import as_dict, is_plain
from xrl.train.config.fields import RunConfig
from xrl.train.flows import FLOWS
from xrl.train.learning.learner import Learner
from xrl.train.learning.off_policy import OffPolicy
from xrl.train.learning.recipe import Recipe, set_progress
from xrl.train.nets.models import is_image
from xrl.train.nets.spaces import rebuild
from xrl.train.policy_options import about_policy
from xrl.train.rivals import make_rival
from xrl.train.run import checkpoints, migrations
from xrl.train.run.checkpoints import Checkpoint, reading
from xrl.train.run.folder import RunFolder
from xrl.train.run.results import Episode, Round
from xrl.train.sampling.sampler import Progress
from xrl.train.sizes import check_sizes
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seeded, torch_threads

_LEARNERS = "learners.pt"
T = TypeVar("T")


class InitFrom:
    """The run that `init_from` names. It is read once, when a new run first needs it."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()

    @cached_property
    def contents(self) -> tuple[Checkpoint, dict[str, Any]]:
        """Its checkpoint, and each policy's weights."""
        checkpoint, saved = checkpoints.load(self.path, policy.read)
        return checkpoint, {name: each["weights"] for name, each in saved["policies"].items()}


def prepare(
    algo: Any, env: Any, config: Any, init_from: InitFrom | None = None, **parts: Any
) -> tuple[RunSpec, dict[str, Any]]:
    """The checked arguments of `Trainer`, and a description of them in plain values."""
    recipe = catalog.find(algo)
    source = init_from.contents if init_from else None
    if source:
        config = stored.for_fine_tuning(source[0], recipe.Config, config)
        parts["policies"] = stored.policies(source[0], parts.get("policies"), only=stored.SEEN)
    name, played = catalog.short_name(recipe), env
    if env is None:
        played, config = datasets.without_env(recipe, name, config, parts.get("eval_env"))
    spec = RunSpec(recipe, name, played, config, **parts)
    FLOWS[recipe.flow].check(spec)
    spec.rival = make_rival(spec)
    spec.first_weights = source and (source[1], f"init_from={source[0].path}")
    settings, policies = as_dict(spec.config), parts.get("policies")
    settings["wrappers"] = tuple(map(names.name_of, spec.config.wrappers))
    lost = [key for key, value in settings.items() if not is_plain(value)]
    about = {
        "algo": spec.name,
        "recipe": catalog.import_name(recipe),
        "env": names.name_of(env),
        "env_id": spec.env.info.id,
        "packages": spec.env.info.packages,
        **{key: names.name_of(parts.get(key)) for key in ("eval_env", "model", "policy_for")},
        "init_from": source and str(source[0].path),
        "config": {key: repr(value) if key in lost else value for key, value in settings.items()},
        "not_stored": lost,
        "policies": policies and {n: _differences(spec, n, policies[n]) for n in policies},
    }
    return spec, about


def prepare_in(
    folder: RunFolder | None,
    algo: Any,
    env: Any,
    config: Any,
    init_from: InitFrom | None,
    **parts: Any,
) -> tuple[RunSpec, dict[str, Any]]:
    """As `prepare`. If the folder holds this run, its settings stand where the user gave none."""
    recipe = catalog.find(algo)
    catalog.refuse_foreign_settings(recipe, config)
    if folder and init_from:
        source, home = init_from.path.resolve(), folder.path.resolve()
        if source.is_relative_to(home):
            raise ValueError(f"init_from is in the run_dir {home}. Choose another run_dir.")
    if not (folder and checkpoints.in_run(folder.path)):
        return prepare(algo, env, config, init_from, **parts)
    checkpoint = checkpoints.load(folder.path, lambda found: found)
    checkpoint.check_same_run({"algo": catalog.short_name(recipe), "env": names.name_of(env)})
    config = stored.resumed(checkpoint, recipe.Config, config, keeps_device=False)
    parts["policies"] = stored.policies(checkpoint, parts.get("policies"))
    spec, about = prepare(algo, env, config, **parts)
    return spec, {**about, "init_from": checkpoint.about.get("init_from")}


def _differences(spec: RunSpec, name: str, given: Any) -> dict[str, Any]:
    """How a policy differs from the run. With another recipe, that is in each of its settings."""
    own, common = spec.policies[name], as_dict(spec.config)
    entry: dict[str, Any] = {"train": name in spec.trained}
    if name in spec.phases:
        entry["phase_steps"] = spec.phases[name]
    if own.recipe is not spec.recipe:
        entry |= {"algo": catalog.short_name(own.recipe), "recipe": catalog.import_name(own.recipe)}
        common = {field.name: common[field.name] for field in dataclasses.fields(RunConfig)}
    if own.recipe is not spec.recipe or "model" in as_dict(given):
        entry["model"] = names.name_of(own.model)
    return entry | {
        key: value
        for key, value in as_dict(own.config).items()
        if is_plain(value) and (key not in common or value != common[key])
    }


def _memory_mismatch(saved: dict[str, Any], recipe: Recipe) -> str | None:
    """Found here, or it would pass for damage, and an older checkpoint would be taken."""
    if not isinstance(recipe, OffPolicy):
        return None
    changed = [key for key in recipe.memory_settings if saved[key] != getattr(recipe.config, key)]
    return ", ".join(f"{key}={saved[key]}" for key in changed)


class Training:
    """Owns the policies, their learners and the flow. A `Run` calls it, round by round."""

    def __init__(self, spec: RunSpec, about: dict[str, Any]) -> None:
        self.spec, self.about = spec, about
        check_sizes(spec)
        self.recipes = spec.build_recipes(spec.config.device)
        self.nets = {name: recipe.net for name, recipe in self.recipes.items()}
        if spec.first_weights:  # before the learners copy their targets from them
            stored.load_weights(self.nets, *spec.first_weights)
            spec.first_weights = None  # samplers need no copy
        datasets.attach([self.recipes[name] for name in spec.trained], spec.env.is_atari)
        with seeded(spec.config.seed, 0), torch_threads(1):
            self.learners = {name: Learner(self.recipes[name]) for name in spec.trained}
        self._tensors = [t for net in self.nets.values() for t in (*net.parameters(), net.var)]
        spaces = [leaf for each in spec.policies.values() for _, leaf in leaves(each.obs)]
        # For a small network, more threads cost more than they give.
        self._threads = spec.config.threads or (None if any(map(is_image, spaces)) else 1)
        self._restores = 0
        self._set_progress(0)
        self.flow = FLOWS[spec.recipe.flow](spec, self.recipes, self.learners)

    def round(self, steps: int) -> Round:
        with torch_threads(self._threads):
            now = Progress(steps, self._restores, self.flow.env_attributes)
            done = self._despite_outages(self.flow.round, now)
            self._check_finite()
        self._set_progress(steps + done.steps)
        return done._replace(learning_s=sum(each.take_seconds() for each in self.learners.values()))

    def evaluate(
        self, steps: int, seeds: list[int], explore: bool, seconds: float
    ) -> list[Episode]:
        with torch_threads(self._threads):
            return self._despite_outages(self.flow.evaluate, steps, seeds, explore, seconds)

    def write(self, folder: Path, memories: bool) -> None:
        self._check_finite()
        policy.write(folder, self.recipes, self.spec.trained, self.spec.team)
        files.write(folder / _LEARNERS, {n: each.state_dict() for n, each in self.learners.items()})
        if memories:
            self.flow.save_memories(folder)

    def read(self, checkpoint: Checkpoint) -> None:
        """All of it or none."""
        problem = f"The checkpoint {checkpoint.path} does not fit this trainer"
        if (algo := checkpoint.trainer_about()["algo"]) != self.about["algo"]:
            raise ValueError(f"{problem}: it is from {algo}, and this is {self.about['algo']}.")
        policies = checkpoint.read(policy.FILE)["policies"]
        memories = checkpoint.memories if self.spec.config.checkpoint_memory else None
        saved = {
            name: migrations.learner_state(state, checkpoint.version)
            for name, state in checkpoint.read(_LEARNERS).items()
        }
        if (policies.keys(), [*saved]) != (self.nets.keys(), [*self.learners]):
            raise ValueError(
                f"{problem}: it has the policies {[*policies]}, and trains {[*saved]}."
            )
        for name, recipe in self.recipes.items():
            old, new = (about_policy(each, name)["algo"] for each in (checkpoint.about, self.about))
            if old != new:
                raise ValueError(f"{problem}: its policy {name!r} is from {old}, and not {new}.")
            if difference := states.mismatch(recipe.net, policies[name]["weights"]):
                raise ValueError(f"{problem}: {difference}. Use the same env and model.")
            actions = rebuild(policies[name]["spaces"][1])
            if checkpoint.about["env"] is None and actions != recipe.net._actions.space:
                raise ValueError(
                    f"{problem}: it was trained without an env, for actions in {actions}. Train "
                    "again with the env, or act with load_policy."
                )
            if memories and (difference := _memory_mismatch(policies[name]["config"], recipe)):
                raise ValueError(f"{problem}: its replay memory needs {difference}.")
            if name in saved and (difference := self.learners[name].mismatch(saved[name])):
                raise ValueError(f"{problem}: {difference}. Use the same recipe and settings.")
        with reading(checkpoint.path):
            use_memories = self.flow.read_memories(memories)
        with states.all_or_nothing(*self.nets.values(), *self.learners.values()):
            for name, net in self.nets.items():
                net.load_state_dict(policies[name]["weights"])
            for name, learner in self.learners.items():
                learner.load_state_dict(saved[name])
            use_memories()
        for learner in self.learners.values():
            learner.updated_until = checkpoint.counters["steps"]
            if not memories and isinstance(learner.recipe, OffPolicy):  # it has to fill again
                learner.updated_until += learner.recipe.config.learning_starts
        self._restores += 1
        self._set_progress(checkpoint.counters["steps"])

    def close(self) -> None:
        with ExitStack() as stack:
            for learner in self.learners.values():
                stack.callback(learner.close)
            self.flow.close()

    def _despite_outages(self, work: Callable[..., T], *args: Any) -> T:
        """Actors end for good when their owner is cut off from the cluster, so make new ones."""
        for _ in range(self.spec.config.max_restarts):
            try:
                return work(*args)
            except xrl.ActorDiedError as error:
                if not error._has_ended:
                    raise
                self.flow.replace_actors(str(error).partition("\n")[0])
        return work(*args)

    def _set_progress(self, steps: int) -> None:
        for recipe in self.recipes.values():
            set_progress(recipe, steps)
        for name, learner in self.learners.items():
            learner.is_paused = name in self.spec.paused(steps)

    def _check_finite(self) -> None:
        with torch.no_grad():
            if not torch.stack([tensor.sum() for tensor in self._tensors]).isfinite().all():
                raise FloatingPointError("the weights are no longer finite")
