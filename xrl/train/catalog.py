"""Finds the recipe that a user or a checkpoint names, and checks that it is whole."""

import dataclasses
import inspect
import re
from pathlib import Path
from typing import Any, get_args

from xrl.train import recipes
from xrl.train.config import fields, names
from xrl.train.config.checks import chosen, nearest
from xrl.train.learning.recipe import FlowName, Recipe, missing
from xrl.train.nets.base import Net

#: The built-in recipes, by the names that commands and checkpoints use.
RECIPES: dict[str, type[Recipe]] = {
    re.sub("(?<=[a-z]{2})(?=[A-Z])", "_", name).lower(): getattr(recipes, name)
    for name in recipes.__all__
}
_BEST_KNOWN = "ppo", "dqn", "sac", "bc"


def find(algo: object) -> type[Recipe]:
    """From a built-in algorithm's name, a recipe, or a recipe's `module:name`."""
    if isinstance(algo, str) and ":" in algo:
        algo = names.resolve(algo.strip())
    elif isinstance(algo, str):
        for name, recipe in RECIPES.items():
            if name.replace("_", "") == re.sub("[-_]", "", algo.strip().lower()):
                return recipe
        raise ValueError(nearest("algorithm", algo, RECIPES) + " For your own: module:Class.")
    if not (isinstance(algo, type) and issubclass(algo, Recipe)):
        raise TypeError(
            f"The algorithm is a name such as 'ppo', or a subclass of a recipe such as "
            f"xrl.train.recipes.PPO, not {algo!r:.80}."
        )
    _check(algo)
    return algo


def short_name(recipe: type[Recipe]) -> str:
    """It is the same whether a user's recipe is in the main script or imported from it."""
    return next((name for name, each in RECIPES.items() if each is recipe), recipe.__name__)


def refuse_foreign_settings(recipe: type[Recipe], config: Any) -> None:
    """Another algorithm's setting is no misspelling, so the nearest name would mislead."""
    for key in chosen(recipe.Config, config):
        if key in recipe.Config.__dataclass_fields__:
            continue
        owners = [name for name, each in RECIPES.items() if key in each.Config.__dataclass_fields__]
        if owners:
            examples = [name for name in _BEST_KNOWN if name in owners] or owners[:2]
            raise ValueError(
                f"There is no setting {key!r} in {short_name(recipe)}. It is for another "
                f"algorithm, such as {' or '.join(examples)}."
            )


def import_name(recipe: type[Recipe]) -> str | None:
    return None if recipe in RECIPES.values() else names.name_of(recipe)


def recall(about: dict[str, Any], checkpoint: Path) -> type[Recipe]:
    """The recipe that a checkpoint was trained with."""
    if not about.get("recipe"):
        return find(about["algo"])
    return find(names.recall(about["recipe"], (Recipe,), "algo", checkpoint))


def _check(recipe: type[Recipe]) -> None:
    config, net = recipe.Config, getattr(recipe, "Net", None)
    if not (isinstance(net, type) and issubclass(net, Net)):
        raise missing(recipe, "Net, which says how it acts, such as xrl.train.parts.QNet")
    if recipe.loss is Recipe.loss and recipe.update is Recipe.update:
        raise missing(
            recipe, "loss(self, batch), which gives (loss, stats), or update(self, batch)"
        )
    if recipe.flow not in get_args(FlowName):
        known = get_args(FlowName)
        raise ValueError(f"In {recipe.__name__}: {nearest('flow', recipe.flow, known)}")
    parent = next(base for base in recipe.__mro__[1:] if issubclass(base, Recipe))
    is_config = isinstance(config, type) and issubclass(config, fields.Config)
    if not (is_config and "__dataclass_fields__" in vars(config)):
        raise TypeError(
            f"The settings of {recipe.__name__} must be a dataclass. Write "
            f"@dataclass(frozen=True, kw_only=True) above class Config({parent.__name__}.Config)."
        )
    for field in dataclasses.fields(config):
        if field.default is field.default_factory is dataclasses.MISSING:
            raise TypeError(f"The setting {field.name} of {recipe.__name__} needs a default.")
        if field.name in vars(config) and field.name not in inspect.get_annotations(config):
            raise TypeError(
                f"The default of {field.name} in {recipe.__name__} would be ignored. Give it a "
                f"type, as in `{field.name}: float = ...`."
            )
