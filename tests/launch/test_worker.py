"""What a worker does for the sake of a scheduler or a container."""

import json
import signal
import time

import psutil
import pytest

from tests.support import eventually
from xrl.remote.system import resources


def test_only_a_worker_with_exit_after_ends_without_its_master(box):
    address = box.start("--cpu-num", 0)
    command = "-m", "xrl", "connect", "--block", "--address", address, "--bind", "127.0.0.1"
    beat = box.project / "beat"
    staying = box.popen(*command, "--heartbeat-file", beat)
    leaving = box.popen(*command, "--exit-after", 0.5)
    assert all("has joined" in worker.stdout.readline() for worker in (staying, leaving))
    (record,) = box.home.glob("run/*/master-*.json")
    psutil.Process(json.loads(record.read_text())["pid"]).send_signal(signal.SIGKILL)
    assert "had no master for 0.5 s" in leaving.communicate(timeout=10)[1]
    beat.unlink()
    eventually(beat.exists)
    assert leaving.returncode == 0 and staying.poll() is None


def test_worker_whose_job_is_cancelled_as_it_starts_leaves_no_folder(box):
    address = box.start("--cpu-num", 0)
    worker = box.popen("-m", "xrl", "connect", "--block", "--address", address, "--bind=127.0.0.1")
    deadline = time.monotonic() + 20
    while not any(box.tmp.iterdir()):  # with no pause, to hit its first milliseconds
        assert time.monotonic() < deadline
    worker.terminate()
    worker.communicate(timeout=30)
    assert not any(box.tmp.iterdir())


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/pod/box",
            {
                "pod/box/memory.max": "max",
                "pod/memory.max": "1000",
                "pod/memory.current": "700",
                "pod/memory.stat": "anon 400\ninactive_file 200",
            },
        ),
        (
            "4:memory:/docker/id",
            {
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "700",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200",
            },
        ),
    ],
)
def test_cgroups_memory_is_read_in_either_layout(tmp_path, own, files):
    for name, text in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    memory = resources.Memory(str(tmp_path), str(tmp_path / "own"))
    assert (memory.total, memory.used()) == (1000, 500)


def test_memory_without_a_limit_is_the_hosts(tmp_path):
    memory = resources.Memory(str(tmp_path), str(tmp_path / "none"))
    assert 0 < memory.used() < memory.total == psutil.virtual_memory().total
