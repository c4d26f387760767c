"""What every flow has: samplers, learners, and the means to evaluate and to save."""

import copy
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from xrl.train.flows.actor_group import ActorGroup
from xrl.train.learning.learner import Learner
from xrl.train.learning.recipe import Recipe, missing
from xrl.train.run.results import Episode, Means, Round
from xrl.train.sampling.sampler import EnvAttributes, Progress, Sample, Sampler
from xrl.train.spec import RunSpec


class Flow:
    """Owns the samplers, and passes their work to the learners. `Training` calls it."""

    sampler_class: ClassVar[type[Sampler]] = Sampler
    #: What it needs of a recipe, beyond `Recipe`'s own.
    settings: ClassVar[tuple[str, ...]] = ()
    methods: ClassVar[tuple[str, ...]] = ()
    one_learner: ClassVar[bool] = False

    def __init__(
        self, spec: RunSpec, recipes: dict[str, Recipe], learners: dict[str, Learner]
    ) -> None:
        self.config: Any = spec.config  # with this flow's `settings`
        self.nets, self.learners = {name: each.net for name, each in recipes.items()}, learners
        count = self.config.num_workers
        options = {**self.config.worker_options, "max_restarts": self.config.max_restarts}
        own = None if count else recipes
        self.samplers = ActorGroup(self.sampler_class, count, spec, own, **options)
        self._restarts: dict[int, int] = {}  # by sampler
        self.env_attributes = EnvAttributes(0, {})

    @classmethod
    def check(cls, spec: RunSpec) -> None:
        """Refuse a run that it cannot serve, before any actor starts."""
        own = [(spec.policies[name].recipe, spec.policies[name].config) for name in spec.trained]
        for recipe, config in [(spec.recipe, spec.config), *own]:
            known = {field.name for field in dataclasses.fields(config)}
            lacking = [f"the setting {name}" for name in cls.settings if name not in known]
            lacking += [f"the method {name}" for name in cls.methods if not hasattr(recipe, name)]
            if lacking:
                raise missing(recipe, f"{' and '.join(lacking)}, for flow={recipe.flow!r}")
        if cls.one_learner and len(spec.trained) > 1:
            raise ValueError(f"{spec.name} trains exactly one policy, not {len(spec.trained)}.")

    def round(self, now: Progress) -> Round:
        """Sample once, and learn from it."""
        raise NotImplementedError

    def evaluate(
        self, steps: int, seeds: list[int], explore: bool, seconds: float
    ) -> list[Episode]:
        weights, numbered = self.weights(), list(enumerate(seeds))
        # Each sampler's seeds are consecutive, as a vector env's are.
        size = -(-len(seeds) // len(self.samplers))
        shares = [dict(numbered[start : start + size]) for start in range(0, len(seeds), size)]
        calls = [
            self.samplers.call(index, "evaluate", weights, steps, share, explore, seconds)
            for index, share in enumerate(shares)
        ]
        played = {number: episode for call in calls for number, episode in call.get().items()}
        return [played[number] for number in sorted(played)]

    def set_env_attr(self, name: str, value: Any) -> None:
        """If the envs refuse it, it is not tried again."""
        version, values = self.env_attributes
        attributes = EnvAttributes(version + 1, {**values, name: copy.deepcopy(value)})
        self.env_attributes = EnvAttributes(attributes.version, values)
        self.samplers.each("set_env_attributes", attributes)
        self.env_attributes = attributes

    def call_envs(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        shares = self.samplers.each("call_envs", self.env_attributes, name, args, kwargs)
        return [result for share in shares for result in share]

    def weights(self) -> Any:
        if self.samplers.is_local:
            return None
        return self.samplers.share({name: net.get_weights() for name, net in self.nets.items()})

    def save_memories(self, folder: Path) -> None:
        for index, learner in enumerate(self.learners.values()):
            if learner.recipe.memory is not None:
                learner.recipe.memory.save(folder / f"memory-{index}.npz")

    def read_memories(self, folder: Path | None) -> Callable[[], None]:
        """Check the saved memories, and give a function that puts them to use.

        Without a folder they are empty.
        """
        memories = [learner.recipe.make_memory() for learner in self.learners.values()]
        for index, memory in enumerate(memories):
            if folder and memory is not None:
                memory._load_newest(folder / f"memory-{index}.npz")

        def use() -> None:
            for learner, memory in zip(self.learners.values(), memories, strict=True):
                learner.recipe.memory = memory

        return use

    def restart_samplers(self) -> None:
        self.samplers.close()
        self.samplers.start()
        self._restarts.clear()

    def replace_actors(self, reason: str) -> None:
        """For when they have all ended, as they do if this process is cut off from the cluster."""
        self.restart_samplers()
        self._restarts = dict.fromkeys(range(len(self.samplers)), -1)  # so that each counts as one
        self.samplers.deaths.append(reason)

    def close(self) -> None:
        self.samplers.close()

    def _report(self, samples: dict[int, Sample], stats: dict[str, Means], lag: int = 0) -> Round:
        """End a round. Only now does normalisation move, so learning saw what sampling saw."""
        restarts = 0
        for index, sample in samples.items():
            restarts += sample.restarts - self._restarts.get(index, 0)
            self._restarts[index] = sample.restarts
            for name, moments in sample.obs_stats.items():
                if not self.learners[name].is_paused:
                    moments.add_to(self.nets[name].seen, self.nets[name].mean, self.nets[name].var)
            for name, moments in sample.return_stats.items():
                moments.add_to(*self.nets[name].returns)
        deaths, self.samplers.deaths = self.samplers.deaths, []
        episodes = [episode for sample in samples.values() for episode in sample.episodes]
        steps = sum(sample.steps for sample in samples.values())
        seconds = sum(sample.seconds for sample in samples.values()) / max(len(samples), 1)
        return Round(steps, episodes, stats, lag, restarts, deaths, sampling_s=seconds)
