"""A program written for the release keeps working: everything in api.txt is still there."""

import importlib.util
import os
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import gymnasium as gym
import pytest

import xrl
from tests.released import checker
from tests.support import ROOT, eventually, need

WITHOUT_TORCH = """
import sys
from tests.released import checker

print(*checker.module_problems(checker.sections("module")), sep="\\n")
assert "torch" not in sys.modules
"""
WITH_TORCH = """
import xrl
from tests.released import checker

problems = checker.module_problems(checker.sections("torch-module"))
problems += checker.settings_problems(xrl.train, checker.sections("settings")[""])

from tests.learning.models import build

with xrl.train.Trainer("a2c", "CartPole-v1") as trainer:
    objects = {"trainer": trainer, "dqn": build("dqn"), "qmix": build("qmix")}
    for name, entries in checker.sections("torch-object").items():
        problems += checker.name_problems(objects[name], entries)
try:
    parts = dict.fromkeys(["model", "policies", "policy_for", "eval_env"])
    xrl.train.sweep("no-such-algorithm", "CartPole-v1", steps=1, **parts)
except ValueError as error:  # an unknown keyword would be a TypeError
    assert "no-such-algorithm" in str(error)
print(*problems, sep="\\n")
"""


@xrl.remote_class
class Sim:
    def method(self):
        print("hello")
        return xrl.context()

    def open(self, memory):
        return len

    def crash(self):
        os._exit(1)


def test_names_and_signatures(box):
    assert box.python("-c", WITHOUT_TORCH, cwd=ROOT).stdout.strip() == ""


@pytest.mark.slow
def test_names_signatures_and_settings_that_need_torch(box):
    """In another process, because torch in this one would be loaded by every later cluster."""
    need(importlib.util.find_spec("torch"), "torch")
    assert box.python("-c", WITH_TORCH, cwd=ROOT).stdout.strip() == ""


def test_commands_and_flags():
    assert checker.command_problems(checker.root_command(), checker.sections("commands")[""]) == []


def test_actor_options_are_accepted():
    """They arrive through **kwargs, so no signature shows them."""
    options = {"wait": False, "n_cpu": 0.5, "n_gpu": 1, "max_memory": 100, "max_restarts": 1}
    options |= {"checkpoint_every": 60, "env_vars": {"A": "b"}, "host": "node-7"}
    xrl.options(xrl.remote_class(**options)(type("Idle", (), {})), name="idle", **options)


def test_launch_options_are_accepted(box):
    options = {"master": None, "port": 8010, "advertise": "localhost", "port_range": (9000, 9100)}
    options |= {"exit_after": 30, "wait": False, "timeout": 1, "connect": False}
    with pytest.raises(ValueError, match="workers"):  # an unknown keyword would be a TypeError
        xrl.launch.ssh(["localhost"], workers=-1, **options)


def test_members_of_what_xrl_returns(box):
    memory = xrl.utils.ReplayMemory(1, 1, 0)
    memory.append([0], 0, 0, [0], False)
    connection, actor = xrl.connect(), Sim()
    objects = {
        "connection": connection,
        "actor": actor,
        "remote-class": Sim,
        "context": actor.method(),
        "lane": xrl.lane(actor.open, size=8),
        "old-gym-env": xrl.env.CompatWrapper(gym.make("CartPole-v1")),
        "replay-sample": memory.sample(1),
    }
    for name, entries in checker.sections("object").items():
        assert checker.name_problems(objects[name], entries) == [], name


def test_status_routes_and_metrics(box):
    records = {name: keys for name, *keys in map(str.split, checker.sections("records")[""])}
    address = box.start("--cpu_num", 1, "--monitor")  # flags take _ as well as -
    link = next(word for word in box.start_output.split() if "/?key=" in word)
    base, key = link.split("/?key=")
    xrl.connect(address)
    with pytest.raises(xrl.ActorDiedError):
        Sim().crash()
    alive = xrl.options(Sim, name="named")()
    alive.method()
    waiting = xrl.options(Sim, wait=False)()
    eventually(lambda: len(xrl.cluster_status()["actors"]) == 2)

    status = xrl.cluster_status()
    for each in (status, box.status(address)):
        assert checker.key_problems(each, records["status"], records) == []
    ids = {
        "alive": next(actor["number"] for actor in status["actors"] if actor["name"]),
        "dead": status["recent_deaths"][0]["number"],
        "worker": status["workers"][0]["id"],
        "client": status["clients"][0]["id"],
    }

    def fetch(route):
        request = Request(base + route.format(**ids), headers={"Authorization": f"Bearer {key}"})
        try:
            response = build_opener(ProxyHandler({})).open(request, timeout=30)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def problems():
        found = checker.route_problems(fetch, checker.sections("routes")[""], records)
        return found + checker.metric_problems(
            fetch("/metrics")[1], checker.sections("metrics")[""]
        )

    try:
        eventually(lambda: not problems())  # the dashboard's figures are a few seconds old
    except AssertionError:
        assert problems() == []
    xrl.kill(waiting)
