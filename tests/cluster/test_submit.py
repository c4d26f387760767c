"""`xrl submit`, with `status`, `logs`, `fetch` and `kill` by the run's name."""

import json
import signal
import socket

import pytest

from tests.cluster.disks import fill, small_disk
from tests.recovery.test_membership import kill_master
from tests.support import eventually, is_alive
from xrl.remote.cluster_query import ClusterQuery
from xrl.remote.system.processes import user_name


def status(box):
    with ClusterQuery(box.env["XRL_ADDRESS"], (box.home / "token").read_text().strip()) as query:
        return query.status()


def run_named(box, name):
    return [run for run in status(box)["submitted"] if run["name"] == name][-1]


def refusal(box, *args):
    result = box.xrl(*args, check=False)
    assert result.returncode and "Traceback" not in result.stderr
    return result.stderr


def test_follow_gives_the_output_and_the_exit_code_and_arguments_stay_text(started):
    started.write("lib/helper.py", "NAME = 'helper'")
    started.write("my levels/é.txt", "maze")
    started.write("named.yaml", "lr: 1")
    started.write("unnamed.yaml", "")
    source = """
        import json, os, sys, helper, xrl

        @xrl.remote_class
        class Sim:
            def level(self):
                return open("my levels/é.txt").read()

        print(json.dumps([sys.argv[1:], helper.NAME, sorted(os.listdir())]))
        open("result.txt", "w").write(Sim().level())
        sys.exit(3)
    """
    started.write("main.py", source)
    words = ["$(touch x); `id` *", "", "a\nb", "--name", "--log_dir=é", "\udcff", "-c=named.yaml"]
    flags = "--follow", "--name", "first try", "--files", "my levels/*.txt"
    env = {"PYTHONPATH": "lib"}
    result = started.xrl("submit", *flags, "python", "main.py", *words, check=False, env=env)
    shipped = ["lib", "main.py", "my levels", "named.yaml"]
    assert (result.returncode, json.loads(result.stdout.splitlines()[0])) == (
        3,
        [words, "helper", shipped],
    )
    assert "first try exited with code 3" in result.stderr
    assert not (started.project / "result.txt").exists()
    started.xrl("fetch", "first try", "out")
    assert (started.project / "out/result.txt").read_text() == "maze"


@pytest.mark.slow
def test_command_that_crashes_at_once_gives_its_signal_and_leaves_nothing_running(started):
    script = "setsid sleep 600 & echo $!; kill -SEGV $$"
    result = started.xrl("submit", "-f", "--", "sh", "-c", script, check=False)
    assert result.returncode == 139 and "was killed by SIGSEGV" in result.stderr
    eventually(lambda: not is_alive(int(result.stdout)), timeout=5)


@pytest.mark.slow
def test_run_outlives_its_terminal_holds_slots_and_is_killed_with_all_that_it_started(started):
    source = """
        import os, signal, subprocess, sys, time, xrl

        @xrl.remote_class(n_cpu=6)
        class Sim:
            def pid(self):
                return os.getpid()

        def save(*_):
            print("saved at", sim.pid())
            sys.exit()

        xrl.connect()
        signal.signal(signal.SIGTERM, save)
        sim, weights = Sim(), b"x" * 100_000_000
        daemon = subprocess.check_output("setsid sleep 600 >&- 2>&- & echo $!", shell=True)
        print(os.getpid(), sim.pid(), int(daemon))
        time.sleep(600)
    """
    started.write("main.py", source)
    terminal = started.popen("-m", "xrl", "submit", "-f", "--name=ppo", "--", "python", "main.py")
    pids = [*map(int, terminal.stdout.readline().split())]
    terminal.send_signal(signal.SIGINT)
    assert terminal.wait() == 130 and "xrl kill ppo" in terminal.stderr.read()
    assert len(pids) == 3 and all(map(is_alive, pids))

    eventually(lambda: run_named(started, "ppo")["memory"] > 100_000_000)
    holder = {"user": user_name(), "program": "submitted run 'ppo'", "cpus": 7, "gpus": 0}
    assert status(started)["programs"] == [{**holder, "actor_num": 2, "waiting": 0}]
    assert "'ppo' is taken" in refusal(started, "submit", "--name", "ppo", "true")
    waiting = started.popen("-m", "xrl", "submit", "--name=next", "--n-cpu=2", "true")
    held_by = f"{user_name()}'s submitted run 'ppo' (7 CPUs)"
    assert f"held by {held_by}" in waiting.stderr.readline()
    shown = [line.split() for line in started.xrl("status").stdout.splitlines()]
    assert ["ppo", user_name(), "running", socket.gethostname(), "python", "main.py"] in shown
    assert held_by.split() in [line[-6:] for line in shown]

    started.xrl("kill", "ppo")
    eventually(lambda: not any(map(is_alive, pids)), timeout=5)
    assert f"saved at {pids[1]}" in started.xrl("logs", "ppo").stdout
    assert waiting.wait() == 0
    eventually(lambda: run_named(started, "next")["exit_code"] == 0)


def test_command_that_does_not_exist_is_named_and_leaves_no_run(started):
    message = refusal(started, "submit", "--name", "typo", "pyhton", "main.py")
    assert "'pyhton' cannot be run on" in message and "no such command" in message
    assert "typo" not in [run["name"] for run in eventually(lambda: idle(started))["submitted"]]


def idle(box):
    report = status(box)
    return not report["actors"] and report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "cure"),
    [
        (["submit", "python main.py"], "leave the quotes out"),
        (["submit", "LR=3", "python", "main.py"], "`env NAME=VALUE COMMAND`"),
        (["submit", ".venv/bin/python", "main.py"], "Write `python`, for the worker's own"),
        (["submit", "./main.py"], "`python ./main.py`"),
        (["submit", "--files", "*.npz", "true"], "Nothing matches '*.npz'"),
        (["submit", "--name", "12", "true"], "not a number"),
        (["submit", "--n-gpu", "99", "true"], "99 GPUs"),
        (["kill", "nobody"], "No submitted run or detached actor is named 'nobody'"),
    ],
)
def test_bad_input_is_explained(started, args, cure):
    started.write("main.py", "")
    started.write(".venv/pyvenv.cfg", "")
    started.write(".venv/bin/python", "")
    assert cure in refusal(started, *args)


@pytest.mark.slow
def test_absolute_path_into_this_folder_is_pointed_out_and_left_as_it_is(started):
    words = f"--run-dir={started.project}/runs/one", f"{started.project}-data/x", "runs/two"
    result = started.xrl("submit", "--follow", "echo", *words)
    assert result.stdout == " ".join(words) + "\n"
    (note,) = [line for line in result.stderr.splitlines() if "the worker's disk" in line]
    assert note.endswith("write runs/one")


@pytest.mark.slow
def test_full_disk_on_the_worker_is_named(box):
    box.write("data.bin", "x" * 100_000)
    with small_disk(box) as disk:
        env = {"TMPDIR": str(disk.path), "XRL_HOME": str(disk.path / "home"), "XRL_TOKEN": "secret"}
        box.env["XRL_TOKEN"] = "secret"
        box.env["XRL_ADDRESS"] = box.start("--cpu-num", 1, env=env, prefix=disk.prefix)
        try:
            fill(disk, "disk space")
            message = refusal(box, "submit", "--files", "data.bin", "true")
            assert "do not fit" in message and "disk space" in message
            result = box.xrl("submit", "--follow", "sh", "-c", "echo lost; sleep 1")
            assert result.stderr.count("could not be written to its disk") == 1
        finally:
            box.xrl("stop", env=env, prefix=disk.prefix)


@pytest.mark.slow
def test_runs_survive_a_restart_of_the_master(box):
    box.env["XRL_ADDRESS"] = address = box.start("--cpu-num", 3, "--liveness-timeout", 4)
    gate = box.root / "gate"
    source = f"""
        import os, time, xrl

        @xrl.remote_class
        class Sim:
            steps = 7

        xrl.connect()
        first = Sim()
        print("started")
        while not os.path.exists({str(gate)!r}):
            time.sleep(0.02)
        print(first.steps + Sim().steps)
    """
    box.write("main.py", source)
    box.xrl("submit", "-f", "--name=early", "sh", "-c", "echo done | tee out.txt")
    late = box.popen("-m", "xrl", "submit", "-f", "--name=late", "python", "main.py")
    assert late.stdout.readline() == "started\n"
    kill_master(box)
    assert "No xrl master answers" in late.stderr.readline() + late.stderr.readline()
    box.start("--cpu-num", 3, "--liveness-timeout", 4, port=address.split(":")[1])
    eventually(lambda: status(box)["clients"])
    assert "is taken" in refusal(box, "submit", "--name=late", "true")
    gate.touch()
    assert (late.stdout.read(), late.wait()) == ("14\n", 0)
    assert [(run["name"], run["exit_code"]) for run in status(box)["submitted"]] == [
        ("early", 0),
        ("late", 0),
    ]
    assert box.xrl("logs", "early").stdout == "done\n"
    box.xrl("fetch", "early")
    assert (box.project / "early/out.txt").read_text() == "done\n"
