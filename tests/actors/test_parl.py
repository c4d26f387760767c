"""What a program written for PARL expects, after its names are changed."""

import sys

import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, Probe


def test_import_paths():
    from xrl.remote import exceptions
    from xrl.remote.client import disconnect
    from xrl.remote.future_mode import FutureObject
    from xrl.utils import get_free_tcp_port

    assert (disconnect, FutureObject) == (xrl.disconnect, xrl.Future)
    assert get_free_tcp_port().isdigit()
    assert exceptions.FutureFunctionError is exceptions.RemoteError is xrl.RemoteError
    for name in ("RemoteAttribute", "RemoteSerialize", "RemoteDeserialize", "ActorDied"):
        assert issubclass(getattr(exceptions, f"{name}Error"), xrl.RemoteError)
    for name in ("ResourceError", "FutureObjectEmpty", "CallCancelledError"):
        assert getattr(exceptions, name) is getattr(xrl, name)


def test_only_slot_is_free_for_the_very_next_constructor(each_box):
    xrl.connect(cpu_num=1, placement_timeout=10)
    actor = Probe(1)
    del actor
    actor = Probe(2)
    actor = None
    assert Probe(3).value == 3
    with pytest.raises(ZeroDivisionError):
        Probe(first=lambda: 1 / 0)
    actor = Probe()
    with pytest.raises(xrl.RemoteError):
        actor.run(sys.exit)
    actor = NonBlocking(4)
    actor = NonBlocking(5)  # it waits for the slot that this assignment frees
    assert actor.value == 5
    actor.destroy()
    actor = Probe()
    try:
        actor.fail()
    except ValueError:
        del actor
    for end in (xrl.close, xrl.kill):
        actor = Probe(6)
        end(actor)
    assert Probe(7).value == 7


def test_whole_program_runs_on_a_started_cluster(box):
    address = box.start("--cpu_num", 2)
    box.write("config/env.txt", "CartPole-v1")
    box.write(
        "actor.py",
        """
        import gymnasium as gym
        import xrl

        @xrl.remote_class(wait=False, max_memory=1000)
        class Actor(object):
            def __init__(self, config):
                super(Actor, self).__init__()
                self.env = gym.make(open(config["env_file"]).read())
                self.episodes = 0

            def set_weights(self, weights):
                self.weights = weights

            def sample(self):
                obs, _ = self.env.reset(seed=0)
                total, done = 0, False
                while not done:
                    obs, reward, *ends, _ = self.env.step(int(obs @ self.weights > 0))
                    total, done = total + reward, any(ends)
                self.episodes += 1
                return {"return": total}
        """,
    )
    result = box.script(f"""
        import numpy as np
        import xrl
        from actor import Actor
        from xrl.remote.client import disconnect

        class Learner(object):
            def __init__(self, config):
                xrl.connect(config["master_address"], distributed_files=["config/*.txt"])
                self.remote_actors = [Actor(config) for _ in range(config["actor_num"])]

            def step(self, weights):
                for remote_actor in self.remote_actors:
                    remote_actor.set_weights(weights)
                future_objs = [remote_actor.sample() for remote_actor in self.remote_actors]
                return [future_obj.get()["return"] for future_obj in future_objs]

        config = dict(master_address={address!r}, actor_num=2, env_file="config/env.txt")
        learner, local = Learner(config), Actor._original(config)
        for weights in (np.zeros(4), np.array([0, 0, 1, 1.0])):
            local.set_weights(weights)
            assert learner.step(weights) == [local.sample()["return"]] * 2
        print([remote_actor.episodes for remote_actor in learner.remote_actors])
        for remote_actor in learner.remote_actors:
            remote_actor.destroy()
        disconnect()
    """)
    assert result.stdout == "[2, 2]\n"
