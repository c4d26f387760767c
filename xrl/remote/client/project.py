"""Decides which of the user's files a job on another host gets."""

import glob
import importlib.util
import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec

from xrl.remote.client.ignore_rules import compiled_part, is_extension, walk
from xrl.remote.exceptions import ResourceError
from xrl.remote.program.modules import is_installed, location_of, own_modules
from xrl.remote.program.state import ProgramState
from xrl.remote.protocol import snapshot
from xrl.remote.settings import format_size
from xrl.remote.system.memory import Descriptor

SIZE_LIMIT = 100 << 20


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


def find_package(name: str) -> str:
    """The folder or file of an installed package that `modules=` names, if it can be shipped."""
    path = ""
    with suppress(ValueError):  # it is loaded, and has no spec
        path = location_of(importlib.util.find_spec(name))
    if not path:
        raise ValueError(f"modules: {name!r} is not a package that is installed here as files.")
    if compiled := compiled_part(path):
        raise ValueError(
            f"modules: {name!r} has compiled parts, such as {compiled}, so it cannot be shipped. "
            "Install it on every host."
        )
    return path


def _metadata_files(package: str) -> Iterator[str]:
    """A package's `.dist-info` files, from which many read their own version."""
    from importlib import metadata

    for distribution in metadata.packages_distributions().get(package, ()):
        for file in metadata.files(distribution) or ():
            if file.parts[0].endswith(".dist-info"):
                yield os.path.abspath(file.locate())


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def _was_edited_after_import(spec: ModuleSpec) -> bool:
    """An import leaves bytecode that is newer than the source, where it can leave any."""
    bytecode, source = _modified(spec.cached or ""), _modified(spec.origin or "")
    return not sys.dont_write_bytecode and 0 < bytecode < source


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
    """Owns a copy of the files to ship. `Client` calls `ship` each time that it creates actors.

    A file is read again only when the program imports it, so an edit cannot mix two versions.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._files: dict[str, tuple[bool, bytes]] = {}
        self._folders: set[str] = set()
        self._modules: dict[str, str] = {}
        self._import_path: list[str] = []
        self._walked: dict[str, list[str]] = {}
        #: For each root, the times of its folders that hold code, and its folders with none below.
        self._folder_times: dict[str, tuple[dict[str, int], set[str]]] = {}
        self._compiled: set[str] = set()
        self._seen_modules: dict[str, ModuleSpec] = {}
        self._packed: Descriptor | None = None
        script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
        folder = os.path.dirname(os.path.abspath(script))
        self._root = folder if os.path.isfile(script) and not is_installed(folder) else os.getcwd()
        found = self._python_files(self._root)
        for name in set(_editable_names()):
            with suppress(ImportError, ValueError):
                found += self._outside_module(name, importlib.util.find_spec(name))
        self._read([*found, *self._newly_importable()])

    def declare(self, patterns: Iterable[str]) -> None:
        found = []
        for path in find_declared(patterns):
            is_folder = os.path.isdir(path)
            listed = walk(path, ignoring=False) if is_folder else [(os.path.dirname(path), [path])]
            for folder, files in listed:
                self._folders.add(folder)
                found += files
            self._packed = None
        self._read(found)

    def add_packages(self, names: Iterable[str]) -> None:
        for name in names:
            location = find_package(name)
            self.declare([location, *_metadata_files(name)])
            self._modules[name] = location
            if (parent := os.path.dirname(location)) not in self._import_path:
                self._import_path.append(parent)  # for its metadata

    def ship(self, state: ProgramState) -> tuple[ProgramState, Descriptor]:
        """The files as the program sees them now, and `state` with its paths limited to those."""
        with self._lock:
            self._read([*self._new_files(), *self._newly_importable()])
            if self._packed is None:
                files = [(os.fsencode(path), *self._files[path]) for path in sorted(self._files)]
                folders = sorted(map(os.fsencode, self._folders))
                self._packed = snapshot.pack(snapshot.Snapshot(folders, files))
            modules = {**self._modules, **state.modules}
            shipped = state._replace(shipped=True, import_path=self._import_path, modules=modules)
            return shipped, self._packed

    def _new_files(self) -> list[str]:
        """The files that have appeared beside known code, as they do while a notebook runs."""
        found: list[str] = []
        for root, (times, without_code) in list(self._folder_times.items()):
            if any(_modified(folder) != time for folder, time in times.items()):
                found += self._search(root, without_code)
        return found

    def _newly_importable(self) -> list[str]:
        """The files of import path entries and modules that the program has added meanwhile."""
        found: list[str] = []
        entries = dict.fromkeys([*map(os.path.abspath, sys.path), *self._import_path])
        # An entry stays once it has been read, even if it leaves the import path or the disk.
        import_path = [
            entry
            for entry in entries
            if entry in self._import_path or (os.path.exists(entry) and not is_installed(entry))
        ]
        if import_path != self._import_path:
            self._import_path = import_path
            for entry in import_path:
                found += self._python_files(entry)
        autoreloads = "IPython.extensions.autoreload" in sys.modules  # it can patch code in place
        for name, spec in own_modules().items():
            origin = os.path.abspath(spec.origin or "")  # an import path entry may hold ".."
            before, self._seen_modules[name] = self._seen_modules.get(name), spec
            if not origin.endswith(".py") or (before is spec and not autoreloads):
                continue
            stem = origin.removesuffix(".py").removesuffix("/__init__")
            if name.isidentifier() and not any(stem == os.path.join(e, name) for e in import_path):
                found += self._outside_module(name, spec)
            if not self._is_compiled(origin):
                found.append(origin)  # in use, so it goes even if it is ignored
                if before is not None or not _was_edited_after_import(spec):
                    self._read_again(origin)  # a reload gives a module a new spec
        return found

    def _read_again(self, path: str) -> None:
        with suppress(KeyError, OSError), open(path, "rb") as file:
            executable, known = self._files[path]
            if (data := file.read()) != known:
                self._files[path], self._packed = (executable, data), None

    def _outside_module(self, name: str, spec: ModuleSpec | None) -> list[str]:
        location = location_of(spec)
        if not name.isidentifier() or not os.path.exists(location) or is_installed(location):
            return []
        files = [path for path in self._python_files(location) if path.endswith(".py")]
        if files:
            self._modules[name] = location
        return files

    def _is_compiled(self, path: str) -> bool:
        return any(path.startswith(package + os.sep) for package in self._compiled)

    def _python_files(self, root: str) -> list[str]:
        if root not in self._walked:
            self._walked[root] = self._search(root, set())
        return list(self._walked[root])

    def _search(self, root: str, skipped: set[str]) -> list[str]:
        if os.path.isfile(root):
            return [root]
        listed = dict(walk(root, ignoring=True, skipped=skipped))
        files = [path for paths in listed.values() for path in paths]
        leads_to_code = {root}
        for folder in filter(listed.get, listed):
            while folder not in leads_to_code:
                leads_to_code.add(folder)
                folder = os.path.dirname(folder)
        times = {folder: _modified(folder) for folder in leads_to_code}
        self._folder_times[root] = times, skipped | listed.keys() - leads_to_code
        if root != self._root:
            # Half of a library with compiled parts would only hide the worker's whole copy.
            for path in files:
                if is_extension(path):
                    top = os.path.join(root, os.path.relpath(path, root).split(os.sep)[0])
                    self._compiled.add(root if f"{root}/__init__.py" in files else top)
        code = (path for path in files if path.endswith(".py"))
        return [path for path in code if not self._is_compiled(path) and not is_installed(path)]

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
