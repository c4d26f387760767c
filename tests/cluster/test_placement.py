"""Where actors go, and what they find there."""

import os
import re
import socket

import numpy as np
import pytest

import xrl
from tests.cluster.probes import Probe
from tests.support import eventually

GPUS = "os.environ['CUDA_VISIBLE_DEVICES']"


def waiting():
    return [actor["waits_for"] for actor in xrl.cluster_status()["actors"] if actor["waits_for"]]


def queued(**options):
    return xrl.options(Probe, wait=False, **options)()


def test_fractions_fill_the_cpus_and_a_freed_slot_goes_to_the_waiting_actor(box):
    xrl.connect(cpu_num=2)
    whole, halves = Probe(), xrl.spawn(xrl.options(Probe, n_cpu=0.5), 2)
    late = queued()
    assert waiting() == ["1 CPU: no worker has that free"]
    assert xrl.options(Probe, n_cpu=0)().eval("0") == 0
    xrl.close(whole)
    assert late.eval("1").get(timeout=20) == halves[0].eval("1")


def test_private_cluster_without_a_size_takes_any_number_of_actors(box):
    count = len(os.sched_getaffinity(0)) + 1
    actors = xrl.spawn(xrl.options(Probe, n_cpu=count), 2)
    assert [actor.eval("os.environ['OMP_NUM_THREADS']") for actor in actors] == [str(count)] * 2


def test_gpus_are_given_whole_or_in_fractions(box):
    xrl.connect(box.start("--cpu-num", 8, "--gpu", "3,5,7"))
    halves = xrl.spawn(xrl.options(Probe, n_gpu=0.5), 2)
    pair = xrl.options(Probe, n_gpu=2)()
    (shared,) = {actor.eval(GPUS) for actor in halves}
    owned = pair.eval(GPUS)
    assert sorted([shared, *owned.split(",")]) == ["3", "5", "7"]
    assert Probe().eval(GPUS) == ""
    late = queued(n_gpu=1)
    assert waiting() == ["1 CPU and 1 GPU: no worker has that free"]
    xrl.close(pair)
    assert late.eval(GPUS).get(timeout=20) in owned.split(",")


def test_actors_spread_over_workers_unless_given_a_host(box):
    address = box.start("--cpu-num", 3)
    box.join(address, "--cpu-num", 3, "--advertise", "localhost")
    xrl.connect(address)
    workers = {worker["address"]: worker["pid"] for worker in xrl.cluster_status()["workers"]}
    spread = xrl.spawn(Probe, 2)
    assert {actor.eval("os.getppid()") for actor in spread} == set(workers.values())
    pinned = xrl.spawn(xrl.options(Probe, host="localhost"), 2)
    assert {actor.eval("os.getppid()") for actor in pinned} == {workers["localhost"]}


def test_impossible_request_is_refused_with_what_exists(box):
    xrl.connect(cpu_num=2, placement_timeout=None)
    requests = {"3 CPUs": {"n_cpu": 3}, "64 GPUs": {"n_gpu": 64}}
    for words, options in requests.items():
        with pytest.raises(xrl.ResourceError, match=f"{words}, and no worker .* has 2 CPUs"):
            xrl.options(Probe, **options)()
    assert Probe().eval("1") == 1


def test_mistyped_host_is_told_the_name_that_works(box):
    with pytest.raises(xrl.ResourceError, match="no worker has that name") as caught:
        xrl.options(Probe, host=socket.gethostname() + "x")()
    assert "Ask for less" not in str(caught.value)
    meant = re.search("Did you mean '(.*?)'", str(caught.value))[1]
    assert xrl.options(Probe, host=meant)().eval("1") == 1


def test_waiting_actor_says_what_for_and_starts_when_a_worker_joins(box, caplog):
    address = box.start("--cpu-num", 0)
    xrl.connect(address, placement_timeout=float("inf"))
    answer = queued().eval("1")
    eventually(lambda: "waiting for 1 CPU: the cluster has no workers" in caplog.text)
    box.join(address, "--cpu-num", 1)
    assert answer.get(timeout=20) == 1


def test_placement_timeout_ends_the_wait_and_can_be_set_after_the_first_actor(box):
    xrl.connect(cpu_num=1, placement_timeout=np.float32(30))
    first = Probe()
    xrl.connect(placement_timeout=0.2)
    with pytest.raises(xrl.ResourceError, match=r"waited 0\.2 s for 1 CPU.*placement_timeout"):
        queued().eval("1").get(timeout=10)
    assert not waiting() and first.eval("1") == 1


def test_env_vars_are_there_from_the_start_and_only_for_that_actor(box):
    actor = xrl.options(Probe, env_vars={"LEVEL": "très dur", "OMP_NUM_THREADS": "3"})()
    at_start = actor.eval("open('/proc/self/environ', encoding='utf-8').read().split(chr(0))")
    assert {"LEVEL=très dur", "OMP_NUM_THREADS=3"} <= set(at_start)
    assert Probe().eval("os.getenv('LEVEL')") is None
