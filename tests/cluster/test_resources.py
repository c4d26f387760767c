"""What a worker finds that it may use."""

import os

import pytest

from xrl.remote.system import resources


def test_worker_offers_what_its_affinity_mask_and_visible_gpus_allow(box):
    one = {min(os.sched_getaffinity(0))}
    address = box.start(
        env={"CUDA_VISIBLE_DEVICES": "2,4"}, preexec_fn=lambda: os.sched_setaffinity(0, one)
    )
    (worker,) = box.status(address)["workers"]
    assert (worker["total_cpus"], worker["vacant_gpus"]) == (1, 2)


@pytest.mark.parametrize(
    ("variables", "quotas", "expected"),
    [
        ({}, [], 64),
        ({}, [8, 2], 2),
        ({}, [0], 1),
        ({"SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "16"}, [], 2),
        ({"SLURM_CPUS_ON_NODE": "16"}, [32], 16),
        ({"SLURM_CPUS_ON_NODE": "128", "SLURM_CPUS_PER_TASK": "2(x3)"}, [], 64),
    ],
)
def test_cpu_count_is_the_least_of_the_limits(monkeypatch, variables, quotas, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(resources, "cgroup_cpu_limits", lambda: quotas)
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert resources.cpu_count() == expected


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "400000 100000\n"}, [4]),
        ("0::/", {}, []),
        ("5:cpuset:/a\n4:cpu,cpuacct:/docker/id", version_1("cpu,cpuacct", 300000), [3]),
        ("4:cpu:/a", version_1("cpu/a", -1), []),
    ],
)
def test_cgroup_quota_is_read_in_either_layout(tmp_path, own, files, expected):
    for name, text in {**files, "own": own + "\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [*resources.cgroup_cpu_limits(str(tmp_path), str(tmp_path / "own"))] == expected


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("", []), ("-1", []), ("NoDevFiles", []), ("1, GPU-ab", ["1", "GPU-ab"]), ("0,-1,1", ["0"])],
)
def test_visible_gpus_are_read_as_cuda_reads_them(monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert resources.gpu_ids() == expected
