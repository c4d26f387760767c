"""Reads a list of SSH hosts."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from xrl._text import decode_text

# No shell character passes, because ssh puts the name into a ProxyCommand as it is.
_HOST = re.compile(r"(ssh://)?\w[\w.@:%+-]*", re.ASCII)
_ADVICE = "Write one name or user@name, as you would for ssh; other settings go in its config."


def read_hosts(hosts: str | os.PathLike[str] | Iterable[str]) -> list[str]:
    """The different hosts in a list, or in the file at a path."""
    if isinstance(hosts, (str, os.PathLike)):
        source, entries = os.fspath(hosts), _read_file(Path(hosts).expanduser())
    elif isinstance(hosts, Iterable):
        source, entries = "The list", [("", host) for host in hosts]
    else:
        raise TypeError(f"hosts must be a list of names or the path of a file, not {hosts!r}.")
    for place, host in entries:
        if not isinstance(host, str) or not _HOST.fullmatch(host):
            raise ValueError(f"{place}{host!r} is not a host. {_ADVICE}")
    if not entries:
        raise ValueError(f"{source} names no host.")
    return list(dict.fromkeys(host for _, host in entries))


def _read_file(path: Path) -> list[tuple[str, str]]:
    try:
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise ValueError(
            f"The host file {str(path)!r} cannot be read ({error.strerror}). "
            "A string is a file's path: give hosts' names in a list."
        ) from None
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return [(f"{path}, line {number}: ", line) for number, line in enumerate(lines, 1) if line]
