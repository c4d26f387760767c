"""Whether each algorithm beats its baseline on a task that was made to tell them apart.

A module of this package lists its `CLAIMS`. `python -m benchmarks.evidence [NAME ...]` runs the
named ones, or all. Each score is kept in results/evidence/. Delete one to measure it afresh.
"""

import importlib
import json
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.isolation import ROOT, measure
from benchmarks.report import Table

SCORES = ROOT / "benchmarks" / "results" / "evidence"


class Claim(NamedTuple):
    name: str
    task: str  # in words, with what the score measures
    #: Each contender's score for a seed. It runs in a process of its own.
    contenders: dict[str, Callable[[int], float]]
    must: str  # `holds`, in words
    #: Gets the contenders' scores on one seed, in their order. It has to hold on every seed.
    holds: Callable[..., bool]
    seeds: Sequence[int] = (0, 1, 2)


def trained(
    algo: Any, env: Any, steps: int, result: str = "episode_reward_mean", **settings: Any
) -> Callable[[int], float]:
    """A contender whose score is its last policy's `result` over 30 episodes."""

    def score(seed: int) -> float:
        from xrl.train import Trainer

        with Trainer(algo, env, {"seed": seed, "eval_every": None, **settings}) as trainer:
            trainer.fit(steps)
            return trainer.evaluate(30)[result]

    return score


def all_claims() -> dict[str, Claim]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if each.name != "__main__"]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return {claim.name: claim for module in modules for claim in getattr(module, "CLAIMS", ())}


def run(claims: Sequence[Claim] = ()) -> list[Table]:
    claims = claims or [*all_claims().values()]
    cases = [(c.name, name, seed) for c in claims for name in c.contenders for seed in c.seeds]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:  # nothing here is timed
        scores = dict(zip(cases, pool.map(_score, cases), strict=True))
    table = Table("Each algorithm and its baseline", ["Task", "Scores, by seed", "Must"])
    for claim in claims:
        own = {
            name: [scores[claim.name, name, seed] for seed in claim.seeds]
            for name in claim.contenders
        }
        table.samples[claim.name] = own
        holds = all(map(claim.holds, *own.values()))
        cells = [f"`{name}` {', '.join(map(_digits, each))}" for name, each in own.items()]
        verdict = table.verdict(claim.name, claim.must, holds)
        table.rows.append([claim.task, "; ".join(cells), verdict])
    return [table]


def _score(case: tuple[str, str, int]) -> float:
    file = SCORES / f"{'-'.join(map(str, case))}.json"
    if not file.exists():
        home = {"XRL_HOME": str(SCORES), "OMP_NUM_THREADS": "1"}
        score = measure(__name__, "--one", *case, env=home)
        SCORES.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(score))
        print(f"evidence: {file.stem}: {_digits(score)}", file=sys.stderr, flush=True)
    return json.loads(file.read_text())


def _digits(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}"
