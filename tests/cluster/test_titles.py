"""In `ps`, each process that xrl starts says what it is."""

import sys

import psutil

import xrl
from tests.cluster.probes import Probe
from tests.support import eventually


def titles(box):
    """Only processes whose environment can still be read are found."""
    return sorted(box.ask_processes(lambda process: " ".join(process.cmdline()).strip()))


def test_private_cluster_and_its_actors_but_not_the_program(box):
    before = psutil.Process().cmdline(), psutil.Process().name()
    xrl.connect(monitor=True)
    forked = Probe()
    spawned = xrl.options(Probe, name="é" + "x" * 199, env_vars={"KEPT": "yes"})()
    expected = [
        "xrl: Probe #1",
        f"xrl: Probe 'é{'x' * 199}' #2",
        "xrl: dashboard",
        "xrl: fork server",
        "xrl: private cluster",
        "xrl: worker's reaper",
    ]
    eventually(lambda: titles(box) == expected)
    assert psutil.Process(forked.eval("os.getpid()")).name() == "xrl: Probe #1"
    assert psutil.Process(spawned.eval("os.getpid()")).environ()["KEPT"] == "yes"
    assert forked.run(lambda: (sys.argv, sys.executable)) == (sys.argv, sys.executable)
    assert (psutil.Process().cmdline(), psutil.Process().name()) == before


def test_started_cluster(box):
    box.start("--cpu-num", 1)
    assert titles(box) == ["xrl: master", "xrl: worker", "xrl: worker's reaper"]


def test_title_longer_than_the_command_line_is_cut_and_spares_the_environment(box):
    source = """
        from xrl.remote.system import processes

        def read(name):
            with open(f"/proc/self/{name}", "rb") as file:
                return file.read()

        before = read("cmdline"), read("environ")
        processes.set_title("é" * 5000)
        assert read("cmdline").decode().startswith("xrl: éé")
        assert len(read("cmdline")) == len(before[0]) and read("environ") == before[1]
        """
    box.script(source)
