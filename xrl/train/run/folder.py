"""The folder in which a run keeps its settings, metrics, log and checkpoints."""

import json
import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from xrl.core.files import StrPath
from xrl.remote.system import files
from xrl.train.run import checkpoints, plots
from xrl.train.run.provenance import provenance
from xrl.train.run.results import Result
from xrl.utils._atomic_write import atomic_write
from xrl.utils._event_file import EventFile

FORMAT, VERSION = "xrl.run", 1
_NAMES = ("config.json", "meta.json", "metrics.jsonl", "log.log", "tb", "curve.png", "checkpoints")


def checked_path(run_dir: StrPath | None, resume: bool) -> Path | None:
    if resume and run_dir is None:
        raise ValueError("resume=True needs a run_dir.")
    return None if run_dir is None else Path(run_dir).expanduser()


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as file:
        text = json.dumps(value, indent=2, default=repr, skipkeys=True, ensure_ascii=False)
        file.write(text.encode(errors="backslashreplace") + b"\n")


def read_metrics(folder: Path) -> list[Result]:
    """A line that a crash cut short is left out."""
    rows = []
    with suppress(FileNotFoundError), (folder / "metrics.jsonl").open("rb") as file:
        for line in file:
            with suppress(ValueError):
                rows.append(json.loads(line))
    return rows


def check_subject(folder: Path, about: dict[str, Any]) -> None:
    """Refuse to write into a run of another algorithm or env."""
    old = None
    with suppress(FileNotFoundError, ValueError):
        old = json.loads((folder / "config.json").read_bytes())
    difference = isinstance(old, dict) and checkpoints.other_subject(old, about)
    if difference and (checkpoints.in_run(folder) or read_metrics(folder)):
        raise FileExistsError(
            f"{folder} holds a run with {difference}. Choose another folder. To start from that "
            "run's weights, use init_from or --init-from."
        )


class RunFolder:
    """Nothing is locked or changed until `open`, so a run in progress can be looked at."""

    def __init__(self, path: StrPath, resume: bool) -> None:
        self.path, self._resume = Path(path).expanduser().absolute(), resume
        self._held: ExitStack | None = None
        self._check()

    def open(self, about: dict[str, Any], iteration: int, steps: int) -> None:
        """Take the folder, and cut its metrics back to this point."""
        if self._held:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            self._lock(stack)
            self._check()
            check_subject(self.path, about)
            if not (self.path / "meta.json").exists():
                meta = provenance(about.get("packages", ()))
                write_json(self.path / "meta.json", {"format": FORMAT, "version": VERSION, **meta})
            write_json(self.path / "config.json", about)
            with atomic_write(self.path / "metrics.jsonl") as file:
                for row in read_metrics(self.path):
                    if row["training_iteration"] <= iteration:
                        file.write(json.dumps(row).encode() + b"\n")
            for draft in self.path.glob(".*.tmp"):  # of a run that was killed
                if draft.name[1:].rsplit(".", 2)[0] in _NAMES:
                    draft.unlink()
            self._metrics = stack.enter_context((self.path / "metrics.jsonl").open("r+b", 0))
            self._metrics.seek(0, os.SEEK_END)
            self._last_row: int | None = None  # where the latest result starts in that file
            self._events = EventFile(self.path / "tb")
            stack.callback(self._events.close)
            self._events.purge_after(steps)
            self._held, self._resume = stack.pop_all(), True

    def record(self, result: Result) -> None:
        self._last_row = self._metrics.tell()
        self.amend(result, result)

    def amend(self, result: Result, added: Result) -> None:
        """Replace the latest result by one that has more in it."""
        if self._held and self._last_row is not None:
            self._metrics.seek(self._last_row)
            self._metrics.write(json.dumps(result).encode() + b"\n")
            self._metrics.truncate()
            values = [{"tag": k, "simple_value": v} for k, v in added.items() if v is not None]
            self._events.write(values, result["timesteps_total"])

    def log(self, text: str) -> None:
        with suppress(OSError), (self.path / "log.log").open("ab") as file:
            line = f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {text}\n"
            file.write(line.encode(errors="backslashreplace"))

    def checkpoint_path(self, steps: int) -> Path:
        return self.path / "checkpoints" / f"step_{steps}"

    def mark_latest(self, steps: int, best: int | None, keep: int) -> None:
        """Make this step's checkpoint the latest, and remove those that are no longer needed."""
        checkpoints.point(self.path / "checkpoints" / "latest", f"step_{steps}")
        if best is not None and self.checkpoint_path(best).exists():
            checkpoints.point(self.path / "checkpoints" / "best", f"step_{best}")
        best_now = checkpoints.target_of(self.path / "checkpoints" / "best").name
        unfinished = [
            path
            for path in self.path.glob("checkpoints/step_*")
            if path.name[5:].isdigit() and not (path / checkpoints.MANIFEST).exists()
        ]
        for path in checkpoints.in_run(self.path)[keep:] + unfinished:
            if path.name != best_now:
                (path / checkpoints.MANIFEST).unlink(missing_ok=True)  # so it is whole or gone
                shutil.rmtree(path, ignore_errors=True)

    def draw(self, title: str) -> None:
        if rows := read_metrics(self.path):
            plots.draw_curves(self.path / "curve.png", {title: {"": rows}})

    def close(self) -> None:
        held, self._held = self._held, None
        if held:
            held.close()

    def _lock(self, stack: ExitStack) -> None:
        lock = stack.enter_context((self.path / ".lock").open("ab"))
        try:
            files.lock(lock.fileno())
            stack.callback(files.unlock, lock.fileno())  # an env's fork may hold a copy
        except BlockingIOError:
            raise FileExistsError(
                f"Another trainer is using {self.path}. Close it first."
            ) from None
        except OSError:  # some network file systems have no locks
            pass

    def _check(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. A run needs a folder.")
        meta = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            meta = dict(json.loads((self.path / "meta.json").read_bytes()))
        has_checkpoints = bool(checkpoints.in_run(self.path))
        if meta.get("format") != FORMAT and not has_checkpoints:
            if taken := [name for name in _NAMES if (self.path / name).exists()]:
                raise FileExistsError(
                    f"{self.path} has a {taken[0]} that is not from a run. Choose another folder."
                )
        elif meta.get("version", VERSION) != VERSION:
            raise ValueError(f"{self.path} has version {meta['version']!r}, and needs a newer xrl.")
        elif not self._resume and (has_checkpoints or read_metrics(self.path)):
            raise FileExistsError(
                f"{self.path} already holds a run. Go on with it by --resume or resume=True, "
                "or choose another folder."
            )
