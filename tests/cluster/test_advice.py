"""Each error names its true cause, and the remedy that it suggests is followed and works."""

import os
import resource
import shutil
import sys
import time

import numpy as np
import psutil
import pytest

import xrl
from tests.cluster.probes import Probe, run, write
from tests.support import eventually, need

pytestmark = pytest.mark.slow

#: `follow` runs the very call that an error suggests, and then tries again in a new actor.
FOLLOW = """
        import re
        def follow(function, *args):
            try:
                Probe().run(function, *args)
            except xrl.RemoteError as error:
                eval(re.search(r"xrl\\.connect\\(.*?[]}]\\)", str(error))[0])
                return Probe().run(function, *args)
            return "it did not fail"
"""


@pytest.mark.parametrize(
    "opening",
    [
        "read('my assets/arène.xml')",
        "pathlib.Path(__file__).parent.joinpath('my assets', 'arène.xml').read_text()",
        "load_model('my assets/arène.xml')",
    ],
)
def test_missing_data_file_points_to_distributed_files(started, opening):
    started.write("my assets/arène.xml", "<arena/>")
    module = f"""
        import os, pathlib
        def read(path):
            return pathlib.Path(path).read_text()
        def load_model(path):  # a simulator's own error, with no errno
            if not os.path.exists(path):
                raise ValueError(f"ParseXML: Error opening file '{{path}}'")
            return read(path)
        def arena():
            return {opening}
    """
    started.write("sim.py", module)
    assert run(started, FOLLOW + "        import sim; report(follow(sim.arena))") == "<arena/>"


def test_file_that_the_client_lacks_too_gets_no_advice(started):
    source = """
        try:
            Probe().run(read, "typo.xml")
        except FileNotFoundError as error:
            report(str(error))
    """
    assert "distributed_files" not in run(started, source)


def test_missing_extension_or_ignored_module_points_to_distributed_files(started):
    extension = psutil._psutil_linux.__file__
    shutil.copy(extension, started.project)
    started.write("generated.py", "VALUE = 4")
    started.write(".gitignore", "generated.py")
    source = """
        name = lambda: __import__("_psutil_linux").__name__
        report([follow(name), follow(load, "generated")])
    """
    assert run(started, FOLLOW + source) == ["_psutil_linux", 4]


def test_installed_package_that_the_worker_lacks_is_shipped_by_modules(started):
    site = "env/site-packages"
    code = """
        from importlib.metadata import version
        from pathlib import Path
        VALUE = version("rare-sim"), Path(__file__).with_name("map.txt").read_text()
    """
    started.write(f"{site}/rare_sim/__init__.py", code)
    started.write(f"{site}/rare_sim/map.txt", "maze")
    started.write(f"{site}/rare_sim-2.dist-info/METADATA", "Name: rare-sim\nVersion: 2\n")
    started.write(f"{site}/rare_sim-2.dist-info/top_level.txt", "rare_sim")
    started.write(f"{site}/rare_sim-2.dist-info/RECORD", "rare_sim-2.dist-info/METADATA,,")
    started.write(f"{site}/one_file.py", "VALUE = 1")
    source = """
        import rare_sim
        seen = [follow(load, "rare_sim"), follow(load, "one_file")]
        report([*seen, Probe().run(lambda: Probe().run(load, "rare_sim"))])
    """
    seen = run(started, FOLLOW + source, env={"PYTHONPATH": site})
    assert seen == [["2", "maze"], 1, ["2", "maze"]]


def test_module_that_is_newer_than_the_actor_says_to_create_another(either):
    either.write("extra/task.py", "class Task: size = 2")
    source = """
        early = Probe()
        sys.path.append("extra")
        import task
        try:
            early.run(getattr, task.Task(), "size")
        except xrl.RemoteError as error:
            report([str(error), Probe().run(getattr, task.Task(), "size")])
    """
    message, size = run(either, source, "app/main.py")
    assert "Create a new actor" in message and "Install" not in message and size == 2


def test_breakpoint_points_to_inline_actors(box):
    source = """
        def stop_here():
            secret = 42
            breakpoint()
            return "went on"
        try:
            Probe().run(stop_here)
        except xrl.RemoteError as error:
            assert "xrl.connect(inline=True)" in str(error)
        xrl.disconnect()
        xrl.connect(inline=True)
        print(Probe().run(stop_here))
    """
    shown, _ = box.popen(write(box, source)).communicate("p secret\nc\n", timeout=60)
    assert "(Pdb) 42" in shown and "went on" in shown


def test_rays_spellings_are_told_xrls(box):
    for spelling in (lambda: xrl.remote(Probe), lambda: xrl.remote(num_cpus=2)):
        with pytest.raises(TypeError, match=r"@xrl\.remote_class"):
            spelling()
    with pytest.raises(AttributeError, match=r"Probe\(\.\.\.\)"):
        Probe.remote()
    with pytest.raises(AttributeError, match=r"xrl\.options\(Probe, \.\.\.\)\(\.\.\.\)"):
        xrl.options(Probe, n_cpu=1).remote()
    with pytest.raises(AttributeError, match=r"Ray's name for xrl\.connect"):
        xrl.init()
    actor = xrl.options(Probe, n_cpu=1)()
    with pytest.raises(AttributeError, match=r"actor\.eval\.future\(\.\.\.\)"):
        actor.eval.remote("1")
    assert actor.eval.future("1").get() == 1


def test_hint_does_not_hide_a_members_own_name(box):
    class Radio:
        def remote(self):
            return "control"

    @xrl.remote_class
    class Robot(Probe, Radio):
        pass

    plain = Probe()
    assert Robot().remote() == "control" and not hasattr(plain, "remote")
    plain.remote = 3
    assert plain.remote == 3


def limit_memory(spare):
    soft = psutil.Process().memory_info().vms + spare if spare else resource.RLIM_INFINITY
    resource.setrlimit(resource.RLIMIT_AS, (soft, resource.RLIM_INFINITY))


@pytest.mark.parametrize("direction", ["argument", "result"])
def test_actor_without_memory_for_a_value_says_so_and_lives_on(box, direction):
    actor, size = Probe(), 60 << 20
    actor.run(lambda: setattr(sys, "held", np.zeros(size, "u1")))
    call = (len, np.zeros(size, "u1")) if direction == "argument" else (lambda: sys.held,)
    actor.run(limit_memory, 30 << 20)
    with pytest.raises(xrl.RemoteError, match=r"(?s)ran out of memory.*ulimit -v") as caught:
        actor.run(*call)
    assert "network" not in str(caught.value) and "max_restarts" not in str(caught.value)
    actor.run(limit_memory, None)
    assert np.size(actor.run(*call)) == (1 if direction == "argument" else size)


def use_up_descriptors():
    os.close(lowest_free := os.dup(0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, 4096))


@pytest.mark.parametrize("need_for", ["a large argument", "a large result", "a new caller"])
def test_actor_out_of_descriptors_says_so_and_no_caller_hangs(box, need_for):
    actor, other = Probe(), Probe()
    calls = {
        "a large argument": lambda: actor.run(len, bytes(1 << 20)),
        "a large result": lambda: len(actor.run(bytes, 1 << 20)),
        "a new caller": lambda: other.run(lambda: actor.run(int, 1 << 20)),
    }
    actor.run(use_up_descriptors)
    with pytest.raises(xrl.RemoteError, match=r"(?s)ran out of file descriptors.*ulimit -n"):
        calls[need_for]()
    (pid,) = [row["pid"] for row in xrl.cluster_status()["actors"] if row["number"] == 1]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (4096, 4096))
    assert calls[need_for]() == 1 << 20
    xrl.close(actor)


def test_client_out_of_descriptors_says_so(each_box):
    source = """
        import resource
        xrl.connect()
        actors = [Probe()]
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 12,) * 2)
        try:
            while len(actors) < 20:
                actors.append(Probe())
        except xrl.RemoteError as error:
            xrl.close(actors.pop()), xrl.close(actors.pop())
            report([str(error), Probe().run(int, 1)])
    """
    message, result = run(each_box, source)
    assert "this process ran out of file descriptors" in message and "network" not in message
    assert result == 1


def test_project_that_does_not_fit_on_a_workers_disk_names_the_folder(box):
    need(os.geteuid() == 0 and shutil.which("unshare"), "root and unshare")
    (small := box.root / "small").mkdir()
    mount = f'mount -t tmpfs -o size=1m none {small} && exec "$@"'
    prefix = "unshare", "--mount", "sh", "-c", mount, "sh"
    os.truncate(box.write("big.bin", ""), 2 << 20)
    source = """
        xrl.connect(distributed_files=["big.bin"])
        try:
            report(Probe().run(os.path.getsize, "big.bin"))
        except xrl.ResourceError as error:
            report(str(error))
    """
    message = run(
        box, source, env={"XRL_ADDRESS": box.start(prefix=prefix, env={"TMPDIR": str(small)})}
    )
    assert f"disk space in {small}" in message and "TMPDIR set to" in message
    assert run(box, source, env={"XRL_ADDRESS": box.start()}) == 2 << 20


def hold_memory():
    sys.held = np.ones(150 << 20, "u1")
    time.sleep(1.5)  # memory is checked twice a second


def test_max_memory_advice_works(box):
    with pytest.raises(xrl.ActorDiedError, match="Raise max_memory"):
        xrl.options(Probe, max_memory=50)().run(lambda: [hold_memory() for _ in range(20)])
    xrl.options(Probe, max_memory=500)().run(hold_memory)


def test_sys_exit_advice_works(box):
    with pytest.raises(xrl.ActorDiedError, match="Raise an exception instead"):
        Probe().run(sys.exit, 3)
    actor = Probe()
    with pytest.raises(ValueError, match="invalid literal"):
        actor.run(int, "three")
    assert actor.eval("1") == 1


def test_max_restarts_advice_works_and_says_when_they_have_run_out(box):
    def crash(actor):
        with pytest.raises(xrl.ActorDiedError) as caught:
            actor.run(os._exit, 1)
        return str(caught.value)

    assert "set max_restarts" in crash(Probe())
    once, always = (xrl.options(Probe, max_restarts=count)() for count in (1, -1))
    assert "being restarted" in crash(once) and once.eval("1") == 1
    assert "restarts have run out (max_restarts=1). Raise max_restarts, or set it to -1" in crash(
        once
    )
    assert all("being restarted" in crash(always) for _ in range(3))


def test_name_in_use_advice_works(box):
    named = xrl.options(Probe, name="only")
    first = named()
    with pytest.raises(ValueError, match="Close that actor, or use get_actor"):
        named()
    assert xrl.get_actor("only") == first
    xrl.close(first)
    assert named().eval("1") == 1


def test_checkpoint_of_an_actor_that_never_restarts_says_that_it_has_no_effect(box, capsys):
    actor, shown = Probe(), []
    xrl.checkpoint(actor)
    eventually(lambda: shown.append(capsys.readouterr().err) or "max_restarts" in "".join(shown))


def test_client_without_room_for_zeromqs_threads_says_so_rather_than_abort(started):
    source = """
        import psutil, resource, threading
        from xrl.remote.client import client  # loaded while there is room
        threading.stack_size(8 << 20)
        used = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (used + (6 << 20), resource.RLIM_INFINITY))
        try:
            xrl.connect()
        except xrl.ClusterConnectionError as error:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
            report([str(error), Probe().run(int, 1)])
    """
    message, result = run(started, source)
    assert "ran out of memory" in message and result == 1


def test_variable_that_only_the_client_has_points_to_env_vars(started):
    source = """
        os.environ["SIM"] = "egl"
        report(follow(lambda: os.environ["SIM"]))
    """
    assert run(started, FOLLOW + source) == "egl"


def test_missing_flags_and_resolvers_point_to_setup(either):
    either.write("my_flags.py", "from absl import flags; flags.DEFINE_float('eps', 0.1, '')")
    source = """
        import my_flags
        from absl import flags
        from omegaconf import OmegaConf
        FLAGS, ARGV = flags.FLAGS, [*sys.argv, "--eps=0.3"]
        def setup():
            import my_flags
            FLAGS(ARGV)
            OmegaConf.register_new_resolver("half", lambda x: x / 2)
        uses = lambda: FLAGS.eps, lambda: OmegaConf.create({"x": "${half:4}"}).x
        setup()
        advised = []
        for use in uses:
            try:
                Probe().run(use)
            except xrl.RemoteError as error:
                advised.append("xrl.connect(setup=function)" in str(error))
        xrl.connect(setup=setup)
        report([advised, [Probe().run(use) for use in uses]])
    """
    assert run(either, source) == [[True, True], [0.3, 2]]


def test_restarted_actor_that_misses_its_own_file_is_told_to_use_an_absolute_path(started):
    source = """
        import contextlib, pathlib
        def survives(path):
            actor = xrl.options(Probe, max_restarts=1)()
            actor.run(pathlib.Path(path).write_text, "kept")
            with contextlib.suppress(xrl.ActorDiedError):
                actor.run(os._exit, 1)
            try:
                return actor.run(read, path)
            except FileNotFoundError as error:
                return str(error)
        report([survives("result.txt"), survives(os.path.abspath("result.txt"))])
    """
    message, text = run(started, source)
    assert "write those to an absolute path" in message and text == "kept"
