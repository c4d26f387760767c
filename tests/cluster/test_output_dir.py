"""`connect(output_dir=)` copies what actors write to the program's host, as they go."""

import os
import signal
from pathlib import Path

import pytest

import xrl
from tests.cluster.disks import small_disk
from tests.cluster.probes import begin, release, write
from tests.support import eventually


def contents(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {str(p.relative_to(folder)): p.read_text() for p in paths if p.name[0] != "."}


def test_files_come_while_actors_run_and_all_by_the_end(either):
    out = either.project / "my résults"
    (out / "saver").mkdir(parents=True)
    (out / "saver/log").write_text("an earlier run's")
    script, _ = begin(
        either,
        """
        @xrl.remote_class
        class Saver:
            def __init__(self):
                self.log = open("log", "w")

            def say(self, text, flush):
                print(text, file=self.log, flush=flush)

            def delegate(self):
                self.helper = xrl.options(Probe, name="helper")()
                self.helper.run(os.system, "mkdir sub; echo nested > sub/file")

        xrl.connect(output_dir="my résults")
        saver, idle = xrl.options(Saver, name="saver")(), Probe()
        saver.say("one", True)
        os.mkdir("away")
        os.chdir("away")
        hold()
        saver.delegate()
        saver.say("two", False)
        report(None)
        """,
    )
    eventually(lambda: contents(out).get("saver.2/log") == "one\n")
    release(script)
    assert contents(out) == {
        "saver/log": "an earlier run's",
        "saver.2/log": "one\ntwo\n",
        "helper/sub/file": "nested\n",
    }
    assert len(os.listdir(out)) == 3 and not (either.project / "log").exists()


@pytest.mark.slow
def test_file_that_was_edited_here_is_left_alone(started):
    script, _ = begin(
        started,
        """
        xrl.connect(output_dir="out")
        actor = xrl.options(Probe, name="p", max_restarts=1)()
        actor.run(os.system, "echo 1 > notes; echo 1 > removed; echo long-version > model")
        hold()
        actor.run(os.system, "echo 2 > notes; rm removed; echo short > model")
        try:
            actor.run(os._exit, 1)
        except xrl.ActorDiedError:
            actor.run(os.system, "echo again > model")
        """,
    )
    out = started.project / "out/p"
    eventually(lambda: len(contents(out)) == 3)
    (out / "notes").write_text("mine")
    stderr = script.communicate("\n")[1]
    assert "notes of Probe 'p' #" in stderr and "it was changed here" in stderr
    expected = {"notes": "mine", "removed": "1\n", "model": "short\n"}
    assert contents(out) == {**expected, "incarnation-1/model": "again\n"}


@pytest.mark.slow
def test_folder_that_is_removed_meanwhile_is_filled_again(started):
    source = """
        xrl.connect(output_dir="out")
        actor = xrl.options(Probe, name="p")()
        actor.run(os.system, "echo 1 > file")
        while not os.path.exists("out/p/file"):
            time.sleep(0.05)
        os.rename("out", "moved")
        """
    started.python(write(started, source))
    assert contents(started.project / "out") == {"p/file": "1\n"}


@pytest.mark.slow
def test_child_processes_actors_are_copied_once(either):
    source = """
        import multiprocessing

        def work():
            xrl.options(Probe, name="p")().run(os.system, "echo child > file")

        xrl.connect(output_dir="out")
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start()
            child.join()
        """
    either.python(write(either, source))
    assert contents(either.project / "out") == {"p/file": "child\n"}


@pytest.mark.slow
def test_full_disk_is_reported_with_a_way_to_get_the_rest(started):
    with small_disk(started) as disk:
        source = f"""
            xrl.connect(output_dir={str(disk.path)!r})
            Probe().run(os.system, "truncate -s 5M big; echo 1 > small")
            """
        stderr = started.python(write(started, source), prefix=disk.prefix).stderr
        assert [*contents(disk.view).values()] == ["1\n"]
    assert "the disk has no room for it" in stderr
    command = stderr.partition("`xrl fetch")[2].partition("`")[0].split()
    started.xrl("fetch", *command)
    assert (started.project / "DEST/big").stat().st_size == 5 << 20


@pytest.mark.slow
def test_ctrl_c_gives_up_the_last_files_and_leaves_no_part(started):
    source = """
        xrl.connect(output_dir="out")
        Probe().run(os.system, "echo 1 > a; truncate -s 2G big")
        hold()
        xrl.disconnect()
        """
    script, _ = begin(started, source)
    print(file=script.stdin, flush=True)
    out = started.project / "out"
    eventually(lambda: [*out.glob("*/a")] and [*out.glob("*/.xrl-partial-*")])
    script.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in script.communicate(timeout=20)[1]
    assert [path.name for path in out.glob("*/*")] == ["a"]


def test_bad_output_dir_is_refused_before_connecting(box):
    with pytest.raises(TypeError, match="output_dir must be a path"):
        xrl.connect(output_dir=3)
    with pytest.raises(ValueError, match="output_dir must be a path"):
        xrl.connect(output_dir="")
    with pytest.raises(ValueError, match=r"output_dir .*file.* Choose a folder"):
        xrl.connect(output_dir=box.write("file", "") / "sub")
    assert not box.processes()
    xrl.connect(output_dir=box.project / "one")
    xrl.connect(output_dir=box.project / "one")
    with pytest.raises(ValueError, match="already go to"):
        xrl.connect(output_dir=box.project / "two")
