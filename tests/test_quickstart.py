import re

from tests.support import ROOT


def final_return(result):
    return int(re.search(r"Mean return over 100 episodes: (\d+)", result.stdout)[1])


def test_quickstart_solves_cartpole_on_the_private_cluster(box):
    assert final_return(box.python(ROOT / "examples/quickstart.py")) >= 475


def test_quickstart_runs_unchanged_on_a_started_cluster(each_box):
    address = each_box.start("--cpu_num", 2)
    result = each_box.python(ROOT / "examples/quickstart.py", env={"XRL_ADDRESS": address})
    assert final_return(result) >= 475
    assert address.split(":")[1] in result.stderr
