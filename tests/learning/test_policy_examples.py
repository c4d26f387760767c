import pytest

from tests.support import ROOT
from tests.test_quickstart import final_return

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["policy_gradient", "a2c"])
def test_example_solves_cartpole(box, name):
    assert final_return(box.python(ROOT / f"examples/{name}.py")) >= 475
