import gc
import os
import signal
import tempfile
import threading
from contextlib import contextmanager

import pytest
from hypothesis import settings

import xrl
from tests.support import DEVICE, TRANSPORTS, Sandbox, eventually

# A run in the background inherits an ignored Ctrl-C, and so would the scripts that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Leave nothing in /tmp, as pytest and torch would. `--basetemp DIR` keeps the tests' files."""
    scratch = tempfile.TemporaryDirectory(prefix="xt-")
    config.add_cleanup(scratch.cleanup)
    config.option.basetemp = config.option.basetemp or f"{scratch.name}/tests"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch.name}/torch"


def pytest_collection_finish():
    gc.freeze()  # so that each leak check's collection is quick


@contextmanager
def sandboxed(transport="auto"):
    """Point this process at a new sandbox, and check at the end that nothing has leaked."""
    box = Sandbox()
    box.env["XRL_TRANSPORT"] = transport
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("XRL_")]:
            patch.delenv(name)
        for name, value in {**box.variables, "XRL_TRANSPORT": transport}.items():
            patch.setenv(name, value)
        try:
            yield box
        finally:
            xrl.disconnect()
            box.close()
    eventually(lambda: not [t for t in threading.enumerate() if t.name.startswith("xrl")])


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
def box():
    """A sandbox with nothing running. Not for a file that uses `cluster`."""
    with sandboxed() as box:
        yield box


@pytest.fixture
def each_box(transport):
    """`box`, once for each transport."""
    with sandboxed(transport) as box:
        yield box


@pytest.fixture(scope="module", params=TRANSPORTS)
def _module_cluster(request):
    with sandboxed(request.param) as box:
        xrl.connect()
        yield box


@pytest.fixture
def cluster(_module_cluster, request):
    """A private cluster that a file's tests share, once for each transport."""
    failures = request.session.testsfailed
    yield _module_cluster
    if request.session.testsfailed > failures:  # its traceback holds its handles
        xrl.disconnect()
        return
    gc.collect()
    for actor in xrl.cluster_status()["actors"]:
        assert not actor["name"] or actor["state"] == "stopping", "a named actor was left open"
    eventually(lambda: not xrl.cluster_status()["actors"])


@pytest.fixture
def deterministic():
    """A GPU's quickest kernels for some operations add in no fixed order."""
    import torch

    torch.use_deterministic_algorithms(DEVICE != "cpu")
    yield
    torch.use_deterministic_algorithms(False)
