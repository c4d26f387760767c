"""A small disk, which only the commands that are given its `prefix` can see."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from tests.support import need


@contextmanager
def small_disk(box, options="size=4m,nr_inodes=200"):
    """`path` is where those commands find it, and `view` where the test does."""
    need(os.geteuid() == 0, "root, to mount a disk")
    path = box.root / "disk"
    path.mkdir()
    script = f"mount -t tmpfs -o {options} disk {path} && echo up && exec cat"
    plain = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "env": {"PATH": os.getenv("PATH")},
    }
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **plain) as holder:
        need(holder.stdout.readline(), "mount namespaces")
        yield SimpleNamespace(
            path=path,
            view=Path(f"/proc/{holder.pid}/root{path}"),
            prefix=["nsenter", f"-t{holder.pid}", "-m", "env", "-C", box.project],
        )


def fill(disk, what):
    """Use up its "disk space" or its "inodes", in a folder that is returned."""
    filler = disk.view / "filler"
    filler.mkdir()
    with suppress(OSError):
        for number in range(1000):
            (filler / str(number)).write_bytes(b"" if what == "inodes" else bytes(1 << 20))
    return filler
