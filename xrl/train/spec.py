"""All that a process needs to take part in a run. Making one checks what the user gave."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from xrl.train.catalog import short_name
from xrl.train.config.checks import as_dict, make_config, merged, nearest
from xrl.train.config.fields import Config, RunConfig
from xrl.train.envs.maker import EnvMaker
from xrl.train.learning.off_policy import OffPolicy
from xrl.train.learning.on_policy import OnPolicy
from xrl.train.learning.paths import PathReplay
from xrl.train.learning.recipe import ModelMaker, Recipe, preset_of
from xrl.train.nets.actions import ActionLayout
from xrl.train.nets.base import Net
from xrl.train.nets.spaces import Space
from xrl.train.policy_options import PolicyOptions, checked_policies
from xrl.train.run.results import DEFAULT_POLICY
from xrl.train.torch_state import seeded, torch_threads

_EPISODES_TRIED = 32  # in which `policy_for` shows which agents each policy plays


class PolicySpec(NamedTuple):
    """One policy's recipe, and its arguments."""

    config: Config
    obs: Space
    actions: Space
    model: ModelMaker | None
    recipe: type[Recipe]

    @property
    def hindsight_goals(self) -> int:
        """The copies of each step that are stored with other goals."""
        config = self.config
        return config.her_goals if isinstance(config, OffPolicy.Config) and config.her else 0


class Rival(NamedTuple):
    """In each episode one trained agent plays, in turn, and the rival plays all the others."""

    spec: "RunSpec"
    stand_ins: dict[str, str]  # for each policy, the name of what plays in its place
    nets: dict[str, Net]  # of the stand-ins that are not the run's own policies

    def seat(self, episode: int) -> Any:
        spec, agents = self.spec, [*self.spec.env.info.agents]
        trained = [each for each in agents if spec.policy_for(each, episode) in spec.trained]
        return (trained or agents)[episode % len(trained or agents)]

    def policy_for(self, agent: Any, episode: int) -> str:
        own = self.spec.policy_for(agent, episode)
        return own if agent == self.seat(episode) else self.stand_ins[own]


class RunSpec:
    """Owns the checked arguments of `Trainer`. Each sampler gets a copy, and builds from it."""

    def __init__(
        self,
        recipe: type[Recipe],
        name: str,
        env: Any,
        config: Any,
        model: Any = None,
        policies: Any = None,
        policy_for: Callable[[Any, int], str] | None = None,
        eval_env: Any = None,
    ) -> None:
        self.recipe, self.name = recipe, name
        own, as_team = make_config(recipe.Config, config), recipe.Net._team
        self.env = self.eval_env = EnvMaker(env, own, as_team)
        if eval_env is not None:
            self.eval_env = EnvMaker(eval_env, own, as_team, like=self.env)
        preset = self.env.info.family if own.preset == "auto" else own.preset
        config = make_config(recipe.Config, config, preset_of(recipe, preset))
        self.config = dataclasses.replace(config, preset=preset)
        #: Who the trained policies play in evaluations, with `eval_against`.
        self.rival: Rival | None = None
        #: With `init_from`: each policy's weights, and where they are from.
        self.first_weights: tuple[dict[str, Any], str] | None = None
        self._chooser = policy_for
        given = {DEFAULT_POLICY: {}} if policies is None else policies
        self._policies = checked_policies(given, recipe, model)
        self.trained = [name for name, each in self._policies.items() if each.train]
        #: The policies that learn in turn, and for how many env steps each does.
        self.phases = {
            n: each.phase_steps for n, each in self._policies.items() if each.phase_steps
        }
        if not self.trained:
            raise ValueError(f"{name} trains at least one policy, not 0.")
        agents, self.team, vector_size, *_ = self.env.info
        #: Whether training steps all of a sampler's envs as one array.
        self.is_vectorized = [*agents] == [None] and not self.team and len(self._policies) == 1
        self._check_env_settings()
        if vector_size:
            total = vector_size * max(self.config.num_workers, 1)
            self.config = dataclasses.replace(self.config, num_envs=total)
        if _shapes(self.eval_env.info.agents) != _shapes(agents):
            raise ValueError(f"eval_env must have the same agents and spaces as env: {agents}.")
        self._check_phases()
        spaces = self._spaces_by_policy(agents)
        self.policies = {
            name: PolicySpec(self._config_of(name, each), *spaces[name], each.model, each.recipe)
            for name, each in self._policies.items()
        }
        for name, policy in self.policies.items():
            self._check_fit(name, policy)

    def paused(self, steps: int) -> set[str]:
        """The policies that wait for their phase, after this many env steps."""
        place = steps % (sum(self.phases.values()) or 1)
        for name, length in self.phases.items():
            if place < length:
                return self.phases.keys() - {name}
            place -= length
        return set()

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

    def has_other_settings(self, policies: Any) -> bool:
        """Whether this value of the argument `policies` would change a policy's settings."""
        options = checked_policies(policies or {}, self.recipe, None)
        return any(
            self._config_of(n, each) != self.policies[n].config for n, each in options.items()
        )

    def build_recipes(self, device: str = "cpu") -> dict[str, Recipe]:
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(
                f"device cannot be {device!r}: {cause}. To train without it, set device='cpu'."
            ) from None
        with seeded(self.config.seed), torch_threads(1):  # orthogonal weights depend on the count
            return {
                name: each.recipe(each.config, each.obs, each.actions, each.model, device)
                for name, each in self.policies.items()
            }

    def _check_env_settings(self) -> None:
        config, makers = self.config, (self.env, self.eval_env)
        if not self.is_vectorized and (config.env_actors or any(m.info.num_envs for m in makers)):
            raise ValueError(
                "A vector env, or env_actors, works with one agent and one policy. Give a "
                "function that makes a single env, and use num_workers."
            )
        if config.num_workers and any(maker.instance is not None for maker in makers):
            raise ValueError(
                "A vector env cannot be sent to samplers. Set num_workers=0, or give a function "
                "that makes one, for each sampler to call."
            )
        for key in ("max_episode_len", "env_actors", "step_timeout"):
            if self.env.info.num_envs and getattr(config, key):
                raise ValueError(f"{key} does not apply to a vector env. Set it as you make that.")
        if config.step_timeout and not (config.num_workers or config.env_actors):
            raise ValueError(
                "step_timeout needs num_workers of 1 or more: only an actor can be ended."
            )

    def _check_phases(self) -> None:
        if self.phases and (len(self.phases) < 2 or self.phases.keys() - self.trained):
            raise ValueError(
                "phase_steps is for two or more trained policies, which then learn in turn. "
                f"{[*self.phases]} have it, and {self.trained} are trained."
            )
        rollout = self.config.num_envs * self.config.rollout_length
        for name, length in self.phases.items():
            if length < rollout:  # its phase could always fall between two rollouts
                raise ValueError(
                    f"phase_steps of the policy {name!r} is {length}, and must be at least "
                    f"num_envs * rollout_length, which is {rollout}."
                )

    def _config_of(self, name: str, options: PolicyOptions) -> Config:
        """With another recipe than the run's, it takes only the settings for the whole run."""
        common, recipe = as_dict(self.config), options.recipe
        whole_run = {field.name: common[field.name] for field in dataclasses.fields(RunConfig)}
        for key in whole_run:
            if key in options.settings:
                raise ValueError(
                    f"{key} is for the whole run, so the policy {name!r} cannot set it."
                )
        if recipe is self.recipe:
            return make_config(recipe.Config, merged(common, options.settings))
        preset = preset_of(recipe, self.config.preset)
        return make_config(recipe.Config, options.settings | whole_run, preset)

    def _spaces_by_policy(self, agents: dict[Any, Any]) -> dict[str, tuple[Space, Space]]:
        first_agent: dict[str, Any] = {}
        for episode in range(_EPISODES_TRIED):
            for agent, spaces in agents.items():
                name = self.policy_for(agent, episode)
                other = first_agent.setdefault(name, agent)
                if agents[other] != spaces:
                    raise ValueError(
                        f"The agents {other!r} and {agent!r} have different spaces, so they cannot "
                        f"share the policy {name!r}. Give policies= and policy_for=."
                    )
        return {name: agents[first_agent.get(name, next(iter(agents)))] for name in self._policies}

    def _check_fit(self, policy_name: str, policy: PolicySpec) -> None:
        recipe, config = policy.recipe, policy.config
        name, net = short_name(recipe), recipe.Net
        clash = f"The policy {policy_name!r} cannot use {name} in a run of {self.name}"
        if net._team is not self.recipe.Net._team:
            raise ValueError(f"{clash}: an algorithm for a team plays all the agents itself.")
        if policy_name in self.trained and recipe.flow != self.recipe.flow:
            raise ValueError(
                f"{clash}: its flow is {recipe.flow}, and the run's is {self.recipe.flow}. "
                "Train algorithms of one flow together."
            )
        if not isinstance(ActionLayout(policy.actions).flat, net.action_spaces):
            kinds = " or ".join(kind.__name__ for kind in net.action_spaces)
            raise ValueError(
                f"{name} needs {kinds} actions, and this env's are {policy.actions}. "
                "ppo takes any kind."
            )
        if config.model_config.lstm and not (net._takes_lstm and issubclass(recipe, OnPolicy)):
            raise ValueError(f"{name} has no LSTM. Use pg, a2c, a3c, ppo, impala or appo.")
        if self.team and config.normalize_obs:
            raise ValueError(f"{name} has no normalize_obs. Scale the observations in the env.")
        if policy.hindsight_goals:
            if self.env.goal_problem:
                raise ValueError(f"her=True needs a goal env, and {self.env.goal_problem}.")
            if issubclass(recipe, PathReplay) or not self.is_vectorized:
                raise ValueError(
                    "her=True is for one policy that replays single steps, as dqn and sac do."
                )


def _shapes(agents: dict[Any, tuple[Space, Space]]) -> dict[Any, Any]:
    return {agent: (obs.shape, actions) for agent, (obs, actions) in agents.items()}
