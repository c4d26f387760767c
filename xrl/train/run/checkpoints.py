"""A checkpoint: a folder whose manifest names the subfolder that holds its files.

The manifest is written last, and atomically. So a save that is cut short, even over an older
checkpoint, changes nothing. Checkpoints must open in every later release: to change what is
stored, raise `VERSION`, go on reading the old versions, and add a run of the new one to the tests.
"""

import io
import json
import logging
import os
import re
import secrets
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from xrl.core import files
from xrl.utils._atomic_write import atomic_write

FORMAT, VERSION = "xrl.checkpoint", 2
MANIFEST, RUN = "checkpoint.json", "run.pt"
_DATA = re.compile(r"data-[0-9a-f]{8}")
_OURS = re.compile(rf"{_DATA.pattern}|\.{MANIFEST}\.\w+\.tmp")
T = TypeVar("T")
log = logging.getLogger("xrl.train")


class Damaged(ValueError):
    """An earlier checkpoint may still serve."""


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            manifest = json.loads((path / MANIFEST).read_bytes())
            if manifest["format"] != FORMAT or not _DATA.fullmatch(manifest["data"]):
                raise ValueError(f"{MANIFEST} is not xrl's")
            version = manifest["version"]
        if version not in range(1, VERSION + 1):
            raise ValueError(f"{path} has format version {version!r}, which needs a newer xrl.")
        self.version: int = version
        self.data: Path = path / manifest["data"]
        run = self.read(RUN)
        self.about: dict[str, Any] = run["about"]
        self.counters: dict[str, Any] = run["counters"]

    def read(self, name: str) -> Any:
        with reading(self.path):
            return files.read(self.data / name)

    def check_same_run(self, about: dict[str, Any]) -> None:
        """For resuming. Settings may change, with a warning."""
        for key in ("algo", "agent", "env"):
            if self.about.get(key) != about.get(key):
                raise ValueError(
                    f"{self.path} is from a run with the {key} {self.about.get(key)}, not "
                    f"{about.get(key)}. Repeat that run's arguments, or choose another folder."
                )
        old, new = self.about.get("config", {}), about.get("config", {})
        changed = [
            key for key in old if old[key] != new.get(key) and key not in about["not_stored"]
        ]
        if changed:
            log.warning("%s had other values of %s.", self.path, ", ".join(changed))

    def trainer_about(self) -> dict[str, Any]:
        if "algo" not in self.about:
            raise ValueError(f"{self.path} is from train_agent. Use train_agent(..., resume=True).")
        return self.about


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, FileNotFoundError) as error:
        raise Damaged(f"The checkpoint {path} cannot be loaded: {error}") from error


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Give a folder to fill. It becomes the checkpoint at `path` only if the block succeeds."""
    other_files = [p for p in path.glob("*") if not _OURS.fullmatch(p.name)]
    if other_files and not (path / MANIFEST).exists():
        raise FileExistsError(f"{path} holds other files. Save to a new or empty folder.")
    data = path / f"data-{secrets.token_hex(4)}"
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "data": data.name})
    try:
        data.mkdir(parents=True)
        yield data
        with atomic_write(path / MANIFEST) as file:
            file.write(manifest.encode())
    except BaseException as error:
        if not (path / MANIFEST).is_file() or data.name not in (path / MANIFEST).read_text():
            shutil.rmtree(data, ignore_errors=True)
        with suppress(OSError):
            path.rmdir()
        if isinstance(error, OSError) and error.errno:
            raise OSError(
                error.errno, f"Cannot save {path}: {error.strerror}. Earlier checkpoints are whole"
            ) from error
        raise
    for old in path.iterdir():
        if _DATA.fullmatch(old.name) and old != data:
            shutil.rmtree(old, ignore_errors=True)


def step_of(path: Path) -> int:
    return int(path.name.removeprefix("step_"))


def in_run(run: Path) -> list[Path]:
    """A run folder's checkpoints: the latest, and then those before it."""
    folder = run / "checkpoints"
    found = [p for p in folder.glob("step_*") if p.name[5:].isdigit() and (p / MANIFEST).exists()]
    found.sort(key=step_of, reverse=True)
    # After an older checkpoint was restored, the latest is not the one with the most steps.
    named = [path.name for path in found]
    latest = (folder / "latest").resolve().name
    return found[named.index(latest) :] if latest in named else found


def load(path: str | os.PathLike[str], use: Callable[[Checkpoint], T]) -> T:
    """Use the checkpoint at `path`, or in a run folder the latest that is whole."""
    path = Path(path).expanduser()
    found = [path] if (path / MANIFEST).exists() else in_run(path)
    if not found:
        raise FileNotFoundError(f"There is no checkpoint at {path}. Give one, or a run folder.")
    *newer, oldest = found
    for candidate in newer:
        try:
            return use(Checkpoint(candidate))
        except Damaged as error:
            log.warning("%s Trying the checkpoint before it.", error)
    return use(Checkpoint(oldest))


def packed(fill: Callable[[Path], object]) -> bytes:
    """A zip archive of what `fill` puts in a folder."""
    buffer = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(buffer, "w") as archive:
        fill(Path(folder))
        for file in Path(folder).rglob("*"):
            archive.write(file, file.relative_to(folder))
    return buffer.getvalue()


@contextmanager
def unpacked(data: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                archive.extractall(folder)
        except Exception as error:  # damage surfaces as nearly any type
            if isinstance(error, OSError) and error.errno:
                raise
            raise Damaged(f"This is damaged, or is not from save_to_object(): {error}") from error
        yield Path(folder)
