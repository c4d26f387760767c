"""The scale workloads. Each runs in a fresh interpreter, and prints its figures as JSON."""

import gc
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from benchmarks import actor_workloads, scale_peers
from benchmarks.actor_workloads import expect
from benchmarks.frameworks import Xrl
from benchmarks.isolation import deliver
from xrl.remote import settings
from xrl.remote.daemon import Daemon
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol import status_rows
from xrl.remote.system import files
from xrl.remote.transport.event_loop import EventLoop

Figures = dict[str, float]
#: The network namespace is ours alone, so any port is free.
ADDRESS = "127.0.0.1:8010"
_ACTORS_PER_CLIENT = 1000


def real(count: int) -> Figures:
    framework = Xrl()
    actors, start = actor_workloads.start_actors(framework, actor_workloads.Worker, count)
    echoes = [framework.method(actor, "echo") for actor in actors]
    rounds = actor_workloads.sample(
        lambda: expect(framework.get([echo(7) for echo in echoes]), [7] * count), rounds=3
    )
    before = actor_workloads.cpu_seconds()
    time.sleep(2)
    idle = (actor_workloads.cpu_seconds() - before) / 2
    memory = actor_workloads.memory()
    return {"start": start, "fan_out": sorted(rounds)[1], "idle": idle, "memory": memory}


class _Master:
    def __init__(self, token: str) -> None:
        self.daemon = Daemon(token=token, listen=f"tcp://{ADDRESS}")
        self._proc = Path("/proc", str(self.daemon.pid))

    def cpu_seconds(self) -> float:
        threads = self._proc.glob("task/*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_memory(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def simulated(count: int) -> Figures:
    """One master, `count` workers, and an actor for each of their CPUs."""
    files.raise_limit()
    gc.disable()  # our own pauses would be charged to the master
    token, loop, total = settings.new_id(), EventLoop(), count * scale_peers.CPUS
    heard: Counter[m.Phase] = Counter()
    figures: Figures = {}
    master = _Master(token)
    master.daemon.await_ready()

    def timed(done: Callable[[], object]) -> tuple[float, float]:
        """Seconds until `done`, on the clock and of the master's CPU."""
        start, cpu = time.monotonic(), master.cpu_seconds()
        if not loop.wait(done, 60, background=True):
            raise SystemExit(f"still not done after a minute, having heard {heard}")
        return time.monotonic() - start, master.cpu_seconds() - cpu

    def rest(seconds: float) -> float:
        until = time.monotonic() + seconds
        loop.later(seconds, lambda: None)
        elapsed, cpu = timed(lambda: time.monotonic() >= until)
        return cpu / elapsed

    def ask_status() -> None:
        clients[0].link.send(m.Status(0))
        figures["status"], figures["status_cpu"] = timed(lambda: clients[0].answers)
        status = clients[0].answers.pop()
        figures["status_size"] = len(msgspec.msgpack.encode(status))
        running = sum(
            actor["state"] == "running" for actor in status_rows.expand("", status)["actors"]
        )
        missing = count - len(status["workers"]) + total - running + heard[m.Phase.DEAD]
        figures["false_deaths"] = figures.get("false_deaths", 0) + missing

    workers = [
        scale_peers.Worker(loop, ADDRESS, token, f"node-{i}", i / count) for i in range(count)
    ]
    clients = [
        scale_peers.Client(loop, ADDRESS, token, heard) for _ in range(total // _ACTORS_PER_CLIENT)
    ]
    links = [*(worker.link for worker in workers), *(client.link for client in clients)]
    timed(lambda: all(link.connected for link in links))
    rest(1)

    # A client a turn, so that heartbeats go on. None waits for an answer.
    for turn, client in enumerate(clients):
        loop.later(turn * 0.04, partial(client.create, _ACTORS_PER_CLIENT))
    seconds, cpu = timed(lambda: heard[m.Phase.RUNNING] == total)
    figures["placements"], figures["placement_cost"] = total / seconds, cpu / total
    figures["idle"] = rest(settings.LIVENESS * 0.8)  # long enough for a silent worker to be lost
    ask_status()
    figures["memory"] = peak_memory(master.daemon.pid)

    os.kill(master.daemon.pid, signal.SIGKILL)
    os.waitpid(master.daemon.pid, 0)
    timed(lambda: not any(link.connected for link in links))
    heard[m.Phase.RUNNING] = 0
    for client in clients:
        client.forget()
    master = _Master(token)
    figures["relearn"], _ = timed(lambda: heard[m.Phase.RUNNING] + heard[m.Phase.DEAD] >= total)
    ask_status()

    for turn, client in enumerate(clients):
        loop.later(turn * 0.04, client.end_all)
    figures["end_cost"] = timed(lambda: heard[m.Phase.DEAD] == total)[1] / total
    figures["memory"] = max(figures["memory"], peak_memory(master.daemon.pid))
    return figures


if __name__ == "__main__":
    deliver({"real": real, "simulated": simulated}[sys.argv[1]](int(sys.argv[2])))
    os._exit(0)  # the namespace ends with us, and closing thousands of sockets takes a while
