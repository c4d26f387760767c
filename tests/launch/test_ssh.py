"""Against a real sshd on each of two hosts."""

import shutil
import signal
import sys
import venv

import pytest

from tests.hosts.lab import DISK
from tests.launch.services import new_site
from tests.launch.user import (
    assert_goes,
    finish,
    paused_script,
    quickstart_return,
    refusal,
    sample,
    script,
)
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def _site():
    with new_site() as site:
        site.start_sshd()
        for node in site.nodes:  # like a laptop, the client's host has no name there
            node.write("hosts", node.read("hosts").replace(" head\n", " unknown\n"))
        yield site


@pytest.fixture
def site(_site):
    yield _site
    try:
        assert_goes(_site.leftovers)
    finally:
        _site.head.crash()


def test_quickstart_runs_unchanged_on_the_hosts_of_a_file(site):
    (site.head.disk / "project/my hosts").write_bytes(b"# rack 1\r\na\r\n\r\nalias  # b\r\n")
    assert quickstart_return(site.head, "ssh", "--hostfile", "my hosts") >= 475


def test_manuals_sample_runs(site):
    hosts = sample("launch.ssh(").replace("node-1", "a").replace("me@node-2", "root@b")
    script(site.head, hosts + "    assert hostnames() == ['a', 'b']\n")
    assert not site.a.pids() + site.b.pids()


def test_dead_worker_is_replaced_and_scaling_down_moves_actors(site):
    source = """
        with xrl.launch.ssh(["a", "b"], cpus=3, port_range=(9000, 9010)) as cluster:
            before = {worker["id"] for worker in xrl.cluster_status()["workers"]}
            pause()
            until(lambda: {worker["id"] for worker in xrl.cluster_status()["workers"]} - before)
            until(lambda: hostnames() == ["a", "b"] and xrl.cluster_status()["total_cpus"] == 6)
            tallies = xrl.spawn(Tally, 2)
            assert sorted(tally.add() for tally in tallies) == [(1, "a", 0), (1, "b", 0)]
            cluster.scale(1)
            assert [tally.add()[:2] for tally in tallies] == [(2, "b")] * 2
    """
    process, _ = paused_script(site.head, source)
    assert all(9000 <= port <= 9010 for port in site.a.ports() - {22})
    site.a.crash()
    assert "The worker on a has ended, and is being replaced." in finish(process)


def test_token_is_in_no_listing_and_workers_end_with_a_killed_client(site):
    odd = "it's $(touch x); `y` *"
    site.a.write(f"home/{odd}", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (site.a.disk / "home" / odd).chmod(0o700)
    source = f"""
        xrl.launch.ssh(["a"], python={f"{DISK}/home/{odd}"!r})
        tally = Tally()
        if not os.fork():  # which holds all the client's descriptors
            signal.pause()
        pause()
    """
    _, pid = paused_script(site.head, source)
    assert "--launched" in site.command_lines() and site.token not in site.command_lines()
    site.head.signal(signal.SIGKILL, pid)
    assert_goes(lambda: site.a.pids() + site.head.pids("xrl-"))
    site.head.signal(signal.SIGKILL, *site.head.pids("main.py"))


def test_workers_join_a_running_master_which_stays(site):
    site.head.xrl("start", "--cpu-num", 0, "--no-monitor")
    source = """
        xrl.connect("localhost:8010")
        with xrl.launch.ssh(["a", "nowhere"], workers=1) as cluster:
            try:
                cluster.scale(2)
            except xrl.launch.LaunchError as error:
                print(error)
            assert cluster.workers == ["the worker on a"]
        assert hostnames() == []
    """
    assert "Could not resolve hostname nowhere" in script(site.head, source).stdout
    assert "Stopped the master" in site.head.xrl("stop").stdout


def test_command_holds_workers_until_it_is_stopped(site):
    process = site.head.popen(sys.executable, "-m", "xrl", "launch", "ssh", "--hosts", "a, b")
    assert "The workers have joined the cluster at head:" in process.stdout.readline()
    assert site.head.xrl("status", "--json").stdout.count('"hostname"') == 2
    site.head.xrl("stop")
    assert process.wait(10) == 0


def test_command_passes_sigusr1_to_its_program_and_gives_its_exit_code(site):
    script = "trap 'exit 7' USR1; sleep 1; kill -USR1 $PPID; for i in $(seq 99); do sleep .1; done"
    result = site.head.xrl("launch", "ssh", "--hosts", "a", "sh", "-c", script, check=False)
    assert result.returncode == 7


def test_refused_login_names_the_host_and_frees_the_others(site):
    message = refusal(site.head, "ssh", "--hosts", "a,stranger@b")
    assert "The worker on stranger@b ended before it joined" in message
    assert "stranger@b: Permission denied (publickey)" in message


def test_host_that_cannot_reach_the_master_says_so(site):
    message = refusal(site.head, "ssh", "--hosts", "a", "--advertise", "b")
    assert "The worker on a" in message and "No xrl master answers at b:" in message
    assert "launch with `advertise`" in message


def test_host_without_xrl_says_so(site):
    venv.create(site.folder / "bare", symlinks=True)
    message = refusal(site.head, "ssh", "--hosts", "b", "--python", site.folder / "bare/bin/python")
    assert "The worker on b" in message and "No module named 'xrl'" in message


def test_host_with_another_python_says_so(site):
    # Only one Python need be installed, so this one reports another version.
    site.b.write(
        "home/sitecustomize.py",
        "import xrl.remote.settings as s\ns.python_version = lambda: '3.99'\n",
    )
    site.b.write("home/python", f'#!/bin/sh\nPYTHONPATH={DISK}/home exec {sys.executable} "$@"\n')
    (site.b.disk / "home/python").chmod(0o700)
    message = refusal(site.head, "ssh", "--hosts", "b", "--python", f"{DISK}/home/python")
    assert "The worker on b" in message and "is Python 3.99, and the client runs" in message
    assert "Name an interpreter of that version with `python`" in message
    site.head.xrl("launch", "ssh", "--hosts", "b", "--python", sys.executable, "true")


def test_worker_that_is_cut_off_ends_by_itself(site):
    _, pid = paused_script(site.head, "xrl.launch.ssh(['a'], exit_after=1); pause()")
    site.lab.cut(site.a)
    try:
        eventually(lambda: not site.a.pids(), 15)
    finally:
        site.lab.heal()
        site.head.signal(signal.SIGKILL, pid, *site.head.pids("xrl: launcher"))


@pytest.mark.parametrize("host", ["interactive", "tunnel", "forwarding"])
def test_host_that_is_configured_for_another_use_gets_its_worker(site, host):
    site.head.xrl("launch", "ssh", "--hosts", host, "--timeout", 20, "true")


def test_quiet_host_still_says_why_a_login_failed(site):
    assert "Permission denied" in refusal(site.head, "ssh", "--hosts", "stranger@quiet")


def test_old_client_is_given_no_setting_that_it_lacks(site):
    wrapper = f"""\
        #!/bin/sh
        new='RemoteCommand|SessionType|StdinNull|ForkAfterAuthentication'
        echo "$*" | grep -iE "$new|IgnoreUnknown" && exit 255
        case "$*" in
            *" -G "*) {shutil.which("ssh")} "$@" | grep -viE "$new";;
            *) touch used; exec {shutil.which("ssh")} "$@";;
        esac
    """
    site.head.write("home/old/ssh", wrapper)
    (site.head.disk / "home/old/ssh").chmod(0o700)
    path = f"{DISK}/home/old:{site.head.env['PATH']}"
    site.head.xrl("launch", "ssh", "--hosts", "a", "true", env={"PATH": path})
    assert (site.head.disk / "project/used").exists()


def test_cures_for_bad_hosts_and_for_a_wrong_master_name_work(site):
    source = f"""
        ssh = xrl.launch.ssh
        refused("give hosts' names in a list", ssh, "a")
        refused("Write one name or user@name", ssh, ["a -l root"])
        refused("launch with `advertise`", ssh, ["root@a"], advertise="b")
        with ssh(["root@a"], advertise={site.head.ip!r}):
            assert hostnames() == ["a"]
    """
    script(site.head, source)


def test_cures_for_a_port_in_use_work(site):
    source = """
        ssh = xrl.launch.ssh
        with ssh(["a"], workers=0, port=8020, connect=False):
            refused("Choose another port, or", ssh, ["a"], port=8020)
            with ssh(["a"], port=8021) as cluster:
                assert cluster.address == "head:8021" and hostnames() == ["a"]
            refused("Leave it out", ssh, ["a"], port=8020, master="localhost:8020")
            with ssh(["a"], master="localhost:8020") as cluster:
                assert cluster.address == "head:8020" and hostnames() == ["a"]
    """
    script(site.head, source)


def test_launch_works_after_a_private_cluster_a_close_and_a_killed_launcher(site):
    source = """
        assert Tally().add()[1] == "head"
        refused("call xrl.disconnect() first", xrl.launch.ssh, ["a"])
        xrl.disconnect()
        with xrl.launch.ssh(["a"]) as cluster:
            assert Tally().add()[1] == "a"
        refused("Launch again", cluster.scale, 1)
        with xrl.launch.ssh(["a"]) as cluster:
            pause()
            refused("so launch again", cluster.scale, 1)
            with xrl.launch.ssh(["b"]):
                until(lambda: hostnames() == ["b"])
    """
    process, _ = paused_script(site.head, source)
    site.head.signal(signal.SIGKILL, *site.head.pids("xrl: launcher"))
    finish(process)
