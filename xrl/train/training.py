"""One algorithm on one env: its nets, learners and flow, as the trainable of a run."""

from pathlib import Path
from typing import Any

import torch

from xrl.core import files
from xrl.core import state as states
from xrl.env.spaces import leaves
from xrl.train import catalog, policy
from xrl.train.config import names
from xrl.train.config.checks import as_dict
from xrl.train.nets.models import is_image
from xrl.train.run.checkpoints import Checkpoint, reading
from xrl.train.run.results import Episode, Round
from xrl.train.sampling.sampler import Progress
from xrl.train.spec import RunSpec
from xrl.train.torch_state import torch_threads

_LEARNERS = "learners.pt"


def prepare(algo: Any, env: Any, config: Any, **parts: Any) -> tuple[RunSpec, dict[str, Any]]:
    """The plan for these arguments of `Trainer`, and a description of them in plain values."""
    plan = RunSpec(catalog.find(algo), env, config, **parts)
    settings, policies = as_dict(plan.config), parts.get("policies")
    lost = [key for key, value in settings.items() if not _is_plain(value)]
    about = {
        "algo": plan.recipe.name,
        "env": names.name_of(env),
        **{key: names.name_of(parts.get(key)) for key in ("eval_env", "model", "policy_for")},
        "config": {key: repr(value) if key in lost else value for key, value in settings.items()},
        "not_stored": lost,
        "policies": policies and {name: _differences(plan, name) for name in policies},
    }
    return plan, about


def _differences(plan: RunSpec, name: str) -> dict[str, Any]:
    own, common = as_dict(plan.blueprints[name].config), as_dict(plan.config)
    changed = {
        key: value for key, value in own.items() if _is_plain(value) and value != common[key]
    }
    return {"train": name in plan.trained, **changed}


def _memory_mismatch(saved: dict[str, Any], now: dict[str, Any]) -> str | None:
    """Found here, or it would pass for damage, and an older checkpoint would be taken."""
    if saved.get("memory_size", 0) > now.get("memory_size", 0):
        return f"memory_size of at least {saved['memory_size']}"
    changed = [key for key in ("prioritized", "num_shards") if saved.get(key) != now.get(key)]
    return ", ".join(f"{key}={saved[key]}" for key in changed)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


class Training:
    def __init__(self, plan: RunSpec, about: dict[str, Any]) -> None:
        self.plan, self.about = plan, about
        self.nets = plan.build_nets(plan.config.device)
        self.learners = plan.build_learners(self.nets)
        self._tensors = [t for net in self.nets.values() for t in (*net.parameters(), net.var)]
        spaces = [leaf for each in plan.blueprints.values() for _, leaf in leaves(each.obs)]
        # For a small network, more threads cost more than they give.
        self._threads = plan.config.threads or (None if any(map(is_image, spaces)) else 1)
        self._restores = 0
        self._schedule(0)
        self.flow = plan.recipe.flow(plan, self.nets, self.learners)

    def round(self, steps: int) -> Round:
        with torch_threads(self._threads):
            done: Round = self.flow.round(Progress(steps, self._restores))
            self._check_finite()
        self._schedule(steps + done.steps)
        return done

    def evaluate(self, steps: int, seeds: list[int], explore: bool) -> list[Episode]:
        with torch_threads(self._threads):
            episodes: list[Episode] = self.flow.evaluate(steps, seeds, explore)
        return episodes

    def write(self, folder: Path) -> None:
        self._check_finite()
        policy.write(folder, self.nets, self.plan.trained, self.plan.team)
        rules = {name: learner.alg.state_dict() for name, learner in self.learners.items()}
        files.write(folder / _LEARNERS, rules)
        self.flow.save_memories(folder)

    def read(self, checkpoint: Checkpoint) -> None:
        """All of it or none."""
        problem = f"The checkpoint {checkpoint.path} does not fit this trainer"
        if (algo := checkpoint.trainer_about()["algo"]) != self.about["algo"]:
            raise ValueError(f"{problem}: it is from {algo}, and this is {self.about['algo']}.")
        policies, rules = checkpoint.read(policy.FILE)["policies"], checkpoint.read(_LEARNERS)
        if (policies.keys(), [*rules]) != (self.nets.keys(), [*self.learners]):
            raise ValueError(
                f"{problem}: it has the policies {[*policies]}, and trains {[*rules]}."
            )
        for name, net in self.nets.items():
            if difference := states.mismatch(net, policies[name]["weights"]):
                raise ValueError(f"{problem}: {difference}. Use the same env and model.")
            if difference := _memory_mismatch(policies[name]["config"], vars(net.config)):
                raise ValueError(f"{problem}: its replay memory needs {difference}.")
        with reading(checkpoint.path):
            use_memories = self.flow.read_memories(checkpoint.data)
        with states.all_or_nothing(*self.nets.values(), *(x.alg for x in self.learners.values())):
            for name, net in self.nets.items():
                net.load_state_dict(policies[name]["weights"])
            for name, learner in self.learners.items():
                learner.alg.load_state_dict(rules[name])
                learner.updated_until = checkpoint.counters["steps"]
            use_memories()
        self._restores += 1
        self._schedule(checkpoint.counters["steps"])

    def close(self) -> None:
        self.flow.close()

    def _schedule(self, steps: int) -> None:
        for net in self.nets.values():
            net.schedule(steps)

    def _check_finite(self) -> None:
        with torch.no_grad():
            if not torch.stack([tensor.sum() for tensor in self._tensors]).isfinite().all():
                raise FloatingPointError("the weights are no longer finite")
