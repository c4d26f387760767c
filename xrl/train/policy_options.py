"""The entries of `Trainer`'s argument `policies`: checked, and as a checkpoint describes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from xrl.train import catalog
from xrl.train.config import names
from xrl.train.config.checks import as_dict, checked
from xrl.train.config.fields import Count
from xrl.train.learning.recipe import ModelMaker, Recipe


class PolicyOptions(NamedTuple):
    recipe: type[Recipe]
    model: ModelMaker | None
    train: bool
    phase_steps: int | None  # how long it learns, each time that its turn comes
    settings: dict[str, Any]


def checked_policies(given: Any, recipe: type[Recipe], model: Any) -> dict[str, PolicyOptions]:
    """`recipe` and `model` are the run's. A policy with another recipe takes neither."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"policies is a dict such as {{'main': {{}}}}, not {given!r:.80}.")
    policies, model = {}, _checked_model(model)
    for name, entry in given.items():
        settings = as_dict(entry)
        own = catalog.find(settings.pop("algo", recipe))
        policies[name] = PolicyOptions(
            own,
            _checked_model(settings.pop("model", model if own is recipe else None)),
            checked("train", settings.pop("train", True), bool),
            checked("phase_steps", settings.pop("phase_steps", None), Count | None),
            settings,
        )
        catalog.refuse_foreign_settings(own, settings)
    return policies


def about_policy(about: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A stored run's `algo`, `recipe` and `model`, for one of its policies."""
    own = (about["policies"] or {}).get(name, {})
    return {key: own.get(key, about.get(key)) for key in ("algo", "recipe", "model")}


def _checked_model(model: Any) -> ModelMaker | None:
    if isinstance(model, str):
        model = names.resolve(model)
    if isinstance(model, torch.nn.Module) or not (model is None or callable(model)):
        raise TypeError(
            "model is a class or function that takes (observation_space, action_space), "
            f"not {model!r:.80}."
        )
    maker: ModelMaker | None = model
    return maker
