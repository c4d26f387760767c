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


def polyline(curve: Mapping[str, list[float | None]]) -> str:
    """The `points` of an SVG line. Where the steps went back, it shows the later reports."""
    points: list[tuple[float, float]] = []
    for step, value in zip(curve["step"], curve["value"], strict=True):
        if step is not None and value is not None:
            while points and points[-1][0] > step:
                points.pop()
            points.append((step, value))
    if not points:
        return ""
    points *= 1 + (len(points) == 1)  # a line of no length is drawn as a dot
    xs, ys = (_shares(column) for column in zip(*points, strict=True))
    width, height = _WIDTH - 2 * _MARGIN, _HEIGHT - 2 * _MARGIN
    pairs = zip(xs, ys, strict=True)
    return " ".join(f"{_MARGIN + x * width:.1f},{_MARGIN + (1 - y) * height:.1f}" for x, y in pairs)


def _shares(values: tuple[float, ...]) -> list[float]:
    """Each one's place from the least to the greatest. Halved, or their distance could overflow."""
    low, high = min(values) / 2, max(values) / 2
    return [(value / 2 - low) / (high - low) if high > low else 0.5 for value in values]


FILTERS = {
    "size": format_size,
    **{f.__name__: f for f in (amount, number, duration, ago, without_escapes, polyline)},
}
