"""Reads YAML and JSON as people write them."""

import json
import os
import re
from contextlib import suppress
from typing import Any

from xrl._text import decode_text
from xrl.train.extras import need

_MOST_BYTES, _MOST_EXPANDED = 100_000, 500_000
#: Mistakes that the parser notices only on a later line, and blames on that one.
_HINTS = {
    ":\xa0": "A colon is followed by a no-break space. Type a plain one.",
    r"(?m)^\s*//": "A comment starts with #, not //.",
}


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    name = os.fspath(path)
    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ValueError(f"{name} is over {_MOST_BYTES // 1000} KB, the limit for a config file.")
    try:
        text = decode_text(data, strict=True)
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    values = parse(text, name)
    if not isinstance(values, dict | None):
        raise ValueError(f"{name} must hold settings such as 'lr: 3e-4', not {values!r:.60}.")
    return values or {}


def parse(text: str, source: str) -> Any:
    """JSON, or else YAML 1.2, in which `3e-4` is a number and `no` is a word."""
    yaml = need("ruamel.yaml")
    try:
        with suppress(json.JSONDecodeError):
            return json.loads(text, object_pairs_hook=_without_duplicates)
        _check_expansion(yaml.YAML(typ="safe", pure=True).compose(text))
        return yaml.YAML(typ="safe", pure=True).load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        advice = "".join(f" {hint}" for sign, hint in _HINTS.items() if re.search(sign, text))
        raise ValueError(f"{where}: {getattr(error, 'problem', None) or error}.{advice}") from None
    except RecursionError:
        raise ValueError(f"{source} is nested too deeply.") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{source}: {error}.") from None


def _check_expansion(root: Any) -> None:
    """Aliases and merge keys let a few lines stand for a huge or endless value."""
    pending, size = [root] if root else [], 0
    while pending:
        content = pending.pop().value
        if isinstance(content, str):
            size += len(content)
        else:  # a list of nodes, or of pairs of them
            size += 5 * len(content)
            pending += [n for item in content for n in (item if type(item) is tuple else [item])]
        if size > _MOST_EXPANDED:
            raise ValueError(f"its aliases expand to over {_MOST_EXPANDED // 1000} KB, the limit")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f'found duplicate key "{key}"')
        values[key] = value
    return values
