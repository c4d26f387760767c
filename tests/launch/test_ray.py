"""Against a real Ray, on a host whose only network is loopback."""

import signal

import pytest

from tests.launch import nvml
from tests.launch.services import lone_host, start_ray
from tests.launch.user import (
    assert_goes,
    paused_script,
    quickstart_return,
    refusal,
    sample,
    script,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def _host():
    with lone_host() as host:
        start_ray(host, cpus=4, gpus=2)
        yield host


@pytest.fixture
def host(_host):
    yield _host
    assert_goes(
        lambda: [*_host.pids("xrl-"), *_host.pids("xrl.cli"), *_host.disk.glob("tmp/xrl-*")]
    )


def test_quickstart_runs_unchanged(host):
    assert quickstart_return(host, "ray", "--workers", 1, "--address", "127.0.0.1:6379") >= 475


def test_workers_hold_rays_resources_and_are_replaced(host):
    more = """
    assert "ray" not in sys.modules and xrl.cluster_status()["total_cpus"] == 4
    try:
        cluster.scale(3, timeout=2)
    except xrl.launch.LaunchError as error:
        print(error)
    victim = xrl.cluster_status()["workers"][0]
    os.kill(victim["pid"], signal.SIGKILL)
    until(lambda: len({w["id"] for w in xrl.cluster_status()["workers"]} - {victim["id"]}) == 2)
    """
    result = script(host, sample("launch.ray(") + more)
    assert "2 of 3 workers joined; 1 queued (waiting for Ray's resources)" in result.stdout
    assert "The Ray actor on lone has ended, and is being replaced." in result.stderr


def test_token_is_in_no_log_and_workers_end_with_a_killed_client(host):
    _, pid = paused_script(host, "xrl.launch.ray(1, 4); pause()")
    token = host.read("home/token").strip()
    assert token not in host.run("sh", "-c", "cat /proc/[0-9]*/cmdline; true").stdout
    logs = [path for path in host.disk.glob("tmp/ray/session_2*/logs/**/*") if path.is_file()]
    assert logs and not [path for path in logs if token.encode() in path.read_bytes()]
    host.signal(signal.SIGKILL, pid)
    assert_goes(lambda: host.pids("xrl-"))


def test_bad_input_names_the_host(host):
    message = refusal(host, "ray", "--workers", 1, "--python", "/no such/python")
    assert "The Ray actor on lone" in message and "No such file" in message
    message = refusal(host, "ray", "--workers", 1, "--address", "127.0.0.1:9")
    assert "No Ray answers at 127.0.0.1:9" in message


@pytest.mark.parametrize("gpus", [0, 1])
def test_worker_offers_only_the_gpus_that_ray_gave_it(host, tmp_path, gpus):
    variables = {"CARDS": "gg", "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    options = {"runtime_env": {"env_vars": {**nvml.build(tmp_path), **variables}}}
    source = f"""
        refused("from `gpus`", xrl.launch.ray, 1, options=dict(num_gpus={gpus}))
        refused("from `cpus`", xrl.launch.ray, 1, options=dict(num_cpus=3))
        with xrl.launch.ray(1, cpus=3, gpus={gpus}, options={options!r}):
            assert gpu_counts() == [{gpus}] and xrl.cluster_status()["total_cpus"] == 3
    """
    script(host, source)
