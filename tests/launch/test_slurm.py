"""Against a real slurmctld, and a slurmd on each of two hosts."""

import signal

import pytest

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
    site.head.signal(signal.SIGKILL, *site.head.pids("xrl-launcher"))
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
