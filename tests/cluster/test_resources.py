"""What a worker finds that it may use."""

import ast
import ctypes.util
import os

import pytest

from tests.launch import nvml
from xrl.remote.system import gpus, resources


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
    assert gpus.gpu_ids() == expected


@pytest.fixture
def devices(monkeypatch, tmp_path):
    """An empty /dev, and no variable that names a GPU."""
    monkeypatch.setattr(gpus, "_DEVICES", tmp_path)
    for name in gpus.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("driver"))


def found_by_a_new_process(box, devices, env):
    source = f"""
        import os, pathlib, sys
        from xrl.remote.system import gpus

        gpus._DEVICES = pathlib.Path({str(devices)!r})
        for name in gpus.VARIABLES:
            os.environ.pop(name, None)
        print((gpus.gpu_ids(), "pynvml" in sys.modules))
    """
    return ast.literal_eval(box.script(source, env=env).stdout)


@pytest.mark.parametrize(
    ("cards", "files", "expected"),
    [
        ("g", ["dxg"], ["0"]),
        ("xoxo", ["nvidia0", "nvidia1", "nvidia2", "nvidia3"], ["0", "1"]),
        ("mo", ["nvidia0", "nvidia1"], ["MIG-101", "MIG-103", "GPU-200"]),
        ("e", ["nvidia0"], []),
        (None, ["nvidia3", "nvidia5", "nvidiactl"], ["0", "1"]),
    ],
    ids=["wsl2", "denied", "mig", "mig-without-instances", "broken-library"],
)
def test_driver_says_which_gpus_can_be_used(box, devices, driver, cards, files, expected):
    for name in files:
        (devices / name).touch()
    env = {**driver, "CARDS": cards} if cards else driver
    assert found_by_a_new_process(box, devices, env) == (expected, True)


def test_host_without_a_driver_does_not_import_its_bindings(box, devices):
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("this host has NVIDIA's driver")
    assert found_by_a_new_process(box, devices, {}) == ([], False)


def test_actors_get_one_mig_instance_each(box, driver):
    source = """
        import os, xrl

        os.environ.pop("CUDA_VISIBLE_DEVICES", None)

        @xrl.remote_class(n_gpu=1)
        class User:
            def gpu(self):
                return os.environ["CUDA_VISIBLE_DEVICES"]

        print(xrl.utils.get_gpu_count(), *sorted(user.gpu() for user in xrl.spawn(User, 2)))
    """
    assert box.script(source, env={**driver, "CARDS": "m"}).stdout == "2 MIG-101 MIG-103\n"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HIP": "2,3", "CUDA": "0"}, ["2", "3"]),
        ({"HIP": "", "CUDA": "1"}, ["1"]),
        ({"ROCR": "3,GPU-ab"}, ["0", "1"]),
        ({"ROCR": "2,3", "CUDA": "2,3"}, ["0", "1"]),
        ({"ROCR": "2,3", "HIP": "1"}, ["1"]),
        ({"ROCR": "2,3", "CUDA": ""}, []),
    ],
)
def test_amd_gpus_are_numbered_as_hip_numbers_them(devices, monkeypatch, variables, expected):
    (devices / "kfd").touch()
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert gpus.gpu_ids() == expected


def test_amds_variables_count_only_on_its_hosts(devices, monkeypatch):
    (devices / "kfd").touch()
    assert gpus.gpu_variables(["1"]) == {"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}
    assert gpus.gpu_variables([]) == {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    (devices / "nvidiactl").touch()
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):  # as Slurm sets them
        monkeypatch.setenv(name, "2,3")
    assert gpus.gpu_ids() == ["2", "3"]
    assert gpus.gpu_variables([]) == {"CUDA_VISIBLE_DEVICES": ""}
