import json

import numpy as np

#: Rounds of 32 steps, each of which is an iteration.
SMALL = {"num_envs": 4, "rollout_length": 8, "steps_per_iteration": 1, "batch_size": 32}


def score(trainer, episodes=30):
    return trainer.evaluate(episodes)["episode_reward_mean"]


def same(a, b):
    a, b = (each if isinstance(each, dict) else each.get_policy().get_weights() for each in (a, b))
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def saved_steps(run):
    return sorted(int(path.name[5:]) for path in run.glob("checkpoints/step_*"))


class Recorder:
    def __init__(self):
        self.episodes, self.iterations, self.evaluations, self.checkpoints = [], [], [], []

    def on_episode(self, trainer, result):
        self.episodes.append(result)

    def on_iteration(self, trainer, result):
        self.iterations.append(result)

    def on_evaluation(self, trainer, result):
        self.evaluations.append(result)

    def on_checkpoint(self, trainer, result):
        self.checkpoints.append(result)


class After:
    """A hook that does something once, after the first iteration to reach `steps`."""

    def __init__(self, steps, action):
        self.steps, self.action = steps, action

    def on_iteration(self, trainer, result):
        if self.action and result["timesteps_total"] >= self.steps:
            action, self.action = self.action, None
            action()
