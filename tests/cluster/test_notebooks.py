"""Actors in a real Jupyter kernel."""

import sys
import textwrap

import pytest
from jupyter_client import KernelManager

from tests.cluster.probes import PRELUDE

pytestmark = pytest.mark.slow


class Notebook:
    def __init__(self, client):
        self._client = client

    def __call__(self, cell, until=""):
        """What is shown under this cell, once it has finished and `until` has appeared anywhere."""
        request, shown, anywhere, finished = (
            self._client.execute(textwrap.dedent(cell)),
            "",
            "",
            False,
        )
        while not (finished and until in anywhere):
            message = self._client.get_iopub_msg(timeout=60)
            content = message["content"]
            text = (
                content.get("text")
                or content.get("data", {}).get("text/plain")
                or content.get("evalue", "")
            )
            anywhere += text
            if message["parent_header"].get("msg_id") == request:
                shown += text
                finished |= content.get("execution_state") == "idle"
        return shown


@pytest.fixture
def notebook(either, tmp_path):
    manager = KernelManager(
        transport="ipc",
        ip=str(either.root / "kernel"),
        connection_file=str(tmp_path / "kernel.json"),
    )
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(env={**either.env, "IPYTHONDIR": str(tmp_path)}, cwd=either.project)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(60)
        notebook = Notebook(client)
        notebook(PRELUDE + "actor = Probe()")
        yield notebook
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_actors_in_a_notebook(notebook):
    for text in ("first words", "later words"):
        assert text in notebook(f"actor.run(print, {text!r})", until=text)

    notebook("def early():\n    return 1 / 0  # an early cell\n")
    notebook("actor = Probe()")
    notebook("def late():\n    return early()  # a late cell\n")
    error = notebook("actor.run(late)")
    assert "# an early cell" in error and "# a late cell" in error

    notebook("%load_ext autoreload\n%autoreload 2")
    notebook("open('reward.py', 'w').write('def scale(): return 1')\nimport reward")
    assert notebook("Probe().run(reward.scale)") == "1"
    notebook(
        "open('reward.py', 'w').write('def scale(): return 100')\n"
        "os.utime('reward.py', (time.time() + 5,) * 2)"
    )
    assert notebook("reward.scale(), Probe().run(reward.scale)") == "(100, 100)"

    notebook("running = actor.run.future(time.sleep, 3600)")
    assert notebook("actor").startswith("<actor Probe")
