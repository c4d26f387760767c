"""The files in deploy/: their schemas, and their commands and probes on a lab's hosts."""

import configparser
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hosts.lab import DISK
from tests.launch.services import new_site, program
from tests.support import ROOT, eventually

pytestmark = pytest.mark.slow
DEPLOY = ROOT / "deploy"
XRL = str(Path(sys.executable).with_name("xrl"))


def manifests():
    import yaml

    texts = (path.read_text() for path in sorted(DEPLOY.glob("kubernetes/*.yaml")))
    return {(d["kind"], d["metadata"]["name"]): d for t in texts for d in yaml.safe_load_all(t)}


def pod(name):
    return manifests()["Deployment", name]["spec"]["template"]


@pytest.fixture
def hosts():
    with new_site() as site:
        master = site.lab.add("xrl-master")
        for host in (master, site.a):
            host.env |= {"XRL_TOKEN": site.token, "PATH": f"{Path(XRL).parent}:{host.env['PATH']}"}
        yield master, site.a


@pytest.mark.parametrize("version", ["1.28", "1.34"])
def test_manifests_fit_the_published_schemas(version):
    import kubernetes_validate

    assert {kind for kind, _ in manifests()} == {"Secret", "Service", "Deployment"}
    for manifest in manifests().values():
        assert kubernetes_validate.validate(manifest, version, strict=True) == version
    misspelt = {**manifests()["Secret", "xrl"], "stringDate": {}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_manifests_refer_to_each_other():
    service = manifests()["Service", "xrl-master"]["spec"]
    assert service["selector"] == pod("xrl-master")["metadata"]["labels"]
    for name in ("xrl-master", "xrl-worker"):
        (variable,) = pod(name)["spec"]["containers"][0]["env"]
        assert ("Secret", variable["valueFrom"]["secretKeyRef"]["name"]) in manifests()


def test_dockerfile_copies_files_that_its_context_has():
    admitted = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M)
    copies = re.findall(r"^COPY (.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.M)
    assert sorted(" ".join(copies).split()) == sorted(admitted)
    assert all((ROOT / name).exists() for name in admitted)


def test_containers_commands_make_a_cluster_and_their_probes_follow_it(hosts):
    head, node = hosts
    master, worker = (pod(name)["spec"]["containers"][0] for name in ("xrl-master", "xrl-worker"))

    def local(words):
        return [word.replace("/tmp/", f"{DISK}/tmp/") for word in words]

    def passes(host, probe):
        return host.run(*local(probe["exec"]["command"]), check=False).returncode == 0

    assert not passes(head, master["livenessProbe"]) and not passes(node, worker["startupProbe"])
    head.popen(XRL, *master["args"])
    eventually(lambda: master["readinessProbe"]["tcpSocket"]["port"] in head.ports())
    assert passes(head, master["livenessProbe"])
    process = node.popen(XRL, *local(worker["args"]))
    assert "has joined" in process.stdout.readline()
    assert passes(node, worker["startupProbe"]) and passes(node, worker["livenessProbe"])

    node.signal(signal.SIGSTOP, *node.pids("xrl: worker"))
    os.utime(node.disk / "tmp/heartbeat", (0, 0))
    assert not passes(node, worker["livenessProbe"])
    node.signal(signal.SIGCONT, *node.pids("xrl: worker"))
    eventually(lambda: passes(node, worker["livenessProbe"]))
    node.signal(signal.SIGTERM, *node.pids("connect"))
    assert process.wait(10) == 0


def test_systemd_units_are_valid_and_their_commands_make_a_cluster(hosts, tmp_path):
    analyze = program("systemd-analyze", "systemd")
    for host, role, words in zip(hosts, ("master", "worker"), ("running", "joined"), strict=True):
        path = tmp_path / f"xrl-{role}.service"
        text = (DEPLOY / "systemd" / path.name).read_text()
        path.write_text(text.replace("/opt/xrl/bin/xrl", XRL))
        verdict = subprocess.run([analyze, "verify", path], capture_output=True, text=True)
        assert verdict.returncode == 0 and path.name not in verdict.stderr, verdict.stderr
        unit = configparser.ConfigParser()
        unit.read(path)
        assert words in host.popen(*shlex.split(unit["Service"]["ExecStart"])).stdout.readline()
