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
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from xrl.core import files
from xrl.train.run import migrations
from xrl.utils._atomic_write import atomic_write

FORMAT, VERSION = "xrl.checkpoint", 2
MANIFEST, RUN = "checkpoint.json", "run.pt"
LARGE_MEMORY = 2**26  # bytes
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
        #: The folder of its replay memories, unless it was saved without them.
        self.memories = self.data if run.get("has_memories", True) else None

    def read(self, name: str) -> Any:
        with reading(self.path):
            return files.read(self.data / name)

    def check_same_run(self, about: dict[str, Any]) -> None:
        """For resuming. Settings may change, with a warning."""
        if difference := other_subject(self.about, about):
            raise ValueError(
                f"{self.path} is from a run with {difference}. Repeat that run's arguments, or "
                "choose another folder."
            )
        old, new = self.about.get("config", {}), about.get("config", {})
        old = old and migrations.settings(old)
        changed = [
            key
            for key in old
            if key in new and old[key] != new[key] and key not in about["not_stored"]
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


def other_subject(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """The algorithm or env of the run that `old` is about, if `new` is about another.

    A class or function is the same whether it is in the main script or imported from it.
    """
    for key in ("algo", "agent", "env"):
        before, now = (str(about.get(key)).rpartition(":")[2] for about in (old, new))
        if before != now:
            return f"the {key} {old.get(key)}, not {new.get(key)}"
    ids = old.get("env_id"), new.get("env_id")
    return f"the env {ids[0]}, not {ids[1]}" if all(ids) and ids[0] != ids[1] else None


def link_memories(source: Path, data: Path) -> bool:
    """Share another checkpoint's memory files, if they are large and the disk has hard links."""
    memories = [*source.glob("*.npz")]
    if sum(file.stat().st_size for file in memories) < LARGE_MEMORY:
        return False
    try:
        for file in memories:
            os.link(file, data / file.name)
    except OSError:
        return False
    return True


def point(link: Path, name: str) -> None:
    """Make `link` stand for the checkpoint of that name beside it."""
    if link.is_dir() and not link.is_symlink():  # the folder was copied without its links
        link.rename(link.with_name(f"{link.name}-{secrets.token_hex(4)}"))
    draft = link.with_name(f".{link.name}")
    draft.unlink(missing_ok=True)
    try:
        draft.symlink_to(name)
    except OSError:  # such as on exFAT, CIFS or Google Drive
        draft.write_text(name)
    draft.replace(link)


def target_of(link: Path) -> Path:
    """What `point` made it stand for. Any other path stands for itself."""
    if link.name in ("latest", "best") and link.is_file():
        return link.with_name(Path(link.read_text().strip() or link).name)
    return link.resolve() if link.is_symlink() else link


def step_of(path: Path) -> int:
    return int(path.name.removeprefix("step_"))


def in_run(run: Path) -> list[Path]:
    """A run folder's checkpoints: the latest, and then those before it."""
    folder = run / "checkpoints"
    found = [p for p in folder.glob("step_*") if p.name[5:].isdigit() and (p / MANIFEST).exists()]
    found.sort(key=step_of, reverse=True)
    # After an older checkpoint was restored, the latest is not the one with the most steps.
    named = [path.name for path in found]
    latest = target_of(folder / "latest").name
    return found[named.index(latest) :] if latest in named else found


def load(path: str | os.PathLike[str], use: Callable[[Checkpoint], T]) -> T:
    """Use the checkpoint at `path`, or in a run folder the latest that is whole."""
    path = Path(path).expanduser()
    path = target_of(path) if path.is_file() else path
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
