"""Training whose samplers are on another host."""

import json
import re
import signal
import sys

import pytest

from tests.hosts.cluster import ADDRESS
from tests.support import eventually

SCRIPT = """
import json
import xrl
from xrl.train import Trainer

xrl.connect(reconnect_grace=1)
config = {"worker_options": {"host": "b"}, "eval_every": None, "lr": 3e-3, "gamma": 0.95}
with Trainer("impala", "CartPole-v1", config) as trainer:
    print(json.dumps(trainer.train()), flush=True)
    input()
    for _ in range(300):
        result = trainer.train()
        if result["restarts"] and result["episode_reward_mean"] > 80:
            break
    print(json.dumps(result), flush=True)
    input()
    print(json.dumps([trainer.train() for _ in range(10)][-1]))  # some rollouts had arrived
"""


@pytest.mark.slow
def test_impala_learns_despite_a_killed_sampler_and_then_a_break_of_its_own_link(hosts):
    hosts.laptop.write("project/train.py", SCRIPT)
    env = {"XRL_ADDRESS": ADDRESS, "TORCHINDUCTOR_CACHE_DIR": "."}  # torch would make one in /tmp
    with hosts.laptop.popen(sys.executable, "train.py", env=env) as run:
        first = json.loads(run.stdout.readline() or pytest.fail(run.stderr.read()))
        (host, pid), (other_host, _) = hosts.jobs()
        assert host == other_host == "b" and first["episode_reward_mean"] < 40
        hosts.b.signal(signal.SIGKILL, pid)
        print(file=run.stdin, flush=True)
        learned = json.loads(run.stdout.readline() or pytest.fail(run.stderr.read()))
        assert learned["restarts"] == 1 and learned["episode_reward_mean"] > 80
        hosts.lab.cut(hosts.laptop)
        eventually(lambda: not hosts.jobs())
        hosts.repair()
        stdout, stderr = run.communicate("\n", timeout=100)
    assert run.returncode == 0, stderr
    # Both samplers are rebuilt, which after a grace has run out costs no restart.
    assert len(re.findall(r"while its owner was away.*Starting incarnation", stderr)) == 2, stderr
    assert json.loads(stdout)["restarts"] == 1
