"""`python -m benchmarks.learning_workloads ALGO ENV STEPS SEED FOLDER` trains one seed of a row."""

import sys

from benchmarks.isolation import deliver
from xrl.train import Trainer


def main(algo: str, env: str, steps: str, seed: str, folder: str) -> None:
    config = {"seed": seed, "eval_every": int(steps) // 10, "eval_episodes": 5}
    with Trainer(algo, env, config, run_dir=folder, resume=True) as trainer:
        trainer.fit(int(steps))
        deliver(trainer.evaluate(30)["episode_reward_mean"])  # on other seeds than fit's


if __name__ == "__main__":
    main(*sys.argv[1:])
