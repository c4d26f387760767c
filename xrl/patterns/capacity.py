"""How many actors the cluster has room for."""

import math
from collections.abc import Mapping
from typing import Any

import xrl


def how_many_fit(options: Mapping[str, Any]) -> int:
    """The number of actors with these options that the free slots hold, and at least 1."""
    n_cpu, n_gpu = options.get("n_cpu") or 1, options.get("n_gpu", 0)

    def capacity(worker: dict[str, Any]) -> int:
        if options.get("host") not in (None, worker["hostname"], worker["address"]):
            return 0
        fit, gpus = int(worker["vacant_cpus"] / n_cpu), worker["vacant_gpus"]
        for name, amount in (options.get("resources") or {}).items():
            if amount:
                fit = min(fit, int(worker["vacant_resources"].get(name, 0) / amount))
        if n_gpu >= 0.001:  # a fraction lies within one GPU
            return min(fit, int(gpus / n_gpu), math.ceil(gpus) * max(int(1 / n_gpu), 1))
        return fit

    return max(sum(map(capacity, xrl.cluster_status()["workers"])), 1)
