"""Tensors. This runs as a script, because torch in this process would load it in every job."""

import importlib.util

import pytest

from tests.support import need

pytestmark = pytest.mark.slow


def test_tensors_arrive_writable_private_and_detached(box):
    need(importlib.util.find_spec("torch"), "torch")
    result = box.script("""
        import torch
        import xrl

        @xrl.remote_class
        class Actor:
            def run(self, function, *args):
                return function(*args)

        actor = Actor()

        def echo(value):
            return actor.run(lambda x: x, value)

        def spoil(tensors):
            for tensor in tensors:
                assert tensor.data_ptr() % tensor.element_size() == 0
                tensor.zero_()
            return len(tensors)

        names = "bool uint8 int16 int64 float16 bfloat16 float32 float64 complex64"
        for size in (8, 20_000):
            for name in names.split():
                base = torch.arange(1, size + 1).to(getattr(torch, name))
                square = base.reshape(-1, 4)
                sent = [base, base[3], base[:0], base[1:3], base[::3], square.T, square[:, 1:2]]
                sent += [base[:1].expand(size), base[::2][:1], square[:0].T, base.conj()]
                before, ref = [tensor.clone() for tensor in sent], xrl.put(sent)
                actor.run(spoil, ref), actor.run(spoil, sent), spoil(ref.get())
                for arrived in (echo(sent), echo(ref)):
                    for got, expected in zip(arrived, before, strict=True):
                        assert got.dtype == expected.dtype and torch.equal(got, expected), name
                        assert got.untyped_storage().nbytes() == got.nbytes
                    spoil(arrived)

        leaf = torch.ones(3, 2, requires_grad=True)
        for got in echo([leaf, leaf * 2]):
            assert not got.requires_grad and got.grad_fn is None
            got.detach_().requires_grad_().sum().backward()

        changing = torch.zeros(100_000)
        futures = [actor.run.future(torch.max, changing.add_(1)) for _ in range(20)]
        assert xrl.get(futures) == list(range(1, 21))

        sparse = echo((torch.eye(3) * leaf.sum()).to_sparse())
        assert torch.equal(sparse.to_dense(), torch.eye(3) * 6) and not sparse.requires_grad

        class Tagged(torch.Tensor):
            pass

        tagged = echo((leaf * 2).as_subclass(Tagged))
        assert type(tagged) is Tagged and not tagged.requires_grad and tagged.sum() == 12

        for noted in (torch.ones(2), torch.nn.Parameter(torch.ones(2))):
            noted.note = "kept"
            got = echo(noted)
            assert (type(got), got.note) == (type(noted), "kept")

        model = torch.nn.Sequential(*(torch.nn.Linear(80, 80) for _ in range(2)))
        model[1].weight = model[0].weight
        copy = echo(model)
        assert copy[1].weight is copy[0].weight
        copy(torch.ones(80)).sum().backward()
        assert copy[0].weight.grad is not None and model[0].weight.grad is None
        copy.load_state_dict(echo(model.state_dict()))
        print("done")
    """)
    assert result.stdout == "done\n"
    assert "Warning" not in result.stderr


def test_tensors_that_were_being_trained_still_are_after_a_restart(box):
    need(importlib.util.find_spec("torch"), "torch")
    box.script("""
        import os
        import pytest
        import torch
        import xrl

        class Tagged(torch.Tensor):
            pass

        @xrl.remote_class(max_restarts=1)
        class Learner:
            def __init__(self):
                self.weights = [
                    torch.ones(2, requires_grad=True),
                    torch.nn.Parameter(torch.ones(2)),
                    torch.ones(2).as_subclass(Tagged).requires_grad_(),
                ]
                self.others = [torch.ones(2), torch.arange(2), torch.eye(2).to_sparse()]
                self.optimizer = torch.optim.Adam(self.weights, 0.1)

            def learn(self):
                self.optimizer.zero_grad()
                self.loss = sum(weight.square().sum() for weight in self.weights)
                self.loss.backward()
                self.optimizer.step()
                return self.loss.item()

            def kinds(self):
                return [(type(t).__name__, t.requires_grad) for t in self.weights + self.others]

            def crash(self):
                os._exit(1)

        learner = Learner()
        learner.learn()
        xrl.checkpoint(learner)
        expected = learner.kinds(), [learner.learn() for _ in range(3)]
        with pytest.raises(xrl.ActorDiedError):
            learner.crash()
        assert (learner.kinds(), [learner.learn() for _ in range(3)]) == expected
    """)
