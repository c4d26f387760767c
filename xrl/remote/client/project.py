"""Decides which of the user's files a job on another host gets."""

import glob
import importlib.util
import inspect
import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress

import xrl
from xrl.remote.client.walk import is_extension, walk
from xrl.remote.exceptions import ResourceError
from xrl.remote.system.memory import Descriptor
from xrl.remote.wire import snapshot
from xrl.remote.wire.settings import format_size

SIZE_LIMIT = 100 << 20
_ENTRY_SCRIPT = ("__main__", "__mp_main__")


def expand(pattern: str) -> list[str]:
    expanded = os.path.expanduser(pattern)
    return [expanded] if os.path.exists(expanded) else glob.glob(expanded, recursive=True)


def anchor(pattern: str) -> str:
    """A pattern that means the same from any working directory."""
    expanded = os.path.expanduser(pattern)
    if os.path.exists(expanded):
        return os.path.abspath(expanded)
    return os.path.join(glob.escape(os.getcwd()), expanded)


def find_declared(patterns: Iterable[str]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        matches = expand(pattern)
        if not matches:
            raise ValueError(
                f"distributed_files: nothing matches {pattern!r}. "
                f"Paths are relative to the working directory, {os.getcwd()}."
            )
        found += map(os.path.abspath, matches)
    return found


def _is_installed(path: str) -> bool:
    """Whether the worker's own Python provides `path`."""
    parts = path.split(os.sep)
    provided = (os.path.dirname(os.__file__), os.path.dirname(os.path.abspath(xrl.__file__)))
    return (
        "site-packages" in parts
        or "dist-packages" in parts
        or any(f"{path}/".startswith(f"{folder}/") for folder in provided)
        # An environment's commands. Its other folders can hold a project.
        or (parts[-1] == "bin" and os.path.exists(f"{os.path.dirname(path)}/pyvenv.cfg"))
    )


def _editable_names() -> Iterator[str]:
    for entry in sys.path:
        for record in glob.glob(os.path.join(glob.escape(entry), "*.dist-info", "direct_url.json")):
            with suppress(OSError, ValueError), open(record) as file:
                if json.load(file).get("dir_info", {}).get("editable"):
                    folder = os.path.dirname(record)
                    yield os.path.basename(folder).partition("-")[0]
                    with open(os.path.join(folder, "top_level.txt")) as names:
                        yield from names.read().split()


class Project:
    """Each file is read once, so all of a run's actors see the same code."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cwd = os.getcwd()
        self._files: dict[str, tuple[bool, bytes]] = {}
        self._folders: set[str] = set()
        self._modules: dict[str, str] = {}
        self._import_path: list[str] = []
        self._walked: dict[str, list[str]] = {}
        self._compiled: set[str] = set()
        self._seen_modules: set[str] = set()
        self._packed: Descriptor | None = None
        script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
        home = os.path.dirname(os.path.abspath(script))
        self._home = home if os.path.isfile(script) and not _is_installed(home) else self._cwd
        found = self._python_files(self._home)
        for name in set(_editable_names()):
            with suppress(ImportError, ValueError):
                found += self._outside_module(name, importlib.util.find_spec(name))
        self._read([*found, *self._newly_importable()])

    def declare(self, patterns: Iterable[str]) -> None:
        found = []
        for path in find_declared(patterns):
            for folder, files in (
                walk(path, ignoring=False) if os.path.isdir(path) else [("", [path])]
            ):
                self._folders.add(folder or self._cwd)
                found += files
            self._packed = None
        self._read(found)

    def snapshot(self) -> Descriptor:
        with self._lock:
            self._read(self._newly_importable())
            if self._packed is None:
                encode = os.fsencode
                self._packed = snapshot.pack(
                    snapshot.Snapshot(
                        encode(self._cwd),
                        [encode(entry) for entry in self._import_path],
                        {name: encode(path) for name, path in sorted(self._modules.items())},
                        sorted(map(encode, self._folders)),
                        [(encode(path), *self._files[path]) for path in sorted(self._files)],
                    )
                )
            return self._packed

    def _newly_importable(self) -> list[str]:
        """A program may extend its import path, and import from anywhere, after it connects."""
        found: list[str] = []
        entries = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)
        # An entry stays once it has been read, even if it leaves the import path or the disk.
        entries.update(dict.fromkeys(self._import_path))
        import_path = [
            entry
            for entry in entries
            if entry in self._import_path or (os.path.exists(entry) and not _is_installed(entry))
        ]
        if import_path != self._import_path:
            self._import_path, self._packed = import_path, None
            for entry in import_path:
                found += self._python_files(entry)
        for name in sys.modules.copy().keys() - self._seen_modules:
            self._seen_modules.add(name)
            # Read statically, because touching a lazy module would load it.
            spec = inspect.getattr_static(sys.modules.get(name), "__spec__", None)
            origin = getattr(spec, "origin", None) or ""
            if not origin.endswith(".py") or name in _ENTRY_SCRIPT or _is_installed(origin):
                continue
            origin = os.path.abspath(origin)  # an import path entry may hold ".."
            stem = origin.removesuffix(".py").removesuffix("/__init__")
            if name.isidentifier() and not any(stem == os.path.join(e, name) for e in import_path):
                found += self._outside_module(name, spec)
            roots = (*import_path, *self._modules.values())
            if origin.startswith(tuple(root + os.sep for root in roots)):
                # In use, so it goes even if it is ignored.
                found += [] if self._is_compiled(origin) else [origin]
        return found

    def _outside_module(self, name: str, spec: object) -> list[str]:
        places = list(getattr(spec, "submodule_search_locations", None) or ())
        place = places[0] if places else getattr(spec, "origin", None)
        if (
            not name.isidentifier()
            or not place
            or not os.path.exists(place)
            or _is_installed(place)
        ):
            return []
        place = os.path.abspath(place)
        files = [path for path in self._python_files(place) if path.endswith(".py")]
        if files:
            self._modules[name], self._packed = place, None
        return files

    def _is_compiled(self, path: str) -> bool:
        return any(path.startswith(package + os.sep) for package in self._compiled)

    def _python_files(self, root: str) -> list[str]:
        if root not in self._walked:
            self._walked[root] = list(self._search(root))
        return list(self._walked[root])

    def _search(self, root: str) -> Iterator[str]:
        if os.path.isfile(root):
            yield root
            return
        files = [path for _, paths in walk(root, ignoring=True) for path in paths]
        if root != self._home:
            # Half of a library with compiled parts would only hide the worker's whole copy.
            for path in files:
                if is_extension(path):
                    top = os.path.join(root, os.path.relpath(path, root).split(os.sep)[0])
                    self._compiled.add(root if f"{root}/__init__.py" in files else top)
        for path in files:
            if path.endswith(".py") and not self._is_compiled(path) and not _is_installed(path):
                yield path

    def _read(self, paths: Iterable[str]) -> None:
        new = {p: os.stat(p) for p in paths if p not in self._files and os.path.isfile(p)}
        if not new:
            return
        sizes = {path: len(data) for path, (_, data) in self._files.items()}
        sizes.update((path, status.st_size) for path, status in new.items())
        if sum(sizes.values()) > SIZE_LIMIT:
            largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:5]
            raise ResourceError(
                f"The files to ship come to {format_size(sum(sizes.values()))}, and the limit is "
                f"{format_size(SIZE_LIMIT)}. The largest are "
                + ", ".join(f"{os.path.relpath(p)} ({format_size(sizes[p])})" for p in largest)
                + ". Take them out of distributed_files or list them in .xrlignore, and send "
                "large data with xrl.put."
            )
        for path, status in new.items():
            with open(path, "rb") as file:
                self._files[path] = bool(status.st_mode & 0o100), file.read()
        self._packed = None
