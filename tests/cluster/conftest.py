import shutil
import socket

import pytest

from tests.support import Sandbox


@pytest.fixture(scope="module")
def _started():
    box = Sandbox()
    try:
        box.env["XRL_ADDRESS"] = box.start("--cpu-num", 8)
        yield box
    finally:
        box.close()


@pytest.fixture
def started(_started):
    """An empty project, whose scripts use an `xrl start` cluster that the file's tests share."""
    shutil.rmtree(_started.project)
    _started.project.mkdir()
    return _started


@pytest.fixture
def closed_address():
    """A port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture(params=["private", "started"])
def either(request):
    """An empty project whose scripts use a private cluster, and then a started one."""
    return request.getfixturevalue("box" if request.param == "private" else "started")
