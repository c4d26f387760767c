"""What every flow has: samplers, learners, and the means to evaluate and to save."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from xrl.train.flows.actor_group import ActorGroup
from xrl.train.nets.base import Net
from xrl.train.run.results import Episode, Round, Stats
from xrl.train.sampling.sampler import Progress, Sample, Sampler
from xrl.train.spec import RunSpec


class Flow:
    SAMPLER: ClassVar[type[Sampler]] = Sampler

    def __init__(self, plan: RunSpec, nets: dict[str, Net], learners: dict[str, Any]) -> None:
        self.config: Any = plan.config
        self.nets, self.learners = nets, learners
        count = self.config.num_workers
        options = {**self.config.worker_options, "max_restarts": self.config.max_restarts}
        self.samplers = ActorGroup(self.SAMPLER, count, plan, None if count else nets, **options)
        self._incarnations: dict[int, int] = {}

    def round(self, now: Progress) -> Round:
        """Sample once, and learn from it."""
        raise NotImplementedError

    def evaluate(self, steps: int, seeds: list[int], explore: bool) -> list[Episode]:
        weights, numbered, count = self.weights(), list(enumerate(seeds)), len(self.samplers)
        calls = [
            self.samplers.call(i, "evaluate", weights, steps, dict(numbered[i::count]), explore)
            for i in range(min(count, len(seeds)))
        ]
        played = {number: episode for call in calls for number, episode in call.get().items()}
        return [played[number] for number, _ in numbered]

    def weights(self) -> Any:
        if self.samplers.is_local:
            return None
        return self.samplers.share({name: net.get_weights() for name, net in self.nets.items()})

    def save_memories(self, folder: Path) -> None:
        for index, learner in enumerate(self.learners.values()):
            if learner.memory is not None:
                learner.memory.save(folder / f"memory-{index}.npz")

    def read_memories(self, folder: Path) -> Callable[[], None]:
        """Check the saved memories, and give a function that puts them to use."""
        loaded = []
        for index, learner in enumerate(self.learners.values()):
            if learner.memory is not None:
                loaded.append((learner, learner.new_memory()))
                loaded[-1][1].load(folder / f"memory-{index}.npz")

        def use() -> None:
            for learner, memory in loaded:
                learner.memory = memory

        return use

    def close(self) -> None:
        self.samplers.close()

    def _report(
        self, samples: dict[int, Sample], stats: dict[str, list[Stats]], lag: int = 0
    ) -> Round:
        """End a round. Only now does normalisation move, so learning saw what sampling saw."""
        restarts = 0
        for index, sample in samples.items():
            restarts += sample.incarnation - self._incarnations.get(index, 0)
            self._incarnations[index] = sample.incarnation
            for name, moments in sample.moments.items():
                self.nets[name].absorb(moments)
        deaths, self.samplers.deaths = self.samplers.deaths, []
        episodes = [episode for sample in samples.values() for episode in sample.episodes]
        return Round(sum(s.steps for s in samples.values()), episodes, stats, lag, restarts, deaths)
