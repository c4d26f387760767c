"""What a new trainer takes from a stored run: its settings, or its weights."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from xrl.core import state as states
from xrl.train import catalog
from xrl.train.config import names
from xrl.train.config.checks import as_dict, chosen, make_config, merged
from xrl.train.config.fields import Config, RunConfig
from xrl.train.data.loading import BLANK
from xrl.train.nets.base import Net
from xrl.train.run import migrations
from xrl.train.run.checkpoints import Checkpoint

#: What the network sees. Weights are of no use under other values of these.
SEEN = {"atari", "info_mask", "model_config", "normalize_obs"}
#: The settings of a whole run that shape learning. The others say where it runs, and on what.
_LEARNING = {"preset", "num_envs", "rollout_length", "episodic_life", "fire_on_reset"} | SEEN
#: The other keys of a stored policy.
_NOT_SETTINGS = {"algo", "recipe", "model", "train", "phase_steps"}


def settings(checkpoint: Checkpoint, kind: type[Config]) -> dict[str, Any]:
    """The run's value of each setting, so that no preset applies. It lacks those of objects."""
    about = checkpoint.trainer_about()
    values = {**as_dict(kind()), **migrations.settings(about["config"])}
    known = {field.name for field in dataclasses.fields(kind)}.difference(about["not_stored"])
    return {key: value for key, value in values.items() if key in known}


def resumed(checkpoint: Checkpoint, kind: type[Config], given: Any, keeps_device: bool) -> Config:
    """The run's own settings, except for those that the user gave."""
    changes, values = chosen(kind, given), settings(checkpoint, kind)
    if not keeps_device:
        del values["device"]
    if changes.get("preset") == "auto":
        del changes["preset"]
    if "wrappers" not in changes:
        kinds = gym.Wrapper, gym.vector.VectorWrapper
        for name in values.get("wrappers", ()):
            names.recall(name, kinds, "wrappers", checkpoint.path)
    return make_config(kind, changes, values)


def restored(checkpoint: Checkpoint, present: Config, given: Any) -> Config | None:
    """`present` with the run's way of learning, or None if that is no different."""
    kind, now = type(present), as_dict(present)
    others = {field.name for field in dataclasses.fields(RunConfig)} - _LEARNING
    taken = {key: value for key, value in settings(checkpoint, kind).items() if key not in others}
    config = make_config(kind, given, {**now, **taken})
    ignored = {"preset", *chosen(kind, given).keys() - {"model_config"}}
    is_same = all(getattr(config, key) == getattr(present, key) for key in taken.keys() - ignored)
    return None if is_same else config


def recalled_policies(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """The run's argument `policies`, with the recipes and models that it names."""
    about, found = checkpoint.trainer_about(), {}
    for name, entry in (about["policies"] or {}).items():
        found[name] = own = {key: value for key, value in entry.items() if key != "recipe"}
        try:
            if "algo" in entry:
                own["algo"] = catalog.recall(entry, checkpoint.path)
            if entry.get("model"):
                own["model"] = recall("model", entry["model"], checkpoint.path)
        except ValueError as error:
            classes = " and ".join(filter(None, map(entry.get, ("recipe", "model"))))
            raise ValueError(
                f"The policy {name!r} used {classes or entry['algo']}. Pass policies= again, with "
                "the algo and model of each."
            ) from error
    return found or None


def policies(checkpoint: Checkpoint, given: Any, only: set[str] | None = None) -> Any:
    """`given`, where each policy with an algorithm of its own keeps its stored settings."""
    if not isinstance(given, Mapping):
        return given
    entries, result = checkpoint.trainer_about()["policies"] or {}, dict(given)
    for name in given.keys() & entries.keys():
        own, entry = as_dict(given[name]), entries[name]
        if "algo" in own and catalog.short_name(catalog.find(own["algo"])) == entry.get("algo"):
            kept = (only or entry.keys()) - _NOT_SETTINGS
            result[name] = merged({key: entry[key] for key in entry if key in kept}, own)
    return result


def without_memories(checkpoint: Checkpoint) -> dict[str, Any]:
    """Overrides for `Trainer.load` that need no memory, dataset or advisor, and fit a batch."""
    about = checkpoint.trainer_about()
    overrides: dict[str, Any] = {"checkpoint_memory": False}
    if "memory_size" in (config := about["config"]):
        overrides["memory_size"] = config["batch_size"] or 1
    if config.get("dataset"):
        overrides["dataset"] = BLANK
    if config.get("advisor"):
        overrides["advisor"] = None
    if own_policies := recalled_policies(checkpoint):
        for own in own_policies.values():
            if own.pop("memory_size", None):
                own["memory_size"] = own.get("batch_size", config["batch_size"]) or 1
            if own.get("dataset"):
                own["dataset"] = BLANK
        overrides["policies"] = own_policies
    return overrides


def for_fine_tuning(source: Checkpoint, kind: type[Config], given: Any) -> dict[str, Any]:
    """The user's settings, over those with which the source's network saw its env."""
    values = migrations.settings(source.trainer_about()["config"])
    return merged({key: values[key] for key in SEEN}, chosen(kind, given))


def load_weights(nets: Mapping[str, Net], weights: Mapping[str, Any], source: str) -> None:
    """Give each net the weights of its name. If there is only one policy's, give those to all."""
    for name, net in nets.items():
        if name not in weights and len(weights) > 1:
            raise ValueError(f"{source} has the policies {[*weights]}, and not {name!r}.")
        own, state = net.state_dict(), dict(weights.get(name) or next(iter(weights.values())))
        returns = state.pop("returns", own.get("returns"))  # only with `normalize_reward`
        state |= {"returns": returns} if "returns" in own else {}
        if difference := states.mismatch(net, state):
            raise ValueError(
                f"{source} has other shapes: {difference}. It needs a run with the same spaces, "
                "the same kind of algorithm and the same model."
            )
        net.load_state_dict(state)


def recall(key: str, name: str, checkpoint: Path) -> Any:
    """The env or the model that a checkpoint names."""
    if key == "policy_for":
        raise ValueError(
            f"The run used the function {name}. Pass it again, with policy_for= or --policy-for."
        )
    if key == "model":
        return names.recall(name, (torch.nn.Module,), key, checkpoint)
    if ":" not in name and not name.startswith("<"):
        return name  # a Gymnasium id
    kinds: tuple[type, ...] = (gym.Env,)
    with suppress(ImportError):
        zoo = __import__("pettingzoo")
        kinds += (zoo.AECEnv, zoo.ParallelEnv)
    return names.recall(name, kinds, key, checkpoint)
