"""These tests import torch, so they share the learning tests' process: see the Makefile."""

import os
import sys

import pytest

from tests.conftest import sandboxed
from tests.support import DEVICE
from xrl.train import Trainer
from xrl.train.run.checkpoints import Checkpoint

# These import the extra `minari`, which cannot be installed under Python 3.10.
collect_ignore = ["test_datasets.py", "test_record.py"] if sys.version_info < (3, 11) else []


@pytest.fixture(scope="module")
def shared_box():
    """One private cluster for a file, started only if a test needs an actor."""
    with sandboxed() as box:
        yield box


@pytest.fixture
def make(shared_box):
    """`Trainer`, closed after the test. The tests should pass with any TEST_SEED."""
    trainers = []

    def make(algo, env, config=(), **parts):
        quiet = {"seed": int(os.environ.get("TEST_SEED", 0)), "eval_every": None, "threads": 1}
        quiet |= {"preset": "plain", "compile": False}  # a compiler would only slow short runs
        trainers.append(Trainer(algo, env, {**quiet, "device": DEVICE, **dict(config)}, **parts))
        return trainers[-1]

    yield make
    for trainer in trainers:
        trainer.close()


@pytest.fixture
def files_read(monkeypatch):
    """The name of each file that this process reads from a checkpoint."""
    names, read = [], Checkpoint.read
    monkeypatch.setattr(Checkpoint, "read", lambda self, x: names.append(x) or read(self, x))
    return names


@pytest.fixture(autouse=True)
def _no_curve(request, monkeypatch):
    """A picture takes longer than most of these runs do."""
    if "draws" not in request.fixturenames:
        monkeypatch.setattr("xrl.train.run.folder.RunFolder.draw", lambda *_: None)


@pytest.fixture
def draws():
    """For the tests that look at curve.png."""
