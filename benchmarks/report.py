"""Results as rows of a Markdown table, which also serve as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_UNITS = {"µs": 1e6, "ms": 1e3, "s": 1, "MB": 2**-20, "%": 100, "k": 1e-3, "": 1}


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(samples: list[float], unit: str) -> str:
    """The median, then the least and the greatest."""
    low, middle, high = (digits(f(samples) * _UNITS[unit]) for f in (min, statistics.median, max))
    return f"{middle} {unit}".strip() + (f" ({low} to {high})" if len(samples) > 1 else "")


class Ratio:
    """One contender's times over another's, round by round."""

    def __init__(self, above: Sequence[float], below: Sequence[float]) -> None:
        self._each = [a / b for a, b in zip(above, below, strict=True)]
        self.median = statistics.median(self._each)

    def __str__(self) -> str:
        return f"{digits(self.median)}x ({digits(min(self._each))} to {digits(max(self._each))})"


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    samples: dict[str, Any] = field(default_factory=dict)
    misses: list[str] = field(default_factory=list)

    def verdict(self, what: str, must: str, holds: bool) -> str:
        if not holds:
            self.misses.append(what)
        return f"{must}: {'met' if holds else 'MISSED'}"

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
