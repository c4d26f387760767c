"""The helpers that PARL's programs take from `xrl.utils`."""

import socket

import numpy as np
import psutil
import pytest

from xrl import utils
from xrl.utils import PrioritizedMemory, ReplayMemory, machine_info


def dataset(rows, **changes):
    ids = np.arange(rows, dtype=float)
    columns = {"observations": np.c_[ids, ids], "next_observations": np.c_[ids, ids] + 1}
    return columns | {"actions": -ids[:, None], "rewards": ids, "terminals": ids % 2} | changes


@pytest.mark.parametrize("kind", [ReplayMemory, PrioritizedMemory])
def test_a_dataset_replaces_what_a_memory_held(kind):
    memory = kind(10, obs_dim=2, act_dim=1, seed=0)
    memory.load_from_d4rl(dataset(10))
    memory.load_from_d4rl(dataset(3))
    obs, action, reward, next_obs, terminal = memory.sample_batch(50)
    assert len(memory) == 3 and set(reward) == {0, 1, 2}
    assert (reward == obs.T).all() and (next_obs == obs + 1).all() and (-reward == action.T).all()
    assert (terminal == (reward == 1)).all()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"observations": [[0, 0]]}, "lacks actions, rewards, next_observations, terminals"),
        (dataset(0), "has 0 transitions"),
        (dataset(11), "has 11 transitions.*max_size, 10"),
        (dataset(3, terminals=[0, 1]), "2 terminals for 3 observations"),
        (dataset(3, rewards=[0, 0, np.nan]), r"rewards\[2\] is NaN"),
        (dataset(3, actions=np.zeros((3, 2))), r"action has shape \(3, 2\)"),
    ],
)
def test_a_bad_dataset_is_refused_and_changes_nothing(bad, message):
    memory = PrioritizedMemory(10, 2, 1, seed=0)
    memory.append([7, 7], [7], 7, [7, 7], False)
    with pytest.raises(ValueError, match=message):
        memory.load_from_d4rl(bad)
    assert len(memory) == 1 and set(memory.sample(20).reward) == {7}


def test_the_address_is_an_interfaces_and_needs_no_socket(monkeypatch):
    own = [entry.address for entries in psutil.net_if_addrs().values() for entry in entries]
    for name in ("socket", "gethostbyname", "getaddrinfo"):
        monkeypatch.delattr(socket, name)
    assert utils.get_ip_address() in own


@pytest.mark.parametrize("visible", ["", "0"])
def test_a_gpu_is_available_if_it_is_visible(monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine_info.is_gpu_available() is utils.is_gpu_available() is bool(visible)
