"""`python -m benchmarks.learning_workloads TASK ALGORITHM` trains once with each seed."""

import sys
from typing import Any

from benchmarks.isolation import deliver
from benchmarks.learning import SEEDS, TASKS, Task
from xrl.train import Trainer


class Curve(list[dict[str, Any]]):
    def on_iteration(self, trainer: Trainer, result: dict[str, Any]) -> None:
        self.append({k: v for k, v in result.items() if k.endswith(("_total", "reward_mean"))})


def train(task: Task, algo: str, seed: int, **changes: Any) -> dict[str, Any]:
    curve = Curve()
    config = {"seed": seed, "eval_every": task.eval_every, "eval_episodes": 30, **changes}
    with Trainer(algo, task.env, config, hooks=[curve]) as trainer:
        result = trainer.fit(task.budgets[algo], reward=task.enough)
        score = trainer.evaluate(100)["episode_reward_mean"]  # on other seeds than fit's
    return {"score": score, "steps": result["timesteps_total"], "curve": curve}


if __name__ == "__main__":
    deliver([train(TASKS[sys.argv[1]], sys.argv[2], seed) for seed in SEEDS])
