"""Counted resources of the user's own, such as robots and licences."""

import re
import sys

import numpy as np
import pytest

import xrl
from tests.cluster.probes import Probe

#: An ssh that has no configuration, and runs the remote command on this host.
LOCAL_SSH = """\
#!/bin/sh
case " $* " in *" -G "*) exit;; esac
for last; do :; done
exec sh -c "exec $last --bind 127.0.0.1"
"""


def using(wait=True, **resources):
    return xrl.options(Probe, resources=resources, wait=wait)()


def test_actors_go_where_the_resource_is_take_turns_and_show_in_the_status(box):
    address = box.start("--cpu-num", 8, "--resource", "licence=2.5")
    box.join(address, "--cpu-num", 2, "--resource", "robot_arm=1", "--resource=usb-cam=2")
    xrl.connect(address)
    first = using(robot_arm=1)
    second = using(robot_arm=1, wait=False)
    assert [a["waits_for"] for a in xrl.cluster_status()["actors"]] == [
        None,
        "1 CPU and robot_arm=1: no worker has that free",
    ]

    status = box.status(address)
    head, lab = status["workers"]
    assert head["total_resources"] == head["vacant_resources"] == {"licence": 2.5}
    assert lab["total_resources"] == {"robot_arm": 1, "usb-cam": 2}
    assert lab["used_resources"] == {"robot_arm": 1, "usb-cam": 0}
    assert lab["vacant_resources"] == {"robot_arm": 0, "usb-cam": 2}
    assert [actor["resources"] for actor in status["actors"]] == [{"robot_arm": 1}] * 2
    table = box.xrl("status", "--address", address).stdout
    assert re.search(r"robot_arm .* 1 of 1 +#1 *\n", table) and "0 of 2.5" in table

    xrl.close(first)
    assert second.eval("os.getppid()").get(timeout=20) == lab["pid"]
    words = "Did you mean 'robot_arm'.* have licence, robot_arm, usb-cam.*--resource Robot-arm=1"
    with pytest.raises(xrl.ResourceError, match=words):
        using(**{"Robot-arm": 1})


def test_launched_worker_offers_the_resources_of_its_launch(box):
    ssh = box.write("bin/ssh", LOCAL_SSH)
    ssh.chmod(0o700)
    box.env["PATH"] = f"{ssh.parent}:{box.env['PATH']}"
    show = "import xrl; print(xrl.cluster_status()['workers'][0]['total_resources'])"
    master = f"--master {box.start('--cpu-num', 0)} --advertise 127.0.0.1"
    flags = f"--hosts here {master} --resource robot_arm=1 --resource licence=0.5"
    result = box.xrl("launch", "ssh", *flags.split(), "--", sys.executable, "-c", show)
    assert result.stdout.strip() == "{'licence': 0.5, 'robot_arm': 1}"


def test_private_cluster_has_the_resources_that_connect_gives_it(box):
    @xrl.remote_class(resources={"robot": np.int64(1), "unused": 0})
    class Arm(Probe):
        pass

    with pytest.raises(xrl.ResourceError, match=r"connect\(resources={'robot': 1}\)"):
        Arm()
    assert xrl.options(Arm, resources=None)().eval("1") == 1
    with pytest.raises(ValueError, match="disconnect"):
        xrl.connect(resources={"robot": 1})
    xrl.disconnect()

    xrl.connect(resources={"robot": 1})
    xrl.connect(resources={"robot": 1})
    assert Arm().eval("1") == 1
    with pytest.raises(xrl.ResourceError, match=r"robot=2, and no worker has that: .* robot=1"):
        using(robot=2)
    with pytest.raises(xrl.ResourceError, match="can hold only 1, for lack of 'robot'"):
        xrl.spawn(Arm, 2)


@pytest.mark.parametrize(
    ("resources", "error", "words"),
    [
        ("robot", TypeError, "resources must be a dict"),
        ({"robot": "1"}, TypeError, "resource 'robot' must be a number"),
        ({"robot": True}, TypeError, "resource 'robot' must be a number"),
        ({"robot": -1}, ValueError, "from 0.001"),
        ({"robot": 0.0001}, ValueError, "from 0.001"),
        ({"robot": float("nan")}, ValueError, "not nan"),
        ({1: 1}, TypeError, "name must be"),
        ({"": 1}, ValueError, "name must be"),
        ({"my robot": 1}, ValueError, "name must be"),
        ({"GPU": 1}, ValueError, "Use n_gpu"),
        ({f"r{n}": 1 for n in range(101)}, ValueError, "at most 100"),
    ],
)
def test_bad_resources_are_refused_where_they_are_written(box, resources, error, words):
    for function in (xrl.remote_class, xrl.connect, lambda **given: xrl.options(Probe, **given)):
        with pytest.raises(error, match=words):
            function(resources=resources)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--resource robot", "'robot' is not NAME=AMOUNT"),
        ("--resource a=1,b=2", "repeat the flag"),
        ("--resource robot=inf", "resource 'robot' must be a number"),
        ("--resource robot=1 --resource robot=2", "given twice"),
        ("--resource cpu=4", "--cpu-num"),
        ("--resource robot=1 --cpu-num 0", "starts no worker"),
    ],
)
def test_bad_flag_is_refused_before_anything_starts(box, flags, words):
    result = box.xrl("start", "--bind", "127.0.0.1", *flags.split(), check=False)
    assert result.returncode == 2 and words in result.stderr and not box.processes()
