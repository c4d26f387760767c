"""What the reader of each format gives."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from xrl.train.nets.spaces import Space
from xrl.utils._arrays import Array


class Steps(NamedTuple):
    """One or more whole episodes, with a row for each step, as a vector env would batch them."""

    obs: Any
    action: Any
    reward: Array
    next_obs: Any
    terminal: Array
    last: Array  # of its episode


class Source(NamedTuple):
    observation_space: Space
    action_space: Space
    #: False where the format stores no spaces, and they were made to fit the values.
    has_spaces: bool
    size: int  # in steps
    steps: Iterable[Steps]  # read from disk only as they are asked for
