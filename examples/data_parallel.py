"""Two learners, each with its own data, keep one model by averaging their gradients."""

import torch
from torch.nn.parallel import DistributedDataParallel

import xrl


@xrl.remote_class(placement="spread")  # on two hosts, if the cluster has them
class Learner:
    def train(self, steps):
        torch.manual_seed(xrl.context().index)
        model = DistributedDataParallel(torch.nn.Linear(3, 1, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(steps):
            inputs = torch.randn(32, 3)
            targets = inputs @ torch.tensor([1.0, 2.0, 3.0]) + 0.1 * torch.randn(32)
            optimizer.zero_grad()
            (model(inputs).squeeze(1) - targets).square().mean().backward()
            optimizer.step()
        return xrl.context().host, model.module.weight[0].tolist()


learners = xrl.spawn(Learner, 2)
xrl.init_process_group(learners)
hosts, weights = zip(*xrl.get([learner.train.future(50) for learner in learners]), strict=True)
print(f"Hosts: {len(set(hosts))}. Same weights: {weights[0] == weights[1]}.", end=" ")
print([round(weight) for weight in weights[0]])
