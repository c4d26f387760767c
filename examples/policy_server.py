"""Eight rollout actors share one policy, which answers their waiting calls as a batch."""

import gymnasium as gym
import numpy as np

import xrl

PLAYERS = 8


@xrl.remote_class  # add n_gpu=1 for a network on a GPU
class PolicyServer:
    def __init__(self):
        self.weights, self.batch_sizes = np.array([0.1, 0.5, 1.0, 1.0]), []

    @xrl.batched(max_size=PLAYERS, wait_s=0.002)
    def act(self, observations):
        self.batch_sizes.append(len(observations))
        return (np.stack(observations) @ self.weights > 0).astype(int).tolist()


@xrl.remote_class(n_cpu=0.1, placement="spread")
class Player:
    def play(self, server):
        env, total, over = gym.make("CartPole-v1"), 0.0, False
        obs, _ = env.reset(seed=xrl.context().index)
        while not over:
            obs, reward, terminated, truncated, _ = env.step(server.act(obs))
            total, over = total + reward, terminated or truncated
        return total


server = PolicyServer()
returns = xrl.get([player.play.future(server) for player in xrl.spawn(Player, PLAYERS)])
print(f"Mean return: {np.mean(returns):.0f}. Mean batch: {np.mean(server.batch_sizes):.1f}")
