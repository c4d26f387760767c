"""The folder in which a run keeps its settings, metrics, log and checkpoints."""

import json
import platform
import secrets
import shutil
import time
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from xrl.core.files import StrPath
from xrl.remote.system import files
from xrl.train.run import checkpoints, plots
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
            if not (self.path / "meta.json").exists():
                write_json(self.path / "meta.json", _meta())
            write_json(self.path / "config.json", about)
            with atomic_write(self.path / "metrics.jsonl") as file:
                for row in read_metrics(self.path):
                    if row["training_iteration"] <= iteration:
                        file.write(json.dumps(row).encode() + b"\n")
            for draft in self.path.glob(".*.tmp"):  # of a run that was killed
                if draft.name[1:].rsplit(".", 2)[0] in _NAMES:
                    draft.unlink()
            self._metrics = stack.enter_context((self.path / "metrics.jsonl").open("ab", 0))
            self._events = EventFile(self.path / "tb")
            stack.callback(self._events.close)
            self._events.purge_after(steps)
            self._held, self._resume = stack.pop_all(), True

    def record(self, result: Result) -> None:
        self._metrics.write(json.dumps(result).encode() + b"\n")
        values = [{"tag": k, "simple_value": v} for k, v in result.items() if v is not None]
        self._events.write(values, result["timesteps_total"])

    def log(self, text: str) -> None:
        with suppress(OSError), (self.path / "log.log").open("ab") as file:
            line = f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {text}\n"
            file.write(line.encode(errors="backslashreplace"))

    def checkpoint_path(self, steps: int) -> Path:
        return self.path / "checkpoints" / f"step_{steps}"

    def mark_latest(self, steps: int, best: int | None, keep: int) -> None:
        """Make this step's checkpoint the latest, and remove those that are no longer needed."""
        self._point("latest", steps)
        if best is not None and self.checkpoint_path(best).exists():
            self._point("best", best)
        best_now = (self.path / "checkpoints" / "best").resolve().name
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

    def _point(self, name: str, steps: int) -> None:
        link = self.path / "checkpoints" / name
        if link.is_dir() and not link.is_symlink():  # the folder was copied without its links
            link.rename(link.with_name(f"{name}-{secrets.token_hex(4)}"))
        draft = link.with_name(f".{name}")
        draft.unlink(missing_ok=True)
        draft.symlink_to(self.checkpoint_path(steps).name)
        draft.replace(link)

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


def _meta() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("xrl", "torch", "numpy", "gymnasium"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    started = time.strftime("%Y-%m-%dT%H:%M:%S%z")
    return {"format": FORMAT, "version": VERSION, "started": started, "versions": versions}
