"""What is refused before anything starts."""

import os
import sys

import pytest

import xrl
from tests.support import ROOT
from xrl.remote.launch.backends import sbatch
from xrl.remote.launch.hostfile import read_hosts

HOSTS = "# rack 1\nnode-1\n\n  me@node-2\t# the big one\nnode-1\nssh://node-3:22"


@pytest.fixture(autouse=True)
def _no_scheduler(box, monkeypatch):
    """With tools that cannot run, a check that let something through would reach nobody."""
    for tool in ("ssh", "sbatch"):
        (box.project / tool).touch(0o700)
    monkeypatch.setenv("PATH", str(box.project))
    monkeypatch.delenv("SLURM_JOB_NODELIST", raising=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_host_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "hosts").write_text(HOSTS, encoding, newline=newline)
    assert read_hosts(tmp_path / "hosts") == ["node-1", "me@node-2", "ssh://node-3:22"]


@pytest.mark.parametrize("line", ["a slots=4", "a,b", "-v", "a;b", "$(a)", "a`b`"])
def test_line_that_is_no_host_is_named(tmp_path, line):
    (tmp_path / "hosts").write_text(f"# one\n{line}\n")
    with pytest.raises(ValueError, match="hosts, line 2: ") as error:
        read_hosts(tmp_path / "hosts")
    assert repr(line) in str(error.value)


@pytest.mark.parametrize(
    ("backend", "arguments", "words"),
    [
        ("ssh", {"hosts": "node-1"}, "give hosts' names in a list"),
        ("ssh", {"hosts": []}, "names no host"),
        ("ssh", {"hosts": ["a b"]}, "'a b' is not a host"),
        ("ssh", {"hosts": ["a"], "workers": 2}, "1 at most"),
        ("ssh", {"hosts": ["a"], "options": "-p 22"}, "options must be a list"),
        ("ssh", {"hosts": ["a"], "port_range": (9, 1)}, "port_range must be"),
        ("ssh", {"hosts": ["a"], "timeout": float("nan")}, "timeout must be"),
        ("ssh", {"hosts": ["a"], "master": "nowhere"}, "is not an address"),
        ("ssh", {"hosts": ["a"], "resources": {"robot": -1}}, "resource 'robot' must be"),
        ("slurm", {}, "in no Slurm allocation"),
        ("slurm", {"workers": 1.5}, "workers must be a whole number"),
        ("slurm", {"workers": 1, "cpus": 0}, "cpus must be a whole number, 1 or more"),
        ("slurm", {"workers": 1, "qos": "low"}, "go in `options`"),
        ("slurm", {"workers": 1, "partition": "a\nb"}, "one line of text"),
        ("slurm", {"workers": 1, "cpus": 1, "options": {"cpus_per_task": 2}}, "Leave one out"),
        ("slurm", {"workers": 1, "options": {"out": "x"}}, "in full, such as 'output'"),
        ("slurm", {"workers": 1, "options": {"a b": 1}}, "not the long name"),
        ("slurm", {"workers": 1, "folder": "100%j"}, "as a pattern"),
        ("ray", {"workers": 1, "options": {"lifetime": "detached"}}, "must end the actors"),
        ("ray", {"workers": 1, "options": {"name": "x"}}, "no two can share a name"),
        ("ray", {"workers": 1, "options": {"num_gpus": 1}}, "sets it from `gpus`"),
    ],
)
def test_bad_argument_is_named(box, backend, arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        getattr(xrl.launch, backend)(**arguments)
    assert not box.processes()


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("array", "0-3", "as `workers` instead"),
        ("cluster", "a,b", "Name one cluster"),
        ("clusters", "all", "Name one cluster"),
        ("cpus_per_gpu", 2, "Give `cpus` instead"),
        ("cpus_per_task", 0, "1 or more"),
        ("error", "x", "why the job failed"),
        ("input", "x", "its token"),
        ("job_name", "a,b", "no comma"),
        ("job_name", True, "Give a name"),
        ("nodes", "1-4", "one task on one node"),
        ("ntasks", 4, "one task on one node"),
        ("ntasks_per_node", 2, "one task on one node"),
        ("output", "x", "why the job failed"),
        ("requeue", True, "submits a new job"),
        ("signal", "USR1@60", "B:TERM@120"),
        ("test_only", True, "submits no job"),
        ("wait", True, "would not return"),
        ("wrap", "true", "as `setup` instead"),
    ],
)
def test_sbatch_option_that_cannot_work_is_refused_with_its_reason(name, value, words):
    with pytest.raises(ValueError, match=words):
        xrl.launch.slurm(1, options={name: value})
    assert sbatch.check_options({name: None}) == {}


@pytest.mark.parametrize(("backend", "module"), [("slurm", "submitit"), ("ray", "ray")])
def test_missing_library_is_named_as_its_extra_installs_it(monkeypatch, backend, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module}$"):
        getattr(xrl.launch, backend)(1)
    assert f'\n{backend} = ["{module}>=' in (ROOT / "pyproject.toml").read_text()


def test_mistyped_program_is_found_before_anything_queues(box):
    assert "no program 'pyton'" in box.xrl("launch", "slurm", "--", "pyton", check=False).stderr


def test_missing_tool_is_named(box):
    (box.project / "sbatch").unlink()
    with pytest.raises(xrl.launch.LaunchError, match="There is no `sbatch`"):
        xrl.launch.slurm(1)


def test_private_cluster_takes_no_launched_workers():
    with xrl.connect(inline=True), pytest.raises(ValueError, match="before the first actor"):
        xrl.launch.ssh(["a"])


def test_new_job_inherits_nothing_of_the_job_that_submits_it(monkeypatch):
    kept = {"SLURM_CONF": "here", "SBATCH_ACCOUNT": "ours", "LANG": "C"}
    dropped = ("SLURM_MEM_PER_NODE", "SBATCH_TIMELIMIT", "SBATCH_JOB_NAME", "SQUEUE_STATES")
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {**kept, **dict.fromkeys(dropped, "1")})
        assert sbatch.environment({"time": 5}) == kept
