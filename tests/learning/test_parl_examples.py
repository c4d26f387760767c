"""Each program of PARL's form makes a few updates. A2C has no score until a game ends."""

import importlib.util
import re
import runpy
import sys

import pytest

from tests.support import ROOT, need
from xrl.utils import logger

pytestmark = pytest.mark.slow

BREAKOUT = "--env BreakoutNoFrameskip-v4"  # a poor player's games are short
PROGRAMS = {
    "atari_a2c": ("ale_py", 60, f"{BREAKOUT} --actors 1 --envs 1"),
    "atari_dqn": ("ale_py", 48, f"{BREAKOUT} --warm-up 32 --games 1"),
    "mujoco_ppo": ("mujoco", 256, "--rollout 128"),
    "mujoco_oac": ("mujoco", 120, "--warm-up 100"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_runs(box, monkeypatch, name):
    """In this process, which has already paid for importing torch."""
    simulator, steps, flags = PROGRAMS[name]
    need(importlib.util.find_spec(simulator), simulator)
    lines = []
    monkeypatch.setattr(logger, "info", lines.append)
    monkeypatch.setattr(sys, "argv", [name, "--steps", str(steps), *flags.split()])
    monkeypatch.syspath_prepend(ROOT / "examples/parl")
    runpy.run_path(f"{ROOT}/examples/parl/{name}.py", run_name="__main__")
    assert re.fullmatch(rf"step {steps}: loss -?\d+\.\d+, score (\d+\.\d+|None)", lines[-1])
