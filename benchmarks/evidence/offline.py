"""Learning from datasets and demonstrations. Each seed has data of its own."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.evidence import SCORES, Claim, trained
from benchmarks.evidence.tasks import DeepChain

_RUN_STEPS = 4000  # SAC swings the pendulum up after about half of these


def _kept(name, make):
    """The path of a dataset, which `make(folder)` records once, beside the scores."""
    path = SCORES / "datasets" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(draft := Path(scratch, "dataset"))
            with suppress(OSError):  # another contender was making it too
                draft.rename(path)
    return str(path)


def expert_poles(episodes):
    """Episodes of a PPO run that has reached 500."""

    def dataset(seed):
        from xrl.train import Trainer
        from xrl.train.recording import record

        def train(run):
            with Trainer(
                "ppo", "CartPole-v1", {"seed": seed, "compile": False}, run_dir=run
            ) as trainer:
                trainer.fit(reward=500, steps=200_000)

        def make(out):
            run = Path(_kept(f"ppo-{seed}", train))
            record("CartPole-v1", run, episodes, out, {"seed": seed})

        return _kept(f"expert-{episodes}-{seed}", make)

    return dataset


def mostly_random_poles(seed):
    """500 random episodes have about 11,000 steps, and the expert's one has 500."""
    from xrl.train.recording import record

    def make(out):
        record("CartPole-v1", "random", 500, out, {"seed": seed})

    return [_kept(f"random-{seed}", make), expert_poles(1)(seed)]


def pendulum_run(seed):
    """All that a SAC run played while it learned, from its first random steps on."""
    from xrl.train import Trainer

    def make(out):
        out.mkdir()
        config = {"seed": seed, "eval_every": None, "compile": False}
        with Trainer("sac", "Pendulum-v1", config) as trainer:
            trainer.fit(_RUN_STEPS)
            memory = trainer._training.recipes["default"].memory
        obs, action, reward, next_obs, terminal = memory.sample_batch_by_index(range(len(memory)))
        arrays = {"observations": obs, "actions": 2 * action, "rewards": reward}
        np.savez(out / "steps.npz", **arrays, next_observations=next_obs, terminals=terminal)

    return f"{_kept(f'sac-{seed}', make)}/steps.npz"


def chain_demonstration(seed):
    """The one way through the chain."""
    solution = DeepChain().solution
    is_last = np.arange(len(solution)) == len(solution) - 1
    arrays = {"observations": np.arange(len(solution)), "actions": solution}
    return arrays | {"rewards": is_last * 1.0, "terminals": is_last}


def learned(algo, env, steps, dataset):
    """These runs are too short for compiling to pay."""
    return lambda seed: trained(algo, env, steps, dataset=dataset(seed), compile=False)(seed)


CLAIMS = [
    Claim(
        "bc",
        "CartPole, from 3 episodes of a PPO run: the return after 2,000 updates",
        {"bc": learned("bc", "CartPole-v1", 2000, expert_poles(3))},
        "475",
        lambda cloned: cloned >= 475,
    ),
    Claim(
        "marwil",
        "CartPole, from 500 random episodes and 1 expert one: the return after 5,000 updates",
        {a: learned(a, "CartPole-v1", 5000, mostly_random_poles) for a in ("marwil", "bc")},
        "Above `bc`",
        lambda weighted, cloned: weighted > cloned,
    ),
    Claim(
        "offline-q",
        f"Pendulum, from a SAC run of {_RUN_STEPS:,} steps: the return after 5,000 updates",
        {a: learned(a, "Pendulum-v1", 5000, pendulum_run) for a in ("iql", "cql", "bc")},
        "Both above `bc`, and `iql` at -250",
        lambda iql, cql, bc: min(iql, cql) > bc and iql >= -250,
    ),
    Claim(
        "dqfd",
        "A chain of 20, with one demonstration: the return after 10,000 steps",
        {
            "dqfd": learned("dqfd", DeepChain, 10_000, chain_demonstration),
            "dqn": trained("dqn", DeepChain, 10_000, compile=False),
        },
        "Solved, and not by `dqn`",
        lambda shown, plain: shown == 1 and plain == 0,
    ),
]
