"""What a run records of the program and the software that started it."""

import platform
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from typing import Any


def provenance(packages: Iterable[str]) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("xrl", "torch", "numpy", "gymnasium", *packages):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "command": sys.orig_argv,
        "git_commit": _git_commit(),
        "versions": versions,
    }


def _git_commit() -> str | None:
    """That of the working directory, with "-dirty" after it if tracked files have changed."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None
