"""Bandits, an advisor, hindsight, two levels and path consistency."""

import statistics

from benchmarks.evidence import Claim, trained
from benchmarks.evidence.tasks import BitFlip, DeepChain, LinearBandit, Tree, UMaze

_PROBLEMS = 20
_EAGER = {"compile": False}  # these runs end before a compiler would pay
_CHAIN = {**_EAGER, "model_config.hidden": [64], "batch_size": 64}
_BITS = {**_EAGER, "n_step": 1, "gamma": 0.9, "lr": 1e-3, "model_config.hidden": [256]}
_HIRO = {**_EAGER, "goal_range": 2, "goal_every": 20, "lr": [(50_000, 3e-3), (100_000, 3e-4)]}
_TD3 = {  # as like hiro as it can be: the same networks, updates, noise and horizon
    **_EAGER,
    "preset": "plain",
    "num_envs": 4,
    "model_config.hidden": [64, 64],
    "batch_size": 64,
    "updates_per_step": 0.1,
    "learning_starts": 20_000,
    "action_noise": 0.2,
    "tau": 0.05,
    "gamma": 0.995,
    "lr": _HIRO["lr"],
}
_TREE = {**_EAGER, "gamma": 1, "model_config.hidden": [], "lr": [(0, 0.05), (30_000, 0)]}


def regret(algo, **settings):
    def score(seed):
        from xrl.train import Trainer

        totals = []
        for problem in range(seed * _PROBLEMS, (seed + 1) * _PROBLEMS):
            config = {"seed": problem, "env_config": {"problem": problem}, "eval_every": None}
            with Trainer(algo, LinearBandit, config | _EAGER | settings) as trainer:
                trainer.fit(2000)
                totals += trainer.call_envs("regret")
        return statistics.mean(totals)

    return score


def success(algo, env, steps, **settings):
    return trained(algo, env, steps, "info/is_success", info_keys=["is_success"], **settings)


def advisor(place):
    """It knows four places in five, and leaves the others to chance."""
    return _SOLUTION[place] if place % 5 else None


def policy_error(algo, **settings):
    def score(seed):
        import torch

        from xrl.train import Trainer

        with Trainer(
            algo, Tree, {"seed": seed, "eval_every": None, **_TREE, **settings}
        ) as trainer:
            trainer.fit(30_000)
            best = Tree().soft_optimal_policy(0.5, gamma=1)
            logits = trainer.get_policy().model.policy(torch.eye(len(best), 2 * len(best) + 1))
            return abs(logits.softmax(1).detach().numpy() - best).max()

    return score


_SOLUTION = DeepChain().solution
CLAIMS = [
    Claim(
        "bandits",
        "A linear bandit with 3 added to each reward: the mean regret of 2,000 steps, on 20 seeds",
        {
            "lin_ucb": regret("lin_ucb"),
            "lin_ts": regret("lin_ts"),
            "alpha=0": regret("lin_ucb", alpha=0),
        },
        "Under a fifth, and under half, of the greedy learner's",
        lambda ucb, thompson, greedy: ucb < greedy / 5 and thompson < greedy / 2,
        seeds=(0,),  # its one score is already a mean over seeds
    ),
    Claim(
        "advisor",
        "A chain of 20, with an advisor that knows 16 places: the return after 20,000 steps",
        {
            "advisor": trained("dqn", DeepChain, 20_000, advisor=advisor, **_CHAIN),
            "dqn": trained("dqn", DeepChain, 20_000, **_CHAIN),
        },
        "Solved, and not by `dqn` alone",
        lambda advised, plain: advised == 1 and plain == 0,
    ),
    Claim(
        "her",
        "Flipping 15 bits: the share of successes after 50,000 steps",
        {
            "her=True": success("dqn", BitFlip, 50_000, her=True, **_BITS),
            "dqn": success("dqn", BitFlip, 50_000, **_BITS),
        },
        "0.9, where `dqn` stays under 0.1",
        lambda hindsight, plain: hindsight >= 0.9 and plain < 0.1,
    ),
    Claim(
        "hiro",
        "A point in a U-maze: the share of episodes that end at the goal, after 100,000 steps",
        {
            "hiro": success("hiro", UMaze, 100_000, **_HIRO),
            "td3": success("td3", UMaze, 100_000, **_TD3),
        },
        "0.9, where `td3` stays under 0.1",
        lambda two_levels, flat: two_levels >= 0.9 and flat < 0.1,
    ),
    Claim(
        "pcl",
        "A tree of depth 4: the largest error in the soft-optimal policy, after 30,000 steps",
        {
            "pcl": policy_error("pcl", temperature=0.5),
            "a2c": policy_error("a2c", entropy_coeff=0.5),
        },
        "Under 0.01, where `a2c` with that entropy bonus is over 0.05",
        lambda consistent, plain: consistent < 0.01 and plain > 0.05,
    ),
]
