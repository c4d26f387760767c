"""What each example of serving must print. The tests on one host and on two share this."""

import re

_EXPECTED = {
    "policy_server": r"Mean return: 500\. Mean batch: (?!1\.0)",
    "parameter_server": r"Mean error: 0\.03",
    "rollout_queue": r"From 200 episodes: an upright pole lasts [12]\d random",
    "map_configs": r"Best of 200 configs: 500",
    "data_parallel": r"Same weights: True\. \[1, 2, 3\]",
}
EXAMPLES = list(_EXPECTED)


def check(example, run):
    assert re.search(_EXPECTED[example], run.stdout), run.stdout
    assert "Traceback" not in run.stderr, run.stderr
