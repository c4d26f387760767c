"""Starting and losing the dashboard, and the commands on clusters that are not sound."""

import json
import os
import signal
import socket

import xrl
from tests.monitor.conftest import Dashboard, Sim, start
from tests.support import eventually, is_alive


def pid_of(box, role):
    (record,) = box.home.glob(f"run/*/{role}-*.json")
    return json.loads(record.read_text())["pid"]


def test_monitors_death_harms_nothing_even_under_block(box):
    port = xrl.utils.get_free_tcp_port()
    command = box.popen("-m", "xrl", "start", "--port", port, "--bind", "127.0.0.1", "--block")
    link = next(line for line in command.stdout if "key=" in line).strip()
    assert link.startswith("http://127.0.0.1:") and Dashboard(link).fetch("/")[0] == 200
    monitor = pid_of(box, "monitor")
    os.kill(monitor, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{monitor}"))
    xrl.connect(f"127.0.0.1:{port}")
    assert is_alive(Sim().pid()) and command.poll() is None


def test_taken_monitor_port_is_an_error_that_leaves_nothing_running(box):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = "--port", xrl.utils.get_free_tcp_port(), "--bind", "127.0.0.1"
        result = box.xrl("start", *flags, "--monitor_port", port, check=False)
        assert result.returncode and "--no-monitor" in result.stderr
        eventually(lambda: not box.leftovers())


def test_monitor_takes_the_port_plus_100_or_else_a_free_one(box):
    # Below the range from which the kernel gives ports to parallel tests.
    port = next(p for p in range(20000, 21000) if is_free(p) and is_free(p + 100))
    box.start("--monitor", "--cpu-num", 0, port=port)
    assert f"Dashboard: http://127.0.0.1:{port + 100}/" in box.xrl("status").stdout
    box.xrl("stop")
    with socket.create_server(("127.0.0.1", port + 100)):
        box.start("--monitor", "--cpu-num", 0, port=port)
        assert f":{port + 100}/" not in box.xrl("status").stdout.split("Dashboard: ")[1]


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_private_cluster_gets_a_dashboard_and_commands_and_all_end_with_the_client(box):
    source = """
        import xrl

        @xrl.remote_class
        class Slow:
            def think(self):
                print("thinking")
                sum(range(10**13))

        link = xrl.connect(monitor=True).monitor_url
        actor = Slow()
        print(link)
        actor.think()
    """
    client = box.popen(box.write("main.py", source))
    dashboard = Dashboard(client.stdout.readline().strip())
    assert "thinking" in client.stdout.readline()
    eventually(lambda: dashboard.json("/api/actors/1/log").get("text") == "thinking\n")
    assert 'main.py", line 8 in think' in box.xrl("stack", "Slow").stdout
    client.kill()
    eventually(lambda: not box.leftovers(), timeout=5)


def test_doctor_names_a_wrong_address_and_a_full_port_range(box):
    address = start(box, "--cpu-num", 0).address
    port = xrl.utils.get_free_tcp_port()
    box.join(address, "--advertise", "127.0.0.2")  # it listens on 127.0.0.1 alone
    box.join(address, "--port-range", f"{port}-{port}")
    result = box.xrl("doctor", check=False)
    assert result.returncode == 1 and "1 of the checks failed" in result.stderr
    assert "cannot be reached at 127.0.0.2:" in result.stdout and "--advertise" in result.stdout
    assert "go through the master's port" in result.stdout
    assert "widen --port-range" in result.stdout
