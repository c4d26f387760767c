"""The argument checks that every layer shares."""

import math
import numbers
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from xrl import _checks as checks


@pytest.mark.parametrize(
    ("call", "arguments", "result"),
    [
        (checks.integer, (np.int64(3), 1), 3),
        (checks.count, (1e6,), 1_000_000),
        (checks.number, (np.float32(0.5),), 0.5),
        (checks.number, (False,), 0.0),
        (checks.fraction, (np.array(0.25),), 0.25),
        (checks.seconds, (math.inf,), None),
        (checks.seconds, (2,), 2.0),
        (checks.strings, (("a", Path("b")),), ["a", "b"]),
        (checks.check, (None, (str, checks.NONE), bool, "text"), None),
    ],
)
def test_a_good_value_comes_back_as_a_plain_one(call, arguments, result):
    found = call("x", *arguments)
    assert found == result and type(found) is type(result)


@pytest.mark.parametrize(
    ("call", "arguments", "error", "message"),
    [
        (checks.flag, (1,), TypeError, "True or False, not 1"),
        (checks.integer, (2.0, 1), TypeError, "a whole number, 1 or more, not 2.0"),
        (checks.integer, (True, 0), TypeError, "a whole number, 0 or more, not True"),
        (checks.integer, (0, 1, 1000), ValueError, "a whole number from 1 to 1,000, not 0"),
        (checks.count, (1.5,), ValueError, "a whole number, 1 or more, not 1.5"),
        (checks.count, (math.inf,), ValueError, "a whole number, 1 or more, not inf"),
        (checks.count, (True,), TypeError, "a whole number, 1 or more, not True"),
        (checks.number, ("1",), TypeError, "a number, not '1'"),
        (checks.fraction, (math.nan,), ValueError, "between 0 and 1, not nan"),
        (checks.seconds, (0,), ValueError, "a positive number of seconds, not 0"),
        (checks.strings, ("ab",), TypeError, "a list of strings, not 'ab'"),
        (checks.check, (None, numbers.Real, None, "seconds"), TypeError, "seconds, not None"),
    ],
)
def test_a_bad_value_is_named_with_what_was_wanted(call, arguments, error, message):
    with pytest.raises(error) as caught:
        call("x", *arguments)
    assert str(caught.value) == f"x must be {message}."


def test_the_checks_load_no_library():
    code = "import sys, xrl._checks; assert not {'numpy', 'msgspec'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
