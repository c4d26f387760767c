"""The dashboard's workloads. Each runs in a fresh interpreter, and prints its samples as JSON."""

import inspect
import itertools
import json
import math
import os
import re
import sys
import textwrap
import time
import timeit
from collections import Counter
from functools import partial
from urllib.request import ProxyHandler, Request, build_opener

import xrl
from benchmarks import scale_peers
from benchmarks.actor_workloads import Samples, Worker, expect, start_actors
from benchmarks.frameworks import Xrl
from benchmarks.isolation import deliver
from benchmarks.paired import timed
from benchmarks.scale_workloads import ADDRESS, peak_memory
from xrl.remote import actor_host, settings
from xrl.remote.client.run_log import RunLog, RunSender
from xrl.remote.daemon import Daemon
from xrl.remote.protocol.call_messages import CALL
from xrl.remote.protocol.master_messages import Phase
from xrl.remote.transport.event_loop import EventLoop

ACTORS, RUNS, REPORTS = 5000, 200, 10_000
#: About as many as a trainer reports.
METRICS = ["episode_reward_mean", *(f"loss_{index}" for index in range(19))]
_COMPARED = "&".join(f"run=run-{index}" for index in range(10))
PAGES = [
    *("/", "/workers", "/clients", "/actors?sort=-cpu_percent&q=rollout", "/metrics"),
    *("/runs", "/runs/run-7", "/api/runs/run-7/metrics", f"/compare?{_COMPARED}"),
]


def _long_run(index: int) -> RunLog:
    run = RunLog(f"run-{index}")
    run.describe(f"seed={index}", "ppo", "CartPole-v1", {f"setting_{i}": i for i in range(60)})
    for step in range(REPORTS):
        run.add(step, METRICS, [math.sqrt(step + index)] * len(METRICS))
    return run


def pages() -> Samples:
    """A real master and monitor, with simulated workers. Every run goes on reporting meanwhile."""
    runs = [*map(_long_run, range(RUNS))]
    token, loop, heard = settings.new_id(), EventLoop(), Counter[Phase]()
    Daemon(token=token, listen=f"tcp://{ADDRESS}").await_ready()
    count = ACTORS // scale_peers.CPUS
    peers = [scale_peers.Worker(loop, ADDRESS, token, f"node-{i}", i / count) for i in range(count)]
    client = scale_peers.Client(loop, ADDRESS, token, heard)
    loop.wait(lambda: all(peer.link.connected for peer in (*peers, client)), 60)
    client.create(ACTORS)
    loop.wait(lambda: heard[Phase.RUNNING] == ACTORS, 60)
    sender = RunSender(loop, client.link, "ada", "sweep.py")
    for run in runs:
        sender.add(run)
    steps = itertools.count(REPORTS)

    def report() -> None:
        step = next(steps)
        for run in runs:
            run.add(step, METRICS, [math.sqrt(step)] * len(METRICS))

    loop.every(1, report)
    loop.start_background()
    monitor = Daemon(token=token, monitor={"address": ADDRESS, "host": "127.0.0.1", "ports": [0]})
    base, key = monitor.await_ready().split("/?key=")

    def fetch(path: str) -> bytes:
        request = Request(base + path, headers={"Authorization": f"Bearer {key}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return bytes(response.read())

    while json.loads(fetch("/api/runs"))["total"] < RUNS:
        time.sleep(0.5)
    samples: Samples = {path: [] for path in PAGES}
    for path in PAGES * 20:
        start = time.perf_counter()
        fetch(path)
        samples[path].append(time.perf_counter() - start)
        time.sleep(0.1)  # so that the run spans many new reports from the master
    expect(b"5,000 actors" in fetch(PAGES[3]), True)
    curves = json.loads(fetch("/api/runs/run-7/metrics"))
    expect([curve["step"][-1] > REPORTS for curve in curves.values()], [True] * len(METRICS))
    return {**samples, "memory": [peak_memory(monitor.pid)]}


def reporting() -> Samples:
    """One `xrl.report`, with the share that thinning and sending take of the caller's process."""

    def cost(names: list[str]) -> list[float]:
        call = partial(xrl.report, 7, **dict.fromkeys(names, 0.5))
        return [total / 50_000 for total in timeit.repeat(call, number=50_000, repeat=7)]

    unconnected = cost(METRICS[:1])
    link = xrl.connect(monitor=True).monitor_url
    samples = {"unconnected": unconnected, "one": cost(METRICS[:1]), "many": cost(METRICS)}
    time.sleep(3)
    with build_opener(ProxyHandler({})).open(str(link).replace("/?", "/api/runs?")) as response:
        expect([run["value"] for run in json.load(response)["runs"]], [0.5])
    return samples


def overhead() -> Samples:
    """A job's handling of a call, with and without the lines that count it."""
    source = textwrap.dedent(inspect.getsource(actor_host.ActorHost.run))
    counting = r"self\._slots.*slot\(name\)|stats\[(SINCE|RUNNING\] = slot|slot).*"
    bare, removed = re.subn(counting, "None", source)
    expect(removed, 6)
    scope = dict(vars(actor_host))
    exec(bare, scope)
    host = actor_host.ActorHost("here", None, None, None)  # a call of `echo` needs none of these
    host.instance = Worker()
    request = host, actor_host.Call(None, CALL, target="echo", args=(7,))

    def cost(handle: object) -> float:
        return min(timeit.repeat(partial(handle, *request), number=20_000, repeat=5)) / 20_000  # type: ignore[arg-type]

    extra = [cost(actor_host.ActorHost.run) - cost(scope["run"]) for _ in range(7)]
    framework = Xrl()
    echo = framework.method(start_actors(framework, Worker, 1)[0][0], "echo")
    call = timed(lambda: expect(framework.get(echo(7)), 7))
    return {"counting": extra, "call": [call() for _ in extra]}


if __name__ == "__main__":
    deliver({"pages": pages, "reporting": reporting, "overhead": overhead}[sys.argv[1]]())
    os._exit(0)  # the namespace ends with us
