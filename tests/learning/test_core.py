import copy

import numpy as np
import pytest
import torch
from torch import nn

import xrl
from tests.learning.models import BUILDERS, Net, build, learn_from_noise


def test_import_loads_no_torch_and_a_missing_one_says_what_to_install(box):
    source = """
        import sys
        import xrl
        from xrl import *
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        for name in "Model", "Algorithm", "Agent", "algorithms":
            try:
                getattr(xrl, name)
            except ImportError as error:
                print(error)
    """
    assert box.script(source).stdout.count("Run: pip install 'torch>=2.10'\n") == 4


def test_weights_are_copies_and_a_wrong_shape_changes_nothing():
    model = Net(nn.Linear(2, 2))
    weights = model.get_weights()
    assert list(weights) == ["net.0.weight", "net.0.bias"]
    weights["net.0.weight"][:] = 7
    with pytest.raises(RuntimeError, match=r"net\.0\.bias"):
        model.set_weights({**weights, "net.0.bias": np.zeros(3)})
    assert (model.net[0].weight != 7).all()
    model.set_weights(weights)
    assert (model.net[0].weight == 7).all()


def test_decay_weights_the_target_once_for_tied_layers_and_counters_are_copied():
    tied = nn.Linear(1, 1)
    model = Net(tied, tied, nn.BatchNorm1d(1))
    target = copy.deepcopy(model)
    for net, value in (model, 4), (target, 8):
        net.set_weights({k: np.full_like(v, value) for k, v in net.get_weights().items()})
    model.sync_weights_to(target, decay=0.75)
    weights = target.get_weights()
    assert weights.pop("net.2.num_batches_tracked") == 4
    assert {value.item() for value in weights.values()} == {7}


def test_a_model_is_not_synced_to_itself_or_to_another_shape():
    model = Net(nn.Linear(1, 1))
    with pytest.raises(ValueError, match="own target"):
        model.sync_weights_to(model)
    with pytest.raises(ValueError, match="shape"):
        model.sync_weights_to(Net(nn.Linear(2, 1)))


def test_a_subclass_that_skips_init_still_switches_modes_and_saves():
    class Mine(xrl.Algorithm):
        def __init__(self):
            self.model = Net(nn.Linear(1, 1))
            self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1)
            self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    agent, other = xrl.Agent(Mine()), Mine()
    agent.eval()
    assert not agent.training and not agent.alg.model.training
    agent.train()
    assert agent.training and agent.alg.model.training
    agent.alg.optimizer.step()
    agent.alg.scheduler.step()
    other.load_state_dict(agent.alg.state_dict())
    assert other.scheduler.last_epoch == 1 and other.optimizer.param_groups[0]["lr"] == 0.05
    assert other.get_weights()["net.0.bias"] == agent.get_weights()["net.0.bias"]


@pytest.mark.parametrize("name", BUILDERS)
def test_batches_take_the_models_dtype_and_learning_leaves_the_generator_alone(name):
    alg = build(name, 2)
    twin, before = copy.deepcopy(alg), torch.get_rng_state()
    assert learn_from_noise(name, alg, 0, torch.float64) == learn_from_noise(name, twin, 0)
    assert torch.equal(torch.get_rng_state(), before)


def test_misuse_names_the_argument():
    model = Net(nn.Linear(1, 1))
    with pytest.raises(ValueError, match="gamma must be between 0 and 1"):
        xrl.algorithms.DQN(model, 99, 0.1)
    with pytest.raises(TypeError, match="lr must be a number"):
        xrl.algorithms.DQN(model, 0.9, "3e-4")
    with pytest.raises(TypeError, match="Net to have policy, value"):
        xrl.algorithms.PPO(model)
    with pytest.raises(TypeError, match=r"instance of xrl\.Algorithm"):
        xrl.Agent(model)
