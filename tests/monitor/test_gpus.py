"""A worker's GPUs in the status and on the dashboard, with a stand-in for NVIDIA's library."""

import time
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import xrl
from tests.conftest import sandboxed
from tests.launch import nvml
from tests.monitor.conftest import start
from tests.support import eventually

GB = 2**30


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Of three cards, the first is denied to us, and the last is divided by MIG."""
    folder = tmp_path_factory.mktemp("driver")
    with sandboxed() as box:
        (load := folder / "load").write_text("40")
        box.env.update(nvml.build(folder), CARDS="xom", LOAD=str(load))
        dashboard = start(box, "--gpu", "0,MIG-303,7", "--liveness-timeout", 4)
        xrl.connect(dashboard.address)
        yield SimpleNamespace(box=box, dashboard=dashboard, load=load)


def gpus():
    return xrl.cluster_status()["workers"][0]["gpus"]


def metrics(cluster):
    families = text_string_to_metric_families(cluster.dashboard.fetch("/metrics")[1].decode())
    samples = (s for family in families for s in family.samples if s.name.startswith("xrl_gpu_"))
    return {(sample.name, sample.labels["gpu"]): sample.value for sample in samples}


def test_figures_follow_the_load_everywhere(cluster):
    eventually(gpus)
    cluster.load.write_text("63")  # each card adds its place
    memory = {"total_memory": 80 * GB}
    expected = [
        {"id": "0", "name": "<b>Card 200", "percent": 64, "used_memory": 32 * GB, **memory},
        {
            "id": "MIG-303",
            "name": "<b>Card 303",
            "percent": None,
            "used_memory": 32.5 * GB,
            **memory,
        },
    ]
    eventually(lambda: gpus() == expected)
    wanted = {
        ("xrl_gpu_percent", "0"): 64,
        ("xrl_gpu_memory_used_bytes", "0"): 32 * GB,
        ("xrl_gpu_memory_used_bytes", "MIG-303"): 32.5 * GB,
        ("xrl_gpu_memory_total_bytes", "0"): 80 * GB,
        ("xrl_gpu_memory_total_bytes", "MIG-303"): 80 * GB,
    }
    eventually(lambda: metrics(cluster) == wanted)
    assert cluster.dashboard.json("/api/workers")["workers"][0]["gpus"] == expected
    page = cluster.dashboard.fetch("/workers")[1].decode()
    assert "&lt;b&gt;Card 200" in page and "<b>Card" not in page and "32.5 GB" in page
    table = " ".join(cluster.box.xrl("status", env={"COLUMNS": "200"}).stdout.split())
    assert "0 <b>Card 200 64% 32.0 GB of 80.0 GB" in table


def test_gpu_that_fails_shows_no_figures_until_it_is_back(cluster):
    cluster.load.unlink()
    eventually(lambda: [gpu["used_memory"] for gpu in gpus()] == [None, None])
    eventually(lambda: not metrics(cluster))
    assert "Card 200" in cluster.dashboard.fetch("/workers")[1].decode()
    assert "Card 200" in cluster.box.xrl("status", env={"COLUMNS": "200"}).stdout
    cluster.load.write_text("9")
    eventually(lambda: gpus()[0]["percent"] == 10)


@pytest.mark.slow
def test_driver_that_hangs_costs_no_heartbeat_and_leaves_no_old_figures(cluster):
    eventually(gpus)
    worker, began = xrl.cluster_status()["workers"][0]["id"], time.monotonic()
    cluster.load.write_text("1000")
    while gpus():  # which fails if the master drops the worker
        assert time.monotonic() - began < 30
        time.sleep(0.2)
    cluster.load.write_text("9")
    eventually(gpus)
    assert xrl.cluster_status()["workers"][0]["id"] == worker
