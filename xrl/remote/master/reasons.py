"""Says why actors wait or cannot be placed, and what would mend that."""

import difflib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from msgspec.structs import replace

from xrl.remote.master.capacity import Capacity, idle_room
from xrl.remote.master.placement import Slots
from xrl.remote.master.records import Worker
from xrl.remote.protocol.master_messages import UNIT, Demand, WorkerInfo

_MOST_LISTED = 8


class Reasons:
    """Reads `Slots`, and changes nothing. `Actors` calls it.

    `may_grow` is False for a private cluster, which no worker can join.
    """

    def __init__(self, slots: Slots, may_grow: bool) -> None:
        self._slots, self._workers, self.may_grow = slots, slots.workers.values(), may_grow
        # Thousands of waiting actors can ask about one demand.
        self._holders: dict[Demand, str] = {}
        self._holders_as_of = 0

    def why_waiting(self, demand: Demand, count: int = 1) -> str:
        """Completes "... is waiting for". `count` actors wait together."""
        if not self._workers:
            reason = "the cluster has no workers"
        elif count == 1:
            reason = "no worker has that free"
        elif idle_room(self._slots.capacities(demand.host), demand) < count:
            reason = "the workers are too few or too small"
        else:
            reason = "the workers do not have that many free"
        return f"{f'{count} slots of ' * (count > 1)}{_describe(demand)}: {reason}"

    def who_holds(self, demand: Demand) -> str:
        """Which programs have the slots on the workers that could meet `demand`, largest first."""
        if self._holders_as_of != self._slots.changes:
            self._holders, self._holders_as_of = {}, self._slots.changes
        if demand not in self._holders:
            self._holders[demand] = _list_holders(self._workers, demand)
        return self._holders[demand]

    # One actor.

    def why_never(self, demand: Demand) -> str:
        """Why no worker could meet `demand` even when idle. Empty if one could, or none exists."""
        kinds = self._slots.capacities(demand.host)
        if not self._workers or any(capacity.room(demand) for capacity in kinds):
            return ""
        if demand.host is not None and not kinds:
            return self._no_such_host(demand.host)
        everywhere = self._slots.capacities(None)
        offered = sorted({name for capacity in everywhere for name, _ in capacity.resources})
        for name, amount in demand.resources:
            if name not in offered:
                return self._no_such_resource(name, amount, offered)
        python = any(demand.python not in ("", capacity.python) for capacity in everywhere)
        if self.may_grow:
            cure = ", or add such a worker with `xrl connect`"
        else:
            cure = (larger := _larger_private_cluster(kinds, demand, 1)) and f", or {larger}"
        return (
            f"needs {_describe(demand)}{f' under Python {demand.python}' if python else ''}, "
            f"and no worker has that: {self._list_workers(demand)}. Ask for less{cure}."
        )

    def _no_such_host(self, host: str) -> str:
        known = (name for worker in self._workers for name in worker.names)
        names = dict.fromkeys(worker.info.host.name for worker in self._workers)
        return (
            f"asks for host={host!r}, and no worker has that name or address. "
            f"{_near_match(host, known)}The hosts are {_some(names)}. "
            "Name one that `xrl status` lists, or run `xrl connect` on that host."
        )

    def _no_such_resource(self, name: str, amount: int, offered: list[str]) -> str:
        if self.may_grow:
            cure = f"add a worker with `xrl connect --resource {name}={_number(amount)}`"
        else:
            cure = _connect_with([_resources_argument([(name, amount)])])
        return (
            f"asks for the resource {name!r}, and no worker has it. {_near_match(name, offered)}"
            f"The workers have {_some(offered) or 'no resources besides CPUs and GPUs'}. "
            f"To offer it, {cure}."
        )

    def _list_workers(self, demand: Demand) -> str:
        listed = [_offer(worker.info, demand) for worker in islice(self._workers, _MOST_LISTED)]
        if len(self._workers) > len(listed):
            listed.append(f"`xrl status` lists {len(self._workers) - len(listed)} more")
        return "; ".join(listed)

    # A group.

    def why_never_together(self, demand: Demand, count: int) -> str:
        """Why the workers could not hold `count` such actors even when idle, or else nothing."""
        kinds = self._slots.capacities(demand.host)
        # One is all that may be left to start, if the master died while it started the others.
        if count == 1 or (room := idle_room(kinds, demand)) >= count:
            return ""
        what = f"is one of {count} actors that start together and need {_describe(demand)} each"
        if not self._workers:
            return f"{what}, but the cluster has no workers. Add some with `xrl connect`."
        cures = [f"ask for at most {room}"] if room else []
        if cpu := _most_that_fits(kinds, demand, count, "cpu"):
            cures.append(f"lower n_cpu to {_number(cpu)}")
        if gpu := _most_that_fits(kinds, demand, count, "gpu"):
            cures.append(f"lower n_gpu to {_number(gpu if gpu < UNIT else gpu - gpu % UNIT)}")
        if self.may_grow:
            flags = "".join(f" --resource {name}=N" for name, _ in demand.resources)
            cures.append(f"add workers with `xrl connect{flags}`")
        elif larger := _larger_private_cluster(kinds, demand, count):
            cures.append(larger)
        lacking = " and ".join(_lacking(kinds, demand, count))
        return (
            f"{what}, but the workers can hold only {room}{lacking and f', for lack of {lacking}'}"
            f": {self._list_workers(demand)}. To start them, {', or '.join(cures)}. (make_vec has "
            "num_actors and actor_options for this, and a trainer num_workers and worker_options.)"
        )


def _list_holders(workers: Iterable[Worker], demand: Demand) -> str:
    wanted = {
        name: n for name, n in (*demand.resources, ("gpu", demand.gpu), ("cpu", demand.cpu)) if n
    }
    held: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for worker in workers:
        if demand.host in (None, *worker.names) and Capacity.of(worker).room(demand):
            for spec in (actor.spec for actor in worker.actors.values()):
                has = {
                    **dict(spec.demand.resources),
                    "gpu": spec.demand.gpu,
                    "cpu": spec.demand.cpu,
                }
                if amounts := {name: has[name] for name in wanted if has.get(name)}:
                    held[f"{spec.user}'s {spec.program}"].update(amounts)
    ranked = sorted(held.items(), key=lambda pair: [-pair[1][name] for name in wanted])
    return _some(
        [f"{who} ({_amounts(n.pop('cpu', 0), n.pop('gpu', 0), n.items())})" for who, n in ranked]
    )


def _lacking(kinds: Mapping[Capacity, int], demand: Demand, count: int) -> list[str]:
    """The parts of `demand` that are too much by themselves."""
    nothing = Demand(0, 0, demand.host, demand.python)
    if not idle_room(kinds, nothing):  # the host or the Python version is what is missing
        return []
    parts = [
        ("CPUs", replace(nothing, cpu=demand.cpu)),
        ("GPUs", replace(nothing, gpu=demand.gpu)),
        *((repr(pair[0]), replace(nothing, resources=(pair,))) for pair in demand.resources),
    ]
    return [name for name, part in parts if idle_room(kinds, part) < count]


def _most_that_fits(kinds: Mapping[Capacity, int], demand: Demand, count: int, field: str) -> int:
    """The largest amount of `field` with which `count` actors would fit. 0 if there is none."""

    def is_too_much(amount: int) -> bool:
        return idle_room(kinds, replace(demand, **{field: amount})) < count

    return bisect_left(range(1, getattr(demand, field)), True, key=is_too_much)


def _larger_private_cluster(kinds: Mapping[Capacity, int], demand: Demand, count: int) -> str:
    """How to start a private cluster that holds `count` actors. Empty if it would lack GPUs."""
    lacking = _lacking(kinds, demand, count)
    if not lacking or "GPUs" in lacking:
        return ""
    arguments = [f"cpu_num={-(-demand.cpu * count // UNIT)}"] if "CPUs" in lacking else []
    if lacking != ["CPUs"]:
        arguments.append(_resources_argument((n, each * count) for n, each in demand.resources))
    return _connect_with(arguments)


def _connect_with(arguments: list[str]) -> str:
    return f"start the private cluster with xrl.connect({', '.join(arguments)})"


def _resources_argument(resources: Iterable[tuple[str, int]]) -> str:
    return f"resources={{{', '.join(f'{name!r}: {_number(n)}' for name, n in resources)}}}"


def _near_match(name: str, known: Iterable[str]) -> str:
    by_lower_case = {other.lower(): other for other in islice(known, 1000)}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[near[0]]!r}? " if near else ""


def _some(names: Collection[str]) -> str:
    return ", ".join(islice(names, _MOST_LISTED)) + ", ..." * (len(names) > _MOST_LISTED)


def _number(thousandths: int) -> str:
    return f"{thousandths / UNIT:.12g}"


def _amounts(cpu: int, gpu: int, resources: Iterable[tuple[str, int]]) -> str:
    parts = [f"{_number(cpu)} CPU{'s' * (cpu != UNIT)}"]
    if gpu:
        parts.append(f"{_number(gpu)} GPU{'s' * (gpu != UNIT)}")
    return " and ".join(parts + [f"{name}={_number(amount)}" for name, amount in resources])


def _describe(demand: Demand) -> str:
    where = f" on {demand.host}" if demand.host else ""
    return _amounts(demand.cpu, demand.gpu, demand.resources) + where


def _offer(info: WorkerInfo, demand: Demand) -> str:
    has = _amounts(info.cpu, len(info.gpus) * UNIT, info.resources.items())
    python = f" and runs Python {info.python}" if demand.python not in ("", info.python) else ""
    return f"{info.host.name} has {has}{python}"
