import pytest

from tests.serving import examples
from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("example", examples.EXAMPLES)
def test_serving_example_runs_on_the_private_cluster(box, example):
    examples.check(example, box.python(ROOT / f"examples/{example}.py"))
