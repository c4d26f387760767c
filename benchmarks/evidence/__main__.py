"""Runs the named claims. With `--one CLAIM CONTENDER SEED`, it measures a single score."""

import sys

from benchmarks.evidence import all_claims, run
from benchmarks.isolation import deliver

known, names = all_claims(), sys.argv[1:]
if names[:1] == ["--one"]:
    _, claim, contender, seed = names
    deliver(float(known[claim].contenders[contender](int(seed))))
    sys.exit()
if unknown := set(names) - known.keys():
    sys.exit(f"There is no claim {unknown.pop()!r}. There are: {' '.join(known)}")
(table,) = run([known[name] for name in names])
print(table.markdown())
sys.exit(bool(table.misses))
