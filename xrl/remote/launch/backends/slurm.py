"""Workers as Slurm jobs, one each, submitted through submitit."""

import os
import shlex
import shutil
import socket
from collections.abc import Mapping
from pathlib import Path

from xrl.remote import settings
from xrl.remote.launch import backend
from xrl.remote.launch.backend import Backend, Command, LaunchError, Stage, WorkerState, quote
from xrl.remote.launch.backends import sbatch

_ENDS = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_GONE = "no longer listed"
#: In any other state, a job is waiting for something.
_STAGES = {
    **dict.fromkeys((*_ENDS.split(), _GONE), Stage.ENDED),
    "RUNNING": Stage.RUNNING,
    "COMPLETING": Stage.ENDING,
}


class Slurm(Backend):
    interval = 10.0  # the controller is shared with everybody

    def __init__(
        self,
        cpus: int | None,
        options: Mapping[str, sbatch.Value],
        setup: list[str],
        python: str,
        folder: str | os.PathLike[str] | None,
    ) -> None:
        self._options = {"signal": "B:TERM@30", **sbatch.check_options(options)}
        self._cpus = int(str(self._options.setdefault("cpus-per-task", cpus or 1)))
        if cpus not in (None, self._cpus):
            raise ValueError(f"cpus is {cpus}, and cpus-per-task {self._cpus}. Leave one out.")
        self._setup, self._python = setup, os.path.expanduser(python)
        cluster = self._options.get("clusters")
        self._cluster = [f"--clusters={cluster}"] if cluster else []
        # All the jobs share a name, so that even one whose number never came back is cancelled.
        launch = settings.new_id()
        self._name = f"{self._options.pop('job-name', 'xrl')}-{launch}"
        base = Path(folder or Path(settings.home(), "launch")).expanduser().absolute()
        if {"%", "\\"} & {*str(base)} or not str(base).isprintable():
            raise ValueError(
                f"Slurm would read {str(base)!r} as a pattern. "
                "Choose a `folder` with no %, backslash or line break in its path."
            )
        self._folder = base / f"xrl-{launch}"
        self._jobs: dict[str, str] = {}
        backend.need_extra("submitit", "slurm")
        backend.need_program(
            "sbatch", "Run this on a login node, or load your site's Slurm module."
        )

    def open(self, command: Command) -> None:
        import submitit

        super().open(command)
        env = sbatch.environment(self._options)
        os.environ.clear()  # submitit gives sbatch the supervisor's own
        os.environ.update(env, SUBMITIT_LOG_LEVEL="WARNING")
        try:
            self._folder.mkdir(0o700, parents=True)
        except OSError as error:
            raise LaunchError(
                f"{self._folder} cannot be made ({error.strerror}). Choose another `folder`."
            ) from None
        # Not in the job's environment, which Slurm's accounting can keep and show.
        token = self._folder / "token"
        token.touch(0o600)
        token.write_text(command.token + "\n", "utf-8")
        # The worker becomes the batch script's own process. On SIGTERM, a shell would end the job
        # and an srun would kill its task, before any actor had moved.
        python = f"exec {shlex.quote(self._python)}"
        self._executor = submitit.SlurmExecutor(self._folder, python=python)
        self._executor.update_parameters(
            job_name=self._name,
            time=None,
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            setup=[*self._setup, sbatch.HIDE_OTHER_GPUS, f"exec < {shlex.quote(str(token))}"],
            additional_parameters={**self._options, "no-requeue": True},
        )

    def start(self, worker: str) -> WorkerState:
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        argv = self.command.argv(self._python, worker, socket.gethostname())
        try:
            job = self._executor.submit(os.execvp, argv[0], [*argv, "--cpu-num", str(self._cpus)])
        except (FailedJobError, FailedSubmissionError) as error:
            host = socket.gethostname()
            raise LaunchError(f"sbatch on {host} refused the job:\n{quote(str(error))}") from None
        self._jobs[worker] = job.job_id
        return WorkerState(Stage.QUEUED, f"Slurm job {job.job_id}")

    def _ask(self, tool: str, *arguments: str) -> str:
        ours = f"--name={self._name}", f"--user={os.getuid()}"
        return backend.run(tool, *self._cluster, *ours, *arguments, env=sbatch.environment({}))

    def states(self) -> dict[str, WorkerState]:
        if not self._jobs:
            return {}
        # Not submitit's own listing, which needs an accounting database and gives no reasons.
        listing = self._ask("squeue", "--all", "--noheader", "--states=all", "--format=%i|%T|%N|%r")
        rows = {row[0]: row[1:] for row in (line.split("|", 3) for line in listing.splitlines())}
        found = {
            worker: self._state(job, *rows.get(job, (_GONE, "", "")))
            for worker, job in self._jobs.items()
        }
        self._jobs = {w: job for w, job in self._jobs.items() if found[w].stage is not Stage.ENDED}
        return found

    def _state(self, job: str, state: str, node: str, reason: str) -> WorkerState:
        stage = _STAGES.get(state, Stage.QUEUED)
        label = f"Slurm job {job}" + (f" on {node}" if node else "")
        if stage in (Stage.QUEUED, Stage.RUNNING):
            return WorkerState(stage, label, "" if reason == "None" else reason)
        try:
            output = quote((self._folder / f"{job}_0_log.out").read_bytes())
        except OSError:
            advice = f"It left no log. Can {node} write to {self._folder}? If not, set `folder`."
            output = quote(advice) if state == "FAILED" else ""
        return WorkerState(stage, f"{label} ({state})" if stage is Stage.ENDED else label, output)

    def stop(self, workers: list[str]) -> None:
        backend.run("scancel", *self._cluster, "--quiet", *(self._jobs[w] for w in workers))

    def close(self) -> None:
        if not self._folder.exists():
            return
        # Uncancelled, a queued job ends for want of its folder, and a running one with its master.
        try:
            self._ask("scancel", "--quiet")
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
