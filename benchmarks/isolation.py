"""Runs a command with loopback as its only network, and ends whatever the command leaves behind.

Ray contacts outside addresses unless it is stopped from doing so. xrl runs under the same wrapper,
so that both are measured alike.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
_MARK = "SAMPLES "


def _wrapper() -> list[str]:
    missing = [tool for tool in ("setpriv", "unshare", "ip") if not shutil.which(tool)]
    if missing:
        raise SystemExit(f"The benchmarks need {', '.join(missing)} (util-linux and iproute2).")
    namespaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        namespaces += ["--user", "--map-root-user"]
    # The shell stays as the namespace's first process, which must reap orphans.
    shell = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]
    return ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces, *shell]


def keep_ray_local(home: Path) -> dict[str, str]:
    """Prepare a home folder, and return the variables that stop Ray from contacting anyone."""
    # With this file present, Ray does not ask cloud metadata services where it is.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }


@contextmanager
def launch(
    module: str, *args: object, env: dict[str, str] | None = None
) -> "Iterator[subprocess.Popen[str]]":
    """Start `python -m module` in isolation. Its errors come with its output."""
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as home:
        variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith("XRL_")},
            **dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), home),
            **keep_ray_local(Path(home)),
            **(env or {}),
        }
        command = [*_wrapper(), sys.executable, "-m", module, *map(str, args)]
        pipes: Any = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT, "text": True}
        with subprocess.Popen(command, cwd=ROOT, env=variables, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


def measure(module: str, *args: object, env: dict[str, str] | None = None) -> Any:
    """Run `python -m module` in isolation. Returns what it gave to `deliver`."""
    with launch(module, *args, env=env) as process:
        return answer(process)


def answer(process: "subprocess.Popen[str]") -> Any:
    """What a launched module next gives to `deliver`. If it ends first, so does this program."""
    lines, copy = itertools.tee(process.stdout or ())
    if (samples := receive(lines)) is None:
        raise SystemExit(f"{process.args!r} failed:\n{''.join(copy)}")
    return samples


def receive(lines: Iterable[str]) -> Any:
    """What was next given to `deliver`, or None if the output ends first."""
    marked = (line.removeprefix(_MARK) for line in lines if line.startswith(_MARK))
    return json.loads(next(marked, "null"))


def deliver(samples: Any) -> None:
    """How a measured module hands its samples to `measure`."""
    print(f"\n{_MARK}{json.dumps(samples)}", flush=True)
