import os
import signal

import gymnasium as gym
import pytest
import torch

import xrl
from tests.support import eventually

GB = 2**30


@xrl.remote_class(n_gpu=1)
class Learner:
    def __init__(self):
        torch.manual_seed(0)
        self.model = torch.nn.Linear(4, 2).cuda()
        self.scale = torch.ones((), device="cuda", requires_grad=True)
        self.inputs, self.on_cpu = torch.randn(8, 4, device="cuda"), torch.ones(2)
        self.optimizer = torch.optim.Adam([*self.model.parameters(), self.scale], 0.1)

    def learn(self):
        self.optimizer.zero_grad()
        loss = (self.scale * self.model(self.inputs) - 1).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss

    def run(self, function, *args):
        return function(self, *args)


@xrl.remote_class
class Plain:
    def run(self, function, *args):
        return function(*args)


def free_memory():
    return torch.cuda.mem_get_info()[0]


def test_worker_finds_the_gpus_and_only_an_actor_that_asks_can_use_one(cluster):
    (worker,) = xrl.cluster_status()["workers"]
    assert worker["vacant_gpus"] == xrl.utils.get_gpu_count() == torch.cuda.device_count()
    assert Learner().run(lambda _: torch.cuda.device_count()) == 1
    assert Plain().run(lambda: (torch.cuda.is_available(), torch.cuda.device_count())) == (False, 0)


def test_cuda_tensors_and_modules_travel_to_the_cpu(cluster):
    plain, learner = Plain(), Learner()
    big = torch.randn(512, 512, device="cuda")
    sent = [big, big.T, big[1:3, ::2], big.bfloat16(), big[:0], big[:2, :2].to_sparse()]
    for arrived in (plain.run(list, sent), plain.run(list, xrl.put(sent))):
        torch.testing.assert_close(arrived, [tensor.cpu() for tensor in sent], rtol=0, atol=0)
    loss = learner.learn()
    assert loss.device.type == "cpu" and not loss.requires_grad
    assert plain.run(lambda model: model(torch.ones(4)).requires_grad, learner.model)


def test_fractions_share_a_gpu(cluster):
    halves = xrl.spawn(xrl.options(Learner, n_gpu=0.5), 2)
    assert len({a.run(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]) for a in halves}) == 1
    first, second = xrl.get([half.learn.future() for half in halves])
    assert first == second


def test_running_out_of_gpu_memory_is_torchs_error_and_the_actor_lives(cluster):
    learner = Learner()
    with pytest.raises(torch.OutOfMemoryError) as caught:
        learner.run(lambda _: torch.empty(2**40, device="cuda"))
    assert isinstance(caught.value, xrl.RemoteError)
    assert learner.learn() > learner.learn()


@pytest.mark.parametrize("end", [xrl.close, xrl.kill])
def test_gpu_memory_is_free_when_the_actor_has_ended(cluster, end):
    learner = Learner()
    learner.run(lambda self: setattr(self, "held", torch.empty(GB // 4, device="cuda")))
    during = free_memory()
    end(learner)
    eventually(lambda: free_memory() > during + GB, timeout=5)


def test_restarted_actor_has_its_tensors_where_they_were_and_learns_on(cluster):
    learner = xrl.options(Learner, max_restarts=1)()
    learner.learn()
    xrl.checkpoint(learner)
    expected = [learner.learn() for _ in range(3)]
    with pytest.raises(xrl.ActorDiedError):
        learner.run(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    places = learner.run(lambda s: [t.device.type for t in (s.model.weight, s.inputs, s.on_cpu)])
    assert places == ["cuda", "cuda", "cpu"]
    assert [learner.learn() for _ in range(3)] == expected


def test_envs_that_use_a_gpu_share_it(cluster):
    def doubling():
        def double(obs):
            return (2 * torch.tensor(obs, device="cuda")).cpu().numpy()

        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), double, None)

    envs = xrl.make_vec(doubling, 2, num_actors=2, actor_options={"n_gpu": 0.5})
    try:
        expected = 2 * gym.make_vec("CartPole-v1", 2, "sync").reset(seed=0)[0]
        assert (envs.reset(seed=0)[0] == expected).all()
    finally:
        envs.close()


def test_status_shows_the_memory_that_an_actor_takes(box):
    def used():
        gpus = xrl.cluster_status()["workers"][0]["gpus"]
        return sum(gpu["used_memory"] for gpu in gpus)

    learner = Learner()
    before = eventually(used)
    learner.run(lambda self: setattr(self, "block", torch.ones(GB // 2, device="cuda")))
    eventually(lambda: used() - before > 1.5 * GB)
