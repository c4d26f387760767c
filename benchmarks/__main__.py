"""`python -m benchmarks [SUITE ...]` prints tables, saves JSON, and fails if a must is missed."""

import importlib
import json
import os
import platform
import sys
from importlib import metadata

from benchmarks.isolation import ROOT

USUAL = ("actors", "hosts", "serving", "envs", "scale", "dashboard")
SUITES = (*USUAL, "training", "learning", "evidence")


def main() -> None:
    chosen = sys.argv[1:] or USUAL
    if unknown := set(chosen) - set(SUITES):
        raise SystemExit(f"There is no suite {unknown.pop()!r}. There are: {', '.join(SUITES)}.")
    setting = {
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("xrl", "ray", "torch", "gymnasium")},
    }
    print(", ".join(f"{name} {value}" for name, value in setting.items()), end="\n\n")
    folder = ROOT / "benchmarks" / "results"
    folder.mkdir(exist_ok=True)
    misses = []
    for suite in chosen:
        tables = importlib.import_module(f"benchmarks.{suite}").run()
        for table in tables:
            print(table.markdown(), flush=True)
            misses += table.misses
        record = {"setting": setting, "tables": [vars(table) for table in tables]}
        (folder / f"{suite}.json").write_text(json.dumps(record, indent=1))
    print(f"The samples are in {folder}.")
    if misses:
        raise SystemExit("Missed:\n" + "\n".join(misses))


main()
