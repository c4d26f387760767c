"""A parameter server. Weights and gradients go from actor to actor, never through this script."""

import numpy as np

import xrl

SIZE = 100_000


@xrl.remote_class(n_cpu=0)
class ParameterServer:
    def __init__(self):
        self.weights = np.zeros(SIZE)

    def update(self, *gradients):
        for gradient in gradients:
            self.weights -= 0.5 * gradient / len(gradients)
        return xrl.put(self.weights)  # the caller gets only a Ref


@xrl.remote_class(placement="spread")
class Worker:
    def __init__(self):
        self.random = np.random.default_rng(xrl.context().index)

    def gradient(self, weights):
        """Of the squared distance to a noisy target."""
        return xrl.put(weights - self.random.normal(3.0, 0.1, SIZE))

    def error(self, weights):
        return float(np.abs(weights - 3.0).mean())


server, workers = ParameterServer(), xrl.spawn(Worker, 2)
weights = server.update.future()
for _ in range(20):  # a future that is an argument arrives as its value, so nothing here waits
    gradients = [worker.gradient.future(weights) for worker in workers]
    weights = server.update.future(*gradients)
print(f"Mean error: {workers[0].error(weights):.3f}")
