"""Exported policies give `act`'s actions in a process without xrl."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space, iterate

from tests.training import envs
from tests.training.helpers import SMALL
from xrl.env.spaces import get_at, leaves

CASES = {
    "box": ("sac", envs.Aim, {"normalize_obs": True}),
    "picture": ("dqn", envs.Picture, {}),
    "masked": ("rainbow", envs.Masked, {}),
    "recurrent": ("ppo", envs.TwoCues, {"model_config.lstm": 4, "normalize_obs": True}),
}
WITHOUT_XRL = """
import sys
sys.modules["xrl"] = sys.modules["gymnasium"] = None
import numpy as np

for path in sys.argv[1:]:
    inputs = dict(np.load(f"{path}.npz"))
    if path.endswith(".onnx"):
        import onnxruntime
        outputs = onnxruntime.InferenceSession(path).run(None, inputs)
    else:
        import torch
        outputs = torch.export.load(path).module()(*map(torch.from_numpy, inputs.values()))
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
    np.savez(f"{path}.npz", *outputs)
"""


def observations(env, count):
    space = batch_space(env.observation_space, count)
    space.seed(0)
    batch = space.sample()
    if "action_mask" in getattr(space, "spaces", ()):
        batch["action_mask"][:, 1] = 1
    return batch, [*iterate(space, batch)]


@pytest.mark.slow
def test_exported_files_give_acts_actions_without_xrl(make, tmp_path):
    expected = {}
    for name, (algo, env, config) in CASES.items():
        trainer = make(algo, env, {**SMALL, "model_config.hidden": [8], **config})
        trainer.train()
        policy, (batch, each) = trainer.get_policy(), observations(env, 7)
        for weight in policy.model.parameters():  # so that the actions differ
            torch.nn.init.normal_(weight)
        inputs = {
            ".".join(map(str, ("obs", *at))): get_at(batch, at)
            for at, _ in leaves(env.observation_space)
        }
        states = [None] * 7
        if name == "recurrent":
            states = inputs["state"] = policy.act_batch(batch)[1]
        results = [policy.act(obs, state) for obs, state in zip(each, states, strict=True)]
        for path in (tmp_path / f"{name} é.onnx", tmp_path / f"{name} é.pt2"):
            policy.export(path)
            np.savez(f"{path}.npz", **inputs)
            expected[path] = [np.array(x) for x in zip(*results, strict=True) if x[0] is not None]
    subprocess.run([sys.executable, "-c", WITHOUT_XRL, *expected], check=True)
    for path, outputs in expected.items():
        for found, wanted in zip(np.load(f"{path}.npz").values(), outputs, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4, err_msg=path.name)


@pytest.mark.parametrize("name", CASES)
def test_act_batch_gives_acts_actions(make, name):
    policy, (batch, each) = make(*CASES[name]).get_policy(), observations(CASES[name][1], 5)
    expected = np.array([policy.act(obs)[0] for obs in each])
    np.testing.assert_allclose(policy.act_batch(batch)[0], expected, atol=1e-5)
    with pytest.raises(ValueError, match="For one, use act"):
        policy.act_batch(each[0])


def test_failed_export_names_the_cause_and_keeps_the_old_file(make, tmp_path):
    class Branching(torch.nn.Linear):
        def forward(self, obs):
            return super().forward(obs if obs.sum() > 0 else -obs)

    policy = make("dqn", envs.Cue, model=lambda *_: Branching(3, 3)).get_policy()
    (tmp_path / "old.pt2").write_text("old")
    for name, message in [("old.pt2", "cannot trace the model Branching"), ("a.pt", "is neither")]:
        with pytest.raises(ValueError, match=message):
            policy.export(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
