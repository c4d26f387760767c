"""Workers and clients that speak the real protocol over real sockets, and run nothing."""

from collections import Counter
from typing import Any

import msgspec

from xrl.remote import settings
from xrl.remote.master_connection import MasterConnection
from xrl.remote.protocol import master_messages as m
from xrl.remote.transport.event_loop import EventLoop

CPUS = 25
_PYTHON = settings.python_version()


class Worker:
    def __init__(self, loop: EventLoop, address: str, token: str, name: str, phase: float) -> None:
        identity = settings.new_id()
        self._routes = [f"unix:/tmp/xrl-run-{identity}/{identity}", "tcp:10.100.100.100:40000"]
        libraries = dict.fromkeys(settings.KEY_LIBRARIES, "1.23.4")
        host = m.WorkerAddress(identity, name, self._routes, libraries)
        self._info = m.WorkerInfo(host, f"{name}.lab", 1, _PYTHON, CPUS * m.UNIT, [], 1 << 36)
        self._jobs: dict[str, m.Assignment] = {}
        self.link = MasterConnection(
            loop, address, token, identity, self._register_worker, self._obey
        )
        loop.later(phase, lambda: loop.every(settings.LIVENESS / 10, self._beat))

    def _beat(self) -> None:
        jobs = self._jobs.values()
        samples = [
            m.JobSample(job.spec.id, 97.5, 1 << 27, 10**6, 0.9, "sample", 0.1) for job in jobs
        ]
        self.link.send(m.Heartbeat(1 << 30, 97.5, 10**8, 1e4, msgspec.msgpack.encode(samples)))

    def _up(self, job: m.Assignment) -> m.JobUp:
        return m.JobUp(job.spec.id, job.incarnation, 100_000, self._routes)

    def _register_worker(self) -> None:
        jobs = [*self._jobs.values()]
        self.link.send(m.RegisterWorker(self._info, jobs, [*map(self._up, jobs)], []))

    def _obey(self, order: Any) -> None:
        if isinstance(order, m.StartJob):
            self._jobs[order.assignment.key] = order.assignment
            self.link.send(self._up(order.assignment))
        elif self._jobs.pop(m.job_key(order.actor, order.incarnation), None):
            self.link.send(m.JobDown(order.actor, order.incarnation, m.Death("was stopped")))


class Client:
    def __init__(self, loop: EventLoop, address: str, token: str, heard: Counter[m.Phase]) -> None:
        """`heard` counts actors, each once for each phase, until `forget`."""
        self._id, self._heard = settings.new_id(), heard
        self._specs: dict[str, m.ActorSpec] = {}
        self._numbers: dict[str, int] = {}
        self._phases: dict[str, m.Phase] = {}
        self.answers: list[Any] = []
        self.link = MasterConnection(loop, address, token, self._id, self._join, self._hear)

    def _join(self) -> None:
        info = m.ClientInfo("laptop", "train.py", "another machine", 1, 1)
        claims = [m.Claim(spec, self._numbers[k], True, 0, 0) for k, spec in self._specs.items()]
        self.link.send(m.Join(info, claims, [], []))

    def _hear(self, news: Any) -> None:
        if isinstance(news, m.Answer):
            self.answers.append(news.value)
        elif self._phases.get(news.actor) is not news.phase:
            self._phases[news.actor], self._numbers[news.actor] = news.phase, news.number
            self._heard[news.phase] += 1

    def forget(self) -> None:
        self._phases.clear()

    def create(self, count: int) -> None:
        demand = m.Demand(m.UNIT, 0, None, _PYTHON)
        for index in range(count):
            spec = m.ActorSpec(
                settings.new_id(), self._id, self._id, "Rollout", demand, None, index
            )
            spec.preload = ["numpy", "torch", "gymnasium"]
            self._specs[spec.id] = spec
            self.link.send(m.Create(spec))

    def end_all(self) -> None:
        for actor in self._specs:
            self.link.send(m.End(actor, "was closed", 3))
        self._specs.clear()
