"""How the templates show numbers, times, curves and terminal output."""

import re
from collections.abc import Mapping
from itertools import pairwise

from xrl.remote.settings import format_size

#: A terminal's commands for colours and the cursor, and for titles and links.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
#: The size of a small curve's `viewBox`, and the room that it leaves for the line's width.
_WIDTH, _HEIGHT, _MARGIN = 160, 40, 2
_UNITS = ("d", 86400), ("h", 3600), ("min", 60), ("s", 1)


def amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{round(value, 2):g}"


def number(value: float | None) -> str:
    """A metric's value, of any size."""
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def duration(seconds: float) -> str:
    for (unit, size), (next_unit, next_size) in pairwise(_UNITS):
        if seconds >= size:
            whole, rest = divmod(int(seconds), size)
            return f"{whole} {unit}" + (f" {rest // next_size} {next_unit}" * (rest >= next_size))
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e6:.0f} µs"


def ago(seconds: float) -> str:
    step = 60 if seconds >= 60 else 1
    return "just now" if seconds < 5 else f"{duration(seconds // step * step)} ago"


def without_escapes(text: str) -> str:
    """What a terminal would be left showing, less its colours."""
    text = _ESCAPE.sub("", text)
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def polylines(curve: Mapping[str, list[float | None]]) -> list[str]:
    """The `points` of an SVG line for each stretch of finite values, with gaps between them.

    Where the steps went back, they show the later reports.
    """
    points: list[tuple[float, float | None]] = []
    for step, value in zip(curve["step"], curve["value"], strict=True):
        if step is not None:
            while points and points[-1][0] > step:
                points.pop()
            points.append((step, value))
    if not (values := [value for _, value in points if value is not None]):
        return []
    width, height = _WIDTH - 2 * _MARGIN, _HEIGHT - 2 * _MARGIN
    xs, ys = _shares([step for step, _ in points]), iter(_shares(values))
    lines: list[list[str]] = [[]]
    for x, (_, value) in zip(xs, points, strict=True):
        if value is None:
            lines.append([])
        else:
            lines[-1].append(f"{_MARGIN + x * width:.1f},{_MARGIN + (1 - next(ys)) * height:.1f}")
    # A line of no length is drawn as a dot.
    return [" ".join(line * 2 if len(line) == 1 else line) for line in lines if line]


def _shares(values: list[float]) -> list[float]:
    """Each one's place from the least to the greatest. Halved, or their distance could overflow."""
    low, high = min(values) / 2, max(values) / 2
    return [(value / 2 - low) / (high - low) if high > low else 0.5 for value in values]


FILTERS = {
    "size": format_size,
    **{f.__name__: f for f in (amount, number, duration, ago, without_escapes, polylines)},
}
