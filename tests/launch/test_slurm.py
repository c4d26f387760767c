"""Against a real slurmctld, and a slurmd on each of two hosts."""

import shutil
import signal
import sys

import pytest

from tests.launch import nvml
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
        site.start_slurm()
        # A home that the nodes share, with a name that a shell would trip over.
        site.home = site.folder / "my home's $(x) #1"
        site.head.env |= {"XRL_HOME": str(site.home), "XRL_TOKEN": site.token}
        site.two_cards = {**nvml.build(site.folder), "CARDS": "gg"}
        yield site


@pytest.fixture
def site(_site):
    yield _site
    try:
        assert_goes(lambda: [*_site.queue(), *_site.leftovers(), *_site.home.glob("launch/*")])
    finally:
        _site.head.crash()
        _site.head.run("scancel", "--user=root")


def test_quickstart_runs_unchanged(site):
    assert quickstart_return(site.head, "slurm", "--workers", 1, "--partition", "cpu") >= 475


def test_manuals_sample_runs_and_has_left_the_queue_when_its_block_ends(site):
    result = script(site.head, sample("slurm(workers"))
    assert "4 of 4 workers joined." in result.stderr
    assert not site.queue()


def test_cancelled_job_is_replaced_and_a_vector_env_carries_on(site):
    source = """
        with xrl.launch.slurm(workers=2) as cluster:
            envs = xrl.make_vec("CartPole-v1", 4, max_restarts=1)
            envs.reset(seed=0)
            victim = cluster.workers[0]
            subprocess.run(["scancel", victim.split()[2]], check=True)

            def step():
                assert envs.step(envs.action_space.sample())[0].shape == (4, 4)
                return len(cluster.workers) == 2 and victim not in cluster.workers

            until(step)
            until(lambda: step() and len(xrl.cluster_status()["actors"]) == 2)
            assert [w["actor_num"] for w in xrl.cluster_status()["workers"]] == [1, 1]
    """
    stderr = script(site.head, source).stderr
    assert "has ended, and is being replaced" in stderr and "Rebuilding (restart 1)" in stderr


def test_preempted_workers_actor_moves_with_its_state(site):
    source = """
        with xrl.launch.slurm(workers=2, cpus=2, partition="cpu"):
            tally = Tally()
            _, first, _ = tally.add()
            assert tally.terminate_a_child() == -signal.SIGTERM
            urgent = ["sbatch", "-purgent", "-c2", "-w", first, "-o/dev/null", "--wrap=true"]
            subprocess.run(["env", "-uXRL_TOKEN", "-uXRL_PARENT", *urgent], check=True)
            totals = [1]

            def has_moved():
                total, host, _ = tally.add()
                totals.append(total)
                return host != first

            until(has_moved)
            assert totals == list(range(1, len(totals) + 1)), totals
            assert xrl.cluster_status()["total_deaths"] == 0
    """
    script(site.head, source)
    assert "PREEMPTED" in site.head.run("squeue", "-ho%T", "--states=all").stdout


def test_token_is_in_no_listing_and_sigkill_empties_the_queue(site):
    comment = 'it\'s "two" words; $(touch x) #3'
    source = f"""
        cluster = xrl.launch.slurm(3, 2, options={{"comment": {comment!r}}}, wait=False)
        until(lambda: len(cluster.workers) == 2)
        pause()
    """
    _, pid = paused_script(site.head, source, env={"SBATCH_JOB_NAME": "other"})
    eventually(lambda: site.queue() == ["PENDING", "RUNNING", "RUNNING"])
    jobs = site.head.run("scontrol", "show", "job").stdout
    assert f"Comment={comment}" in jobs
    assert site.token not in jobs + site.command_lines()
    files = [path for path in site.folder.rglob("*") if path.is_file()]
    assert {"environment", "script"} <= {path.name for path in files}  # Slurm's own copies
    holders = [path for path in files if site.token.encode() in path.read_bytes()]
    assert [(path.name, path.stat().st_mode & 0o777) for path in holders] == [("token", 0o600)]
    site.head.signal(signal.SIGKILL, pid)
    eventually(lambda: not site.queue(), 10)


def test_jobs_go_with_the_block_even_if_the_keeper_was_killed(site):
    process, _ = paused_script(site.head, "with xrl.launch.slurm(1): pause()")
    site.head.signal(signal.SIGKILL, *site.head.pids("xrl: launcher"))
    finish(process)
    eventually(lambda: not site.queue(), 10)


def test_one_worker_runs_on_each_node_of_an_allocation(site):
    source = sample("slurm()") + (
        "    assert hostnames() == ['a', 'b']\n"
        "    each = min(len(os.sched_getaffinity(0)), 2)\n"
        "    assert xrl.cluster_status()['total_cpus'] == 2 * each\n"
        "    assert subprocess.check_output(['squeue', '-ho%T']) == b'RUNNING\\n'\n"
    )
    allocation = "salloc", "--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=1"
    script(site.head, source, prefix=allocation)


def test_timeout_gives_the_queues_reason_and_withdraws_the_job(site):
    source = """
        with xrl.launch.slurm(0, options={"hold": True}) as cluster:
            try:
                cluster.scale(1, timeout=4)
            except xrl.launch.LaunchError as error:
                print(error)
            until(lambda: not subprocess.check_output(["squeue", "-h"]))
    """
    assert "0 of 1 workers joined; 1 queued (JobHeld" in script(site.head, source).stdout


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--partition", "no such"], ["on head", "invalid partition specified: no such"]),
        (["--python", "/no such/python"], ["on a (FAILED)", "/no such/python: No such file"]),
        (["--folder", "not-shared"], ["on a (FAILED)", "Can a write to"]),
    ],
    ids=["partition", "python", "folder"],
)
def test_bad_input_shows_slurms_words_and_leaves_nothing(site, flags, expected):
    message = refusal(site.head, "slurm", "--workers", 1, *flags)
    assert all(words in message for words in expected), message
    assert not site.queue()


def test_options_that_fit_one_worker_reach_slurm(site):
    source = """
        options = dict(
            nodes=1, ntasks=1, ntasks_per_node="1", cpus_per_task=2, gpus_per_task=1,
            job_name="my run", signal="B:TERM@120", parsable=True, quiet=True, requeue=False,
        )
        with xrl.launch.slurm(1, options=options) as cluster:
            assert xrl.cluster_status()["total_cpus"] == 2 and gpu_counts() == [1]
            job = cluster.workers[0].split()[2]
            subprocess.run(["scontrol", "write", "batch_script", job, "-"])
            subprocess.run(["squeue", "-hoIt has %C CPUs, as %j"])
    """
    stdout = script(site.head, source).stdout
    assert "It has 2 CPUs, as my run-" in stdout and "#SBATCH --signal=B:TERM@120" in stdout


def test_cures_for_refused_options_give_what_was_asked_for(site):
    source = f"""
        slurm = xrl.launch.slurm
        refused("Say how many `workers`", slurm)
        refused("go in `options`", slurm, 1, comment="mine")
        refused("jobs as `workers` and the CPUs of each as `cpus`", slurm, 1, options=dict(nodes=2))
        refused("as `setup`", slurm, 1, options=dict(wrap="echo ready"))
        refused("`folder` says where", slurm, 1, options=dict(output="log"))
        refused("Choose a `folder`", slurm, 1, folder="100%")
        refused("Choose another `folder`", slurm, 1, folder="main.py")
        refused("set `folder`", slurm, 1, folder="not-shared")
        shared = {str(site.folder / "shared")!r}
        with slurm(2, 2, setup=["echo ready"], folder=shared, options=dict(comment="mine")):
            assert hostnames() == ["a", "b"] and xrl.cluster_status()["total_cpus"] == 4
            assert subprocess.check_output(["squeue", "-ho%k"]).split() == [b"mine"] * 2
            subprocess.run("grep -hx ready */*_log.out", shell=True, cwd=shared)
    """
    assert script(site.head, source).stdout == "ready\nready\n"


def test_cures_for_a_missing_tool_and_for_a_timeout_work(site):
    source = """
        path, os.environ["PATH"] = os.environ["PATH"], "/nowhere"
        refused("load your site's Slurm module", xrl.launch.slurm, 1)
        os.environ["PATH"] = path
        with xrl.launch.slurm(0, 2) as cluster:
            refused("give a longer timeout", cluster.scale, 1, timeout=0.01)
            cluster.scale(1, timeout=40)
            refused("Ask for less", cluster.scale, 3, timeout=2)
            cluster.scale(2, timeout=40)
    """
    script(site.head, source)


def test_jobs_on_another_cluster_are_listed_and_cancelled_there(site):
    # The real flag needs an accounting database. These tools reach no Slurm without it.
    for tool in ("sbatch", "squeue", "scancel"):
        wrapper = f"""\
            #!{sys.executable}
            import os, pathlib, sys

            words = sys.argv[1:]
            if {tool!r} == "sbatch":
                script, line = pathlib.Path(words[-1]), "#SBATCH --clusters=other\\n"
                assert line in script.read_text()
                script.write_text(script.read_text().replace(line, ""))
            else:
                words.remove("--clusters=other")
                print("CLUSTER: other", flush=True)
            os.execv({shutil.which(tool)!r}, [{tool!r}, *words])
        """
        site.head.write(f"home/bin/{tool}", wrapper)
        (site.head.disk / "home/bin" / tool).chmod(0o700)
    source = """
        os.environ["PATH"] = os.path.abspath("../home/bin") + ":" + os.environ["PATH"]
        refused("Name one cluster", xrl.launch.slurm, 2, options={"clusters": "other,lab"})
        with xrl.launch.slurm(2, options={"clusters": "other"}, timeout=30) as cluster:
            cluster.scale(1, timeout=20)
    """
    assert "failed" not in script(site.head, source).stderr
    assert not site.queue()


@pytest.mark.parametrize("gpus", [0, 1])
def test_job_offers_only_the_gpus_that_it_was_granted(site, gpus):
    source = f"with xrl.launch.slurm(1, gpus={gpus}): print(gpu_counts() == [{gpus}])"
    env = {**site.two_cards, "ROCR_VISIBLE_DEVICES": "0,1"}
    assert script(site.head, source, env=env).stdout == "True\n"


@pytest.mark.parametrize(
    ("asked", "counts"),
    [
        ([], "0 0"),
        (["--gres=gpu:toy:1"], "1 1"),
        (["--gpus=3"], "1 2"),
        (["--ntasks-per-node=2", "--gpus-per-task=1"], "2 2"),
    ],
    ids=["none", "per-node", "in-all", "per-task"],
)
def test_allocations_nodes_offer_only_the_gpus_that_were_granted(site, asked, counts):
    source = """
        refused("leave it out to use the nodes", xrl.launch.slurm, gpus=1)
        with xrl.launch.slurm(timeout=30):
            print(*sorted(map(int, gpu_counts())))
    """
    env = {**site.two_cards, "CUDA_VISIBLE_DEVICES": "0,1,2"}
    result = script(site.head, source, prefix=("salloc", "--nodes=2", *asked), env=env)
    assert result.stdout == f"{counts}\n"


def test_user_names_the_gpus_where_slurm_hands_out_none():
    source = """
        with xrl.launch.slurm():
            assert gpu_counts() == [0]
        with xrl.launch.slurm(1, setup=["export CUDA_VISIBLE_DEVICES=0,1"], folder=os.environ["F"]):
            assert gpu_counts() == [2]
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        with xrl.launch.slurm():
            assert gpu_counts() == [1]
    """
    with new_site() as site:
        site.start_slurm(gpus=False)
        env = {**nvml.build(site.folder), "CARDS": "gg", "F": str(site.folder)}
        script(site.head, source, prefix=("salloc", "--nodes=1"), env=env)
