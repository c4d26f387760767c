"""All that a process needs to take part in a run. Making one checks what the user gave."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from xrl.train.config import names
from xrl.train.config.checks import as_dict, checked, make_config, merged, nearest
from xrl.train.config.fields import Config, RunConfig
from xrl.train.envs.maker import EnvMaker
from xrl.train.envs.team import Team, TeamAdapter
from xrl.train.nets.base import Net
from xrl.train.nets.spaces import Space
from xrl.train.run.results import DEFAULT_POLICY
from xrl.train.torch_state import seeded, torch_threads

_EPISODES_TRIED = 32  # in which `policy_for` shows which agents each policy plays


class Recipe(NamedTuple):
    """The parts of one algorithm."""

    name: str
    config: type[Config]
    net: type[Net]
    learner: type
    flow: type
    whole_episodes: bool = False  # whether it learns only from episodes that have ended
    one_learner: bool = False  # whether it trains only one policy


class PolicySpec(NamedTuple):
    """The arguments of one policy's net."""

    obs: Space
    actions: Space
    config: Config
    model: Callable[..., Any] | None


class RunSpec:
    def __init__(
        self,
        recipe: Recipe,
        env: Any,
        config: Any,
        model: Any = None,
        policies: Any = None,
        policy_for: Callable[[Any, int], str] | None = None,
        eval_env: Any = None,
    ) -> None:
        self.recipe, self.config = recipe, make_config(recipe.config, config)
        as_team = recipe.name == "qmix"
        self.env = EnvMaker(env, self.config, as_team)
        self.eval_env = self.env if eval_env is None else EnvMaker(eval_env, self.config, as_team)
        self._chooser = policy_for
        self._policies = _checked_policies({DEFAULT_POLICY: {}} if policies is None else policies)
        self.trained = [name for name, each in self._policies.items() if each.pop("train")]
        if not self.trained or (recipe.one_learner and len(self.trained) > 1):
            wanted = "exactly" if recipe.one_learner else "at least"
            raise ValueError(f"{recipe.name} trains {wanted} one policy, not {len(self.trained)}.")
        agents, self.team = _look_at(self.env)
        if eval_env is not None and _shapes(_look_at(self.eval_env)[0]) != _shapes(agents):
            raise ValueError(f"eval_env must have the same agents and spaces as env: {agents}.")
        if isinstance(model, torch.nn.Module) or not (model is None or _is_maker(model)):
            raise TypeError(
                "model is a class or function that takes (observation_space, action_space), "
                f"not {model!r:.80}."
            )
        model = names.resolve(model) if isinstance(model, str) else model
        self.blueprints = {
            name: PolicySpec(*spaces, self._config_of(name), model)
            for name, spaces in self._spaces_by_policy(agents).items()
        }
        for blueprint in self.blueprints.values():
            self._check_fit(blueprint)

    def policy_for(self, agent: Any, episode: int) -> str:
        if self._chooser:
            name = self._chooser(agent, episode)
        else:
            name = next(iter(self._policies)) if len(self._policies) == 1 else agent
        if name not in self._policies:
            raise ValueError(
                f"policy_for(agent_id, episode) must name a policy for the agent {agent!r}. "
                + nearest("policy", name, self._policies)
            )
        return name

    def build_nets(self, device: str = "cpu") -> dict[str, Net]:
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(
                f"device cannot be {device!r}: {cause}. To train without it, set device='cpu'."
            ) from None
        with seeded(self.config.seed), torch_threads(1):  # orthogonal weights depend on the count
            return {n: self.recipe.net(*each).to(device) for n, each in self.blueprints.items()}

    def build_learners(self, nets: dict[str, Net]) -> dict[str, Any]:
        with seeded(self.config.seed, 0):
            return {name: self.recipe.learner(nets[name]) for name in self.trained}

    def _config_of(self, name: str) -> Config:
        changes = self._policies[name]
        for key in (field.name for field in dataclasses.fields(RunConfig)):
            if key in changes:
                raise ValueError(
                    f"{key} is for the whole run, so the policy {name!r} cannot set it."
                )
        return make_config(self.recipe.config, merged(as_dict(self.config), changes))

    def _spaces_by_policy(self, agents: dict[Any, Any]) -> dict[str, tuple[Space, Space]]:
        players: dict[str, Any] = {}
        for episode in range(_EPISODES_TRIED):
            for agent, spaces in agents.items():
                name = self.policy_for(agent, episode)
                other = players.setdefault(name, agent)
                if agents[other] != spaces:
                    raise ValueError(
                        f"The agents {other!r} and {agent!r} have different spaces, so they cannot "
                        f"share the policy {name!r}. Give policies= and policy_for=."
                    )
        return {name: agents[players.get(name, next(iter(agents)))] for name in self._policies}

    def _check_fit(self, blueprint: PolicySpec) -> None:
        name, config, kinds = self.recipe.name, blueprint.config, self.recipe.net.ACTION_SPACES
        if not self.team and not isinstance(blueprint.actions, kinds):
            raise ValueError(
                f"{name} needs {' or '.join(kind.__name__ for kind in kinds)} actions, and this "
                f"env's are {blueprint.actions}. ppo takes Discrete, MultiDiscrete and Box."
            )
        if config.model_config.lstm and not hasattr(config, "sequence_length"):
            raise ValueError(f"{name} has no LSTM. Use pg, a2c, a3c, ppo, impala or appo.")
        if self.team and config.normalize_obs:
            raise ValueError("qmix has no normalize_obs. Scale the observations in the env.")


def _is_maker(value: Any) -> bool:
    return isinstance(value, str) or callable(value)


def _look_at(make: EnvMaker) -> tuple[dict[Any, tuple[Space, Space]], Team | None]:
    game = make(None)
    try:
        return game.spaces(), game.team if isinstance(game, TeamAdapter) else None
    finally:
        game.env.close()


def _shapes(agents: dict[Any, tuple[Space, Space]]) -> dict[Any, Any]:
    return {agent: (obs.shape, actions) for agent, (obs, actions) in agents.items()}


def _checked_policies(given: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"policies is a dict such as {{'main': {{}}}}, not {given!r:.80}.")
    policies = {name: as_dict(settings) for name, settings in given.items()}
    for settings in policies.values():
        settings["train"] = checked("train", settings.get("train", True), bool)
    return policies
