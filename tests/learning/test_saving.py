import errno
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.torch_version import TorchVersion

import xrl
from tests.learning.models import BUILDERS, build, learn_from_noise

SAVED = Path(__file__).parent / "saved"


def trained(name="dqn", width=2):
    agent = xrl.Agent(build(name, width))
    for seed in range(3):  # an odd number, which leaves TD3 between its actor's steps
        learn_from_noise(name, agent.alg, seed)
    return agent


def plain(state):
    if isinstance(state, dict):
        return {key: plain(value) for key, value in state.items()}
    return state.tolist() if torch.is_tensor(state) else state


def holds(loaded, stored):
    """Equal, but for keys that a later torch has added."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.pt"


@pytest.mark.parametrize("name", BUILDERS)
def test_training_resumes_exactly(name, path):
    first, second = trained(name), xrl.Agent(build(name, 2))
    first.save(path, first.alg)
    second.restore(path, second.alg)
    for seed in range(3, 6):
        assert learn_from_noise(name, first.alg, seed) == learn_from_noise(name, second.alg, seed)
    assert plain(first.alg.state_dict()) == plain(second.alg.state_dict())


@pytest.mark.parametrize("name", BUILDERS)
def test_version_1_files_open(name):
    """Never regenerate these files: users have ones like them."""
    agent, path = xrl.Agent(build(name, 2)), SAVED / f"v1-{name}.pt"
    agent.restore(path, agent.alg)
    stored, loaded = torch.load(path, weights_only=True), agent.alg.state_dict()
    assert (stored["version"], loaded["updates"]) == (1, 3)
    assert plain(dict(agent.alg.model.state_dict())) == plain(stored["parts"]["model"])
    assert holds(plain(loaded["parts"]), plain(stored["parts"]))
    assert loaded["seed"] == stored["seed"]
    assert np.isfinite(learn_from_noise(name, agent.alg, 3)).all()


def test_weights_saved_by_the_first_release_open():
    agent = xrl.Agent(build("dqn", 2))
    agent.restore(SAVED / "weights-dqn.pt")
    stored = torch.load(SAVED / "v1-dqn.pt", weights_only=True)["parts"]["model"]
    assert plain(dict(agent.alg.model.state_dict())) == plain(stored)


def test_a_state_dict_shares_nothing_with_either_algorithm():
    source, copy = trained().alg, build("dqn", 2)
    state = source.state_dict()
    before = plain(state)
    copy.load_state_dict(state)
    learn_from_noise("dqn", source, 0), learn_from_noise("dqn", copy, 0)
    assert plain(state) == before


def test_save_writes_a_plain_state_dict_and_makes_folders(tmp_path):
    agent, other, path = trained(), xrl.Agent(build("dqn", 2)), tmp_path / "a" / "b" / "model"
    agent.save(str(path))
    other.restore(path, map_location="cpu")
    expected = plain(agent.alg.model.state_dict())
    assert plain(torch.load(path, weights_only=True)) == expected
    assert plain(other.alg.model.state_dict()) == expected


def assert_refused(path, words, whole=False):
    agent = xrl.Agent(build("dqn", 2))
    before = plain(agent.alg.state_dict())
    with pytest.raises(ValueError, match=words) as caught:
        agent.restore(path, agent.alg if whole else None)
    assert str(path) in str(caught.value)
    assert plain(agent.alg.state_dict()) == before


@pytest.mark.parametrize("damage", ["empty", "cut", "text", "one bit"])
def test_a_damaged_file_is_refused(path, damage):
    agent = trained()
    agent.save(path)
    data = bytearray(path.read_bytes())
    data[data.index(agent.get_weights()["net.0.0.weight"].tobytes())] ^= 1
    path.write_bytes({"empty": b"", "cut": data[:-40], "text": b"hello", "one bit": data}[damage])
    assert_refused(path, "damaged")


@pytest.mark.parametrize("whole", [False, True])
def test_a_file_for_another_model_is_refused(path, whole):
    for other, words in [
        (trained(width=3), r"\[3, 2\] in place of \[2, 2\]"),
        (trained("td3"), "lacks"),
    ]:
        other.save(path, other.alg if whole else None)
        assert_refused(path, words, whole)


def test_weights_and_training_state_are_told_apart(path):
    agent = trained()
    agent.save(path)
    assert_refused(path, "model's weights", whole=True)
    agent.save(path, agent.alg)
    assert_refused(path, r"restore\(path, agent.alg\)")


def test_a_newer_version_is_refused(path):
    torch.save({**trained().alg.state_dict(), "version": 99}, path)
    assert_refused(path, "version 99", whole=True)


def test_an_optimizer_for_other_parameters_is_refused(path):
    state = trained().alg.state_dict()
    state["parts"]["optimizer"] = trained(width=3).alg.optimizer.state_dict()
    torch.save(state, path)
    assert_refused(path, "in optimizer, 'exp_avg'", whole=True)


def test_a_failure_halfway_through_loading_is_undone(path):
    state = trained().alg.state_dict()
    del state["parts"]["optimizer"]["state"][0]["step"]
    torch.save(state, path)
    assert_refused(path, "step", whole=True)


def test_loading_runs_no_code(path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesFolder()}, path)
    assert_refused(path, "could run code")
    assert not (tmp_path / "ran").exists()


def test_a_torch_whose_loader_can_run_code_loads_nothing(path, monkeypatch):
    agent = trained()
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.9.1+cpu"))
    agent.save(path)
    with monkeypatch.context() as patch:
        patch.delattr(torch, "load")
        with pytest.raises(ImportError, match=r"torch 2\.9\.1.*pip install 'torch>=2\.10'"):
            agent.restore(path)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.10.0+cpu"))
    agent.restore(path)


def test_a_full_disk_keeps_the_earlier_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trained().save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        trained().save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_state_that_could_not_be_restored_is_not_saved(path):
    agent = trained()
    agent.alg.optimizer.param_groups[0]["note"] = np.zeros(2)
    with pytest.raises(TypeError, match="not saved"):
        agent.save(path, agent.alg)
    assert not path.exists()
