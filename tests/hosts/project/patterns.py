"""The part of the chaos run's load that blocks: a stream, a `Pool` and a `Queue`."""

import itertools

from actors import Probe

import xrl


def task(label):
    return Probe._original(label).add("task")[0]


class Patterns:
    def __init__(self, name, check_cause):
        self._names = (f"{name}.pattern{number}" for number in itertools.count())
        self._check_cause = check_cause
        self._pool = self._queue = None

    def use(self, server):
        """Use each once, and yield the promises that were broken."""
        for step in (lambda: self._stream(server), self._map, self._pass_items):
            try:
                yield from step()
            except Exception as error:
                self._check_cause(error, "a stream, a pool or a queue")

    def _stream(self, server):
        items = []
        try:
            for item in server.items(next(self._names), 40):
                items.append(item)
            if len(items) != 40:
                yield f"a stream ended after {len(items)} items, with no error"
        finally:
            if items != list(range(len(items))):
                yield f"a stream gave {items}"

    def _map(self):
        """With no retries, so that the ledger shows a task that ran twice."""
        self._pool = self._pool or xrl.Pool(2, n_cpu=0.1)
        if list(self._pool.map(task, itertools.islice(self._names, 4))) != [1] * 4:
            yield "a pool gave a wrong result"

    def _pass_items(self):
        queue, self._queue = (
            self._queue or xrl.Queue(3),
            None,
        )  # after an error, its state is unknown
        try:
            for number in range(3):
                queue.put(number)
            if [queue.get() for _ in range(3)] != [0, 1, 2] or not queue.empty():
                yield "a queue lost or repeated an item"
        except Exception:
            queue.close()
            raise
        self._queue = queue

    def close(self):
        if self._pool:
            self._pool.shutdown()
        if self._queue:
            self._queue.close()
        self._pool = self._queue = None
