"""The actors and tasks of these tests. They live apart so that a job need not import pytest."""

import asyncio
import os
import signal
import threading
import time
from collections import defaultdict

import xrl
from tests.actors.remote_classes import Plain


class Items(Plain):
    made = closed = 0

    def count(self, stop, size=0, then=None):
        try:
            for number in range(stop):
                self.made += 1
                yield bytes(size) or number
            if then:
                then()
        finally:
            self.closed += 1

    async def count_async(self, stop, size=0, then=None):
        for item in self.count(stop, size, then):
            await asyncio.sleep(0)
            yield item

    def each(self, *makers):
        for make in makers:
            yield make()

    def open(self, memory):
        return len

    def hidden(self):
        return self.count(1)


@xrl.remote_class
class Source(Items):
    """Streams, one call at a time."""


@xrl.remote_class(max_concurrency=4)
class Threaded(Plain):
    def __init__(self):
        super().__init__()
        self.events = defaultdict(threading.Event)

    def __getstate__(self):
        return {"value": self.value, "records": self.records}

    def wait(self, key, *payload):
        self.records.append(key)
        self.events[key].wait()
        return key

    def release(self, key, *payload):
        self.events[key].set()

    def recurse(self, me, depth):
        return me.recurse(me, depth - 1) + 1 if depth else 0


@xrl.remote_class(max_concurrency=4)
class Async(Plain):
    def __init__(self):
        super().__init__()
        self.events = defaultdict(asyncio.Event)

    async def wait(self, key, *payload):
        self.records.append(key)
        await self.events[key].wait()
        return key

    async def release(self, key, *payload):
        self.events[key].set()

    async def recurse(self, me, depth):
        return await me.recurse.future(me, depth - 1) + 1 if depth else 0

    async def call(self, function, *args):
        return function(*args)


@xrl.remote_class
class Batcher(Plain):
    @xrl.batched(max_size=4, wait_s=3600)
    def full(self, items, scale=None):
        self.records.append(items)
        return [item * factor for item, factor in zip(items, scale or [2] * 4, strict=False)]

    @xrl.batched(max_size=100, wait_s=0.01)
    def timed(self, makers):
        return makers[0](makers)

    @xrl.batched(max_size=2, wait_s=3600)
    async def later(self, items):
        await asyncio.sleep(0)
        return [(item, len(items)) for item in items]


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def log_and_square(path, number, crashes=0):
    """Crashes the first `crashes` times that it is run with this number."""
    with open(f"{path}/{number}", "a") as log:
        log.write(".")
        if log.tell() <= crashes:
            log.flush()
            crash()
    return number * number


def slow_square(number):
    time.sleep(0.001)
    return number * number


def drain(queue):
    items = []
    while (item := queue.get()) is not None:
        items.append(item)
    return items


def fill(queue, items):
    for item in items:
        queue.put(item)


def row(label):
    return next(actor for actor in xrl.cluster_status()["actors"] if actor["class"] == label)
