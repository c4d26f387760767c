"""Walks a project's folders, leaving out environments, version control and ignored files."""

import os
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from xrl._text import decode_text
from xrl.remote.exceptions import ResourceError

ENTRY_LIMIT = 500_000
_ALWAYS_SKIPPED = {".git", "__pycache__"}
_NOT_CODE = {"node_modules", "site-packages"}
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}

#: A folder, and the patterns of its ignore files.
Rules = list[tuple[str, Any]]


def is_extension(path: str) -> bool:
    return path.endswith(".abi3.so") or (path.endswith(".so") and ".cpython-" in path)


def compiled_part(location: str) -> str | None:
    """An extension module in a package's folder, or the file itself if it is one."""
    files = (os.path.join(folder, name) for folder, _, names in os.walk(location) for name in names)
    return next((path for path in chain([location], files) if path.endswith(".so")), None)


def walk(
    root: str, ignoring: bool, skipped: Container[str] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files. When `ignoring`, only code that no ignore file names."""
    entries_in: Counter[str] = Counter()
    stack = [(root, _rules_above(root) if ignoring else [], frozenset[str]())]
    while stack:
        folder, rules, parents = stack.pop()
        real, entries = os.path.realpath(folder), []
        with suppress(OSError):
            entries = list(os.scandir(folder))
        is_environment = folder != root and any(e.name in _ENVIRONMENT_MARKERS for e in entries)
        if real in parents or is_environment:
            continue
        entries_in[os.path.relpath(folder, root).split(os.sep)[0]] += len(entries)
        if entries_in.total() > ENTRY_LIMIT:
            raise ResourceError(
                f"{root} holds more than {ENTRY_LIMIT:,} files, too many to search for code. "
                f"Most are in {entries_in.most_common(1)[0][0]}: list it in .xrlignore."
            )
        rules = rules + _rules_of(folder) if ignoring else rules
        files = []
        for entry in entries:
            if entry.name in _ALWAYS_SKIPPED or entry.path in skipped:
                continue
            # `is_dir` raises for a link that loops, or that leads somewhere forbidden.
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                hidden = entry.name.startswith(".") or entry.name in _NOT_CODE
                if not ignoring or not (hidden or _is_ignored(entry.path + os.sep, rules)):
                    stack.append((entry.path, rules, parents | {real}))
            elif (
                not ignoring
                or is_extension(entry.name)
                or (entry.name.endswith(".py") and not _is_ignored(entry.path, rules))
            ):
                files.append(entry.path)
        yield folder, files


def _rules_of(folder: str) -> Rules:
    lines: list[str] = []
    for name in (".gitignore", ".xrlignore"):
        with suppress(OSError):
            text = decode_text(Path(folder, name).read_bytes())
            lines += os.fsdecode(text.encode()).splitlines()  # as file names are, in any locale
    if not lines:
        return []
    from pathspec import GitIgnoreSpec

    valid: list[Any] = []
    for line in lines:
        with suppress(ValueError):  # git, too, passes over a malformed pattern
            valid += GitIgnoreSpec.from_lines([line]).patterns
    return [(folder, GitIgnoreSpec(valid))]


def _rules_above(root: str) -> Rules:
    """The rules of the repository around `root`, unless they ignore `root` itself."""
    parents = [Path(root), *Path(root).parents]
    top = next((i for i, parent in enumerate(parents) if (parent / ".git").exists()), 0)
    rules = [rule for parent in parents[top:0:-1] for rule in _rules_of(str(parent))]
    return [] if _is_ignored(root + os.sep, rules) else rules


def _is_ignored(path: str, rules: Rules) -> bool:
    for folder, patterns in reversed(rules):
        verdict = patterns.check_file(path[len(folder) :].lstrip(os.sep)).include
        if verdict is not None:
            return bool(verdict)
    return False
