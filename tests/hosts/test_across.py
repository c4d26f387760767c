"""What works on one host also works between hosts that share nothing."""

import signal
import sys
import sysconfig

import pytest

from tests.hosts.cluster import ADDRESS, LIVENESS
from tests.hosts.lab import DISK
from tests.support import eventually

pytestmark = pytest.mark.slow

SPREAD = "probes = [xrl.options(Probe, host=h)(f'{h}{i}') for h in 'ab' for i in range(3)]"


def test_code_and_declared_files_reach_hosts_that_cannot_see_them(hosts):
    hosts.laptop.write("project/game/rules/score.py", "POINTS = 7")
    hosts.laptop.write("project/game/arena.txt", "ice")
    hosts.laptop.write(
        "project/game/main.py",
        """
        import os, xrl

        @xrl.remote_class
        class Player:
            def look(self, script):
                from rules import score
                print("looking")
                arena = open("game/arena.txt").read()
                return xrl.context().host, score.POINTS, arena, os.path.exists(script)

            def ask_b(self, script):
                return xrl.options(Player, host="b")().look(script)

        xrl.connect(distributed_files=["game/*.txt"])
        player = xrl.options(Player, host="a")()
        print(player.look(__file__), player.ask_b(__file__))
        """,
    )
    run = hosts.laptop.run(sys.executable, "game/main.py", env={"XRL_ADDRESS": ADDRESS})
    assert "('a', 7, 'ice', False) ('b', 7, 'ice', False)" in run.stdout
    assert "looking" in run.stdout


def test_put_crosses_to_each_host_once_and_never_to_the_master(hosts, client):
    size = 4 << 20
    client(f"{SPREAD}; xrl.get([probe.where() for probe in probes])")
    before = {host: host.received() for host in (*hosts.workers, hosts.head)}
    assert client(f"""
        value = os.urandom({size})
        ref = xrl.put(value)
        replies = xrl.get([probe.add(call, ref) for call in range(3) for probe in probes])
        {{checksum for _, checksum in replies}} == {{zlib.crc32(value)}}
    """)
    assert [round((host.received() - was) / size) for host, was in before.items()] == [1, 1, 0]


def test_package_that_only_the_client_has_is_named_with_the_host(hosts):
    site, laptop = sysconfig.get_path("purelib"), hosts.laptop
    laptop.write("extra/homegrown/__init__.py", "def answer(): return 42")
    laptop.run("mount", "-t", "overlay", "-o", f"lowerdir={DISK}/extra:{site}", "extra", site)
    client = hosts.client()
    client("import homegrown; probe = Probe('probe')")
    error = client("outcome(probe.apply(homegrown.answer))")["error"]
    assert "homegrown" in error and " on a" in error
    assert client("probe.add('after').get()")[0] == 1
    client.close()
    laptop.run("umount", "--lazy", site)


def test_actor_and_client_that_hold_the_gil_are_not_declared_dead(hosts, client):
    seconds = int(2.5 * LIVENESS)
    place = client("probe = Probe('probe'); probe.where().get()")
    client(f"""
        busy = probe.apply(hold_gil, {seconds})
        behind = probe.add("behind", bytes(16 << 20), echo=True)  # more than TCP's buffers hold
        hold_gil({seconds})
    """)
    assert client("busy.get(), len(behind.get()[1]), probe.where().get()") == [
        None,
        16 << 20,
        place,
    ]
    assert not [death for death in hosts.status()["recent_deaths"] if death["pid"] == place[1]]


def _checkpointed_counter(client):
    """A counter on host a whose timer has saved a count of 5."""
    assert client("counter = Restartable('counter'); counter.where().get()")[0] == "a"
    client("xrl.get([counter.add(call) for call in range(5)])")
    eventually(lambda: client("counter.saved_count") == 5)


def test_counter_with_checkpoint_every_survives_the_loss_of_its_host(hosts, client):
    _checkpointed_counter(client)
    hosts.lab.cut(hosts.a)
    hosts.a.crash()
    eventually(lambda: client("outcome(counter.where())")["value"])
    assert client("counter.add('after').get()[0], counter.where().get()[::2]") == [6, ["b", 1]]
    hosts.repair()  # its new worker sweeps up what the crash left


def test_healed_partition_leaves_one_incarnation_for_every_handle(hosts, client):
    _checkpointed_counter(client)
    client("friend = xrl.options(Probe, host='b')('friend'); friend.relay(counter, 'early').get()")
    hosts.lab.cut(hosts.a)
    client("lost = counter.add('lost')")
    eventually(lambda: client("outcome(counter.where())")["value"])
    assert [host for host, _ in hosts.jobs()] == ["a", "b", "b"]

    hosts.repair()
    eventually(lambda: [host for host, _ in hosts.jobs()] == ["b", "b"])
    assert "ActorDiedError" in client("outcome(lost)")["error"]
    theirs, ours = client("friend.relay(counter, 'theirs').get()[0], counter.add('ours').get()[0]")
    assert ours == theirs + 1 >= 7


def test_output_reaches_the_client_again_after_a_broken_path_heals(hosts, client):
    client("probe = Probe('probe'); probe.where().get()")
    hosts.block_relay(hosts.a)
    hosts.lab.cut(hosts.a, peer=hosts.laptop)
    assert "The next call tries again" in client("outcome(probe.where())")["error"]
    hosts.repair()
    eventually(lambda: client("outcome(probe.where())")["value"])
    eventually(
        lambda: client("probe.apply(print, 'still here').get()") or "still here" in client.output()
    )


def test_upload_to_a_lost_worker_fails_no_call_to_the_next_incarnation(hosts, client):
    assert client("counter = Restartable('counter'); counter.where().get()")[0] == "a"
    worker = hosts.worker_pid(hosts.a)
    hosts.a.signal(signal.SIGSTOP, worker)
    assert (
        "lost with its worker"
        in client("outcome(counter.add('lost', xrl.put(bytes(1 << 20))))")["error"]
    )
    client("counter.where().get(); held = counter.hold('held')")
    hosts.a.signal(signal.SIGKILL, worker)
    eventually(lambda: hosts.a.ip not in hosts.laptop.run("ss", "-tnH").stdout)
    hosts.repair()
    hosts.open_gates()
    assert client("outcome(held)")["error"] is None


def test_vector_env_steps_on_two_hosts_as_it_does_locally(hosts, client):
    client("""
        import gymnasium as gym, numpy as np
        from gymnasium.envs.classic_control import CartPoleEnv

        class Located(CartPoleEnv):
            def reset(self, **options):
                return super().reset(**options)[0], {"host": os.uname().nodename}

        gym.register("Located-v0", Located)
        filler = xrl.options(Probe, host="a", n_cpu=16)("filler")  # so that neither is preferred
        ours, theirs = xrl.make_vec("Located-v0", 4, num_actors=2), gym.make_vec("Located-v0", 4)
    """)
    assert client("theirs.reset(seed=1); sorted(set(ours.reset(seed=1)[1]['host']))") == ["a", "b"]
    assert client("""
        actions = np.ones(4, int)
        all(np.array_equal(ours.step(actions)[0], theirs.step(actions)[0]) for _ in range(40))
    """)
