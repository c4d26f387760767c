import pytest

import xrl
from tests.actors.remote_classes import Gate, Probe


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


@pytest.fixture
def probe(cluster):
    actor = Probe()
    yield actor
    xrl.kill(actor)
