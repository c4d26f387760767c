"""Detached actors and submitted runs, from a laptop that reaches only the master's port."""

import json
import signal
import sys
import time

import pytest

from tests.hosts import tunnel
from tests.hosts.cluster import ADDRESS, LIVENESS
from tests.hosts.lab import DISK
from tests.support import eventually

pytestmark = pytest.mark.matrix

KEPT = "xrl.options(Probe, name='kept', detached=True, max_restarts=-1)"


@pytest.fixture
def hosts(hosts):
    hosts.leave_one_port()
    yield hosts
    hosts.lab.heal()


def xrl(hosts, *args):
    return hosts.laptop.xrl(*args, env={"XRL_ADDRESS": ADDRESS}).stdout


def running(hosts):
    """The host of each class's actor."""
    actors = (hosts.status() or {}).get("actors", ())
    return {a["class"]: a["hostname"] for a in actors if a["state"] == "running"}


def test_submitted_training_finishes_after_its_laptop_is_off_and_comes_home(hosts):
    # torch would make its cache in the worker's temporary folder.
    train = "env TORCHINDUCTOR_CACHE_DIR=. xrl train ppo CartPole-v1 --steps 512 --run-dir runs/one"
    settings = "--set num_workers=1 --set worker_options={host:\tb} --set rollout_length=64"
    command = [*train.split(), *settings.split(" ")]
    following = ["-m", "xrl", "submit", "--follow", "--name", "ppo", "--host", "a", "--", *command]
    terminal = hosts.laptop.popen(sys.executable, *following, env={"XRL_ADDRESS": ADDRESS})
    assert "Started ppo on a" in terminal.stderr.readline()
    hosts.lab.cut(hosts.laptop)
    hosts.laptop.crash()
    run = hosts.status()["submitted"][-1]
    assert run["state"] == "running"

    eventually(lambda: "b" in running(hosts).values(), 200)  # its sampler
    eventually(lambda: hosts.status()["submitted"][-1]["state"] == "dead", 200)
    hosts.lab.undo_cuts()
    assert "The run is in runs/one" in xrl(hosts, "logs", "ppo")
    assert hosts.status()["submitted"][-1]["exit_code"] == 0
    xrl(hosts, "fetch", "ppo")
    evaluate = "eval", "ppo/runs/one", "--episodes", 1, "--json"
    result = hosts.laptop.xrl(*evaluate, env={"TORCHINDUCTOR_CACHE_DIR": "."})
    assert json.loads(result.stdout)["episode_reward_mean"] > 0


def test_follow_loses_no_output_while_an_ssh_tunnel_is_down(hosts):
    ssh = tunnel.Tunnel(hosts)
    script = f"echo before; until [ -e {DISK}/gate ]; do sleep 0.05; done; echo after; exit 4"
    submit = "submit", "--address", tunnel.ADDRESS, "--follow", "sh", "-c", script
    terminal = hosts.laptop.popen(sys.executable, "-m", "xrl", *submit)
    assert terminal.stdout.readline() == "before\n"
    ssh.close()
    hosts.open_gates()
    eventually(lambda: not running(hosts))
    ssh.open()
    assert (terminal.stdout.read(), terminal.wait()) == ("after\n", 4)
    ssh.close()


def test_run_and_detached_actor_outlast_a_master_that_relayed_their_connections(hosts, client):
    client(f"kept = {KEPT}('kept'); kept.add('one').get(); xrl.checkpoint(kept)")
    source = """
        import pathlib, time, xrl
        from actors import Probe, gate_is_open

        xrl.connect()
        far = xrl.options(Probe, host="b")("far")
        print(far.add("one").get()[0])
        while not gate_is_open():
            time.sleep(0.05)
        counts = [actor.add("last").get()[0] for actor in (far, xrl.get_actor("kept"))]
        pathlib.Path("counts").write_text(str(counts))
    """
    hosts.laptop.write("project/main.py", source)
    submit = "submit", "--address", ADDRESS, "-f", "--name=run", "--host=a", "python", "main.py"
    terminal = hosts.laptop.popen(sys.executable, "-m", "xrl", *submit)
    assert terminal.stdout.readline() == "1\n"
    jobs = hosts.jobs()

    hosts.head.signal(signal.SIGKILL, *hosts.head.pids("xrl: master"))
    time.sleep(2 * LIVENESS)
    hosts.start_missing()
    assert client("kept.add('two').get(timeout=30)[0]") == 2
    time.sleep(LIVENESS)
    assert hosts.jobs() == jobs

    hosts.open_gates()
    assert terminal.wait(30) == 0
    xrl(hosts, "fetch", "run")
    assert hosts.laptop.read("project/run/counts") == "[2, 3]"
    client("xrl.checkpoint(kept); outcome(lambda: crash(kept))")
    assert client("kept.history().get(timeout=20)") == [1, 3, 3]
    xrl(hosts, "kill", "kept")


def test_second_program_reads_a_detached_actor_through_the_loss_of_each_host(hosts):
    first = hosts.client()
    first(f"kept = {KEPT}('kept'); kept.add('one'); kept.add('two'); xrl.checkpoint(kept)")
    hosts.laptop.crash()
    assert running(hosts) == {"Probe": "a", "Owner": "b"}
    second = hosts.client()
    assert second("kept = xrl.get_actor('kept'); kept.history().get()") == [0, 0, 2]

    hosts.a.signal(signal.SIGKILL, hosts.worker_pid(hosts.a))
    eventually(lambda: running(hosts) == {"Probe": "b", "Owner": "b"})
    assert second("kept.history().get()") == [1, 2, 2]

    # Its owner leaves with the worker, so a new one has to take the state that moves.
    hosts.repair()
    hosts.leave_one_port()
    second("kept.add('three').get()")
    eventually(hosts.stop_worker(hosts.b))
    eventually(lambda: running(hosts) == {"Probe": "a", "Owner": "a"})
    assert second("kept.history().get()") == [2, 3, 3]
    second.close()
    xrl(hosts, "kill", "kept")
    hosts.repair()
