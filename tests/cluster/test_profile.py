"""`xrl profile` finds where a living actor's time goes."""

import ctypes
import hashlib
import json
import os
import re
import sys
import threading
import time

import pytest
from click.testing import CliRunner

import xrl
from tests.conftest import sandboxed
from tests.support import eventually
from xrl.cli import main


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def nap(seconds):
    time.sleep(seconds)


def hold_gil(seconds):
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def checksum(size):
    hashlib.sha256(bytes(size))  # which lets go of the GIL


def watch(event):
    event.wait()


class Player:
    def play(self, *steps):
        while True:
            for function, seconds in steps:
                function(seconds)

    async def serve(self):
        nap(60)

    def start_thread(self):
        threading.Thread(
            target=watch, args=[threading.Event()], name="<b>\x1b", daemon=True
        ).start()

    def switch_interval(self):
        return sys.getswitchinterval()


@pytest.fixture(scope="module")
def _cluster():
    with sandboxed():
        xrl.connect()
        yield


@pytest.fixture
def start(_cluster):
    actors = []

    def start(**options):
        actors.append(xrl.remote_class(Player, wait=False, **options)())
        actors[0].switch_interval().get()
        return actors[0]

    yield start
    xrl.kill(actors.pop())


def profile(*args):
    return CliRunner().invoke(main, ["profile", *map(str, args)], catch_exceptions=False)


def shares(output):
    rows = re.findall(r"^ *([\d.]+)% +([\d.]+)%  (.+?)(?:  |$)", output, re.MULTILINE)
    return {name.rpartition(".")[2]: (float(own), float(total)) for own, total, name in rows}


def running():
    eventually(lambda: "has been in" in CliRunner().invoke(main, ["stack", "Player"]).output)


def test_time_is_shared_between_python_waiting_and_native_code(start, tmp_path):
    start().play((spin, 0.15), (nap, 0.15), (hold_gil, 0.15)).add_done_callback(
        xrl.Future.exception
    )
    running()
    result = profile("Player", "--seconds", "1.8e0", "-o", tmp_path / "é 1.json")
    found = shares(result.output)
    assert all(10 < found[name][0] < 65 for name in ("spin", "nap", "hold_gil")), result.output
    assert [*found.values()] == sorted(found.values(), reverse=True)
    assert found["play"][1] == 100 and found["play"][0] < 5
    assert f"tests/cluster/test_profile.py:{nap.__code__.co_firstlineno}" in result.output

    saved = json.loads((tmp_path / "é 1.json").read_text())
    frames, [calls] = saved["shared"]["frames"], saved["profiles"]
    assert saved["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    assert (calls["type"], calls["unit"]) == ("sampled", "seconds")
    assert calls["endValue"] == pytest.approx(sum(calls["weights"]))
    stacks = [[frames[i]["name"].rpartition(".")[2] for i in stack] for stack in calls["samples"]]
    share = dict(zip(map(tuple, stacks), calls["weights"], strict=True))["play", "nap"]
    assert 100 * share / calls["endValue"] == pytest.approx(found["nap"][0], abs=0.1)


@pytest.mark.slow
def test_brief_call_that_lets_go_of_the_gil_does_not_draw_all_samples(start):
    start().play((spin, 0.003), (checksum, 100_000)).add_done_callback(xrl.Future.exception)
    running()
    assert shares(profile("Player", "--seconds", 3).output)["spin"][0] > 30


def test_idle_actor_and_its_own_threads_are_told_apart_and_left_as_they_were(start):
    actor = start()
    actor.start_thread().get()
    calls, thread = profile("Player", "--seconds", 0.2).output.split("Thread <b>\\x1b\n")
    assert shares(calls)["(waiting for a call)"][0] > 90
    assert shares(thread)["watch"] == (0, 100)
    assert actor.switch_interval().get() == sys.getswitchinterval()


def test_calls_on_threads_and_in_tasks_count_together(start):
    actor = start(max_concurrency=2)
    for future in (actor.play((time.sleep, 60)), actor.serve()):
        future.add_done_callback(xrl.Future.exception)
    eventually(lambda: "nap" in CliRunner().invoke(main, ["stack", "Player"]).output)
    found = shares(profile("Player", "--seconds", 0.2).output)
    assert found == {"play": (50, 50), "nap": (50, 50), "serve": (0, 50)}


@pytest.mark.slow
def test_actor_that_dies_meanwhile_gives_the_part_before(start):
    start().play((nap, 3), (os._exit, 1)).add_done_callback(xrl.Future.exception)
    result = profile("Player", "--seconds", 60)
    assert "nap" in shares(result.output) and "ends early. It is not running" in result.output
    result = profile("Player")
    assert result.exit_code == 1 and "No profile of Player. It is not running" in result.output


@pytest.mark.slow
def test_actor_that_never_lets_go_of_the_gil_is_sent_to_xrl_stack(start, monkeypatch):
    monkeypatch.setattr(sys.modules["xrl.cli.profile"], "_PATIENCE", 0.5)
    start().play((hold_gil, 60)).add_done_callback(xrl.Future.exception)
    eventually(lambda: "hold_gil" in CliRunner().invoke(main, ["stack", "Player"]).output)
    result = profile("Player", "--seconds", 0.1)
    assert result.exit_code == 1 and "`xrl stack " in result.output


@pytest.mark.slow
def test_submitted_run_is_refused_since_its_job_only_waits(started):
    started.xrl("submit", "--name", "run", "--", "sleep", "60")
    result = started.xrl("profile", "run", check=False)
    started.xrl("kill", "run")
    assert result.returncode == 1 and "only actors can be sampled" in result.stderr


@pytest.mark.parametrize("flags", ["--seconds 0", "--seconds nan", "--seconds x", "-o no/such/x"])
def test_bad_flags_are_refused_before_anything_is_asked(flags):
    result = profile("Player", *flags.split())
    assert result.exit_code == 2 and "Invalid value for" in result.output
