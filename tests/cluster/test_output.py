"""What actors print and write."""

import os
import re
import time
from pathlib import Path

import pytest

import xrl
from tests.cluster.probes import Probe, write
from xrl.remote.worker import logs


def test_prints_reach_the_terminal_with_a_prefix_and_the_log(each_box):
    source = """
        import ctypes
        plain, named = Probe(), xrl.options(Probe, name="learner")()
        plain.run(print, "héllo\\nagain")
        plain.run(os.system, "echo from a child")
        plain.run(lambda: ctypes.CDLL(None).printf(b"from C\\n"))
        named.run(os.write, 2, b"not text \\xff\\n")
        named.run(lambda: print("no newline", end=""))
    """
    result = each_box.python(write(each_box, source), env={"PYTHONUNBUFFERED": ""})
    lines = result.stdout.splitlines()
    expected = ["héllo", "again", "from a child", "from C"]
    assert [line for line in lines if "#1" in line] == [f"(Probe #1) {text}" for text in expected]
    assert "(learner) no newline" in lines
    assert "(learner) not text \ufffd\n" in result.stderr
    (log,) = each_box.home.glob("logs/*-1.0/output.log")
    assert log.read_text().splitlines() == expected


@pytest.mark.slow
def test_actor_that_prints_a_gigabyte_fills_neither_disk_nor_terminal(box):
    source = """
        def flood():
            block = (b"x" * 1023 + b"\\n") * 1024
            for _ in range(1024):
                os.write(1, block)
            print("the end")
        Probe().run(flood)
    """
    result = box.python(write(box, source))
    assert len(result.stdout) < 4 << 20
    log = Path(re.search(r"of output not shown; see (.*)\]", result.stderr)[1])
    assert log.read_text().endswith("the end\n")
    assert sum(path.stat().st_size for path in log.parent.iterdir()) <= 2 * logs.FILE_LIMIT


def test_files_that_a_job_wrote_are_kept_privately_and_announced(box):
    box.env["XRL_ADDRESS"] = box.start("--cpu-num", 1)
    box.write("model.py", "VALUE = 1")
    box.write("edited.txt", "old")
    source = """
        from pathlib import Path
        xrl.connect(distributed_files=["edited.txt"])
        def save():
            load("model")
            os.mkdir("out")
            Path("out/weights.txt").write_text("trained")
            Path("edited.txt").write_text("new")
            shutil.copy2("model.py", "out/source.py")  # keeps the modification time
        actor = Probe()
        actor.run(save)
    """
    result = box.python(write(box, source))
    kept = Path(re.search(r"\(Probe #1\) .* are kept in (.*)\.\n", result.stderr)[1])
    files = {str(p.relative_to(kept)): p.read_text() for p in kept.rglob("*") if p.is_file()}
    assert files == {
        "out/weights.txt": "trained",
        "out/source.py": "VALUE = 1",
        "edited.txt": "new",
    }
    assert kept.parent.stat().st_mode & 0o777 == 0o700
    assert (box.project / "edited.txt").read_text() == "old"


def test_files_are_kept_when_the_cluster_is_stopped_under_a_job(box):
    xrl.connect(box.start("--cpu-num", 1))
    actor = Probe()
    actor.eval("os.system('echo saved > result.txt')")
    box.xrl("stop")
    assert [path.read_text() for path in box.home.glob("logs/*/files/result.txt")] == ["saved\n"]


def test_file_that_a_module_holds_open_is_flushed_when_the_actor_ends(box):
    path = box.project / "progress.csv"
    actor = Probe()
    actor.eval(f"setattr(os, 'progress', open({str(path)!r}, 'w')) or os.progress.write('1,2')")
    xrl.disconnect()
    assert path.read_text() == "1,2"


def test_oldest_logs_go_once_the_total_is_over_the_cap(box):
    old = [logs.folder_for(box.home / "logs", "worker", number, 0) for number in range(3)]
    for folder in old:
        folder.mkdir(parents=True)
        path = folder / "output.log"
        path.touch()
        os.truncate(path, logs.TOTAL_LIMIT * 2 // 5)  # sparse, so it costs no disk
        while time.time() < path.stat().st_ctime + 0.02:  # file times tick coarsely
            pass
    Probe().run(print, "news")
    xrl.disconnect()
    assert [folder.exists() for folder in old] == [False, True, True]
    assert len([*box.home.glob("logs/*/output.log")]) == 3


def test_log_folder_that_cannot_be_written_costs_only_the_log(box):
    box.home.mkdir()
    (box.home / "logs").touch()
    assert box.python(write(box, "Probe().run(print, 'hi')")).stdout == "(Probe #1) hi\n"
