"""A2C on an Atari game: remote actors play with the latest weights, and this process learns."""

import argparse

import gymnasium as gym
import numpy as np
from models import AtariModel

import xrl
from xrl.env.atari_wrappers import MonitorEnv, get_wrapper_by_cls, wrap_deepmind
from xrl.env.vector_env import VectorEnv
from xrl.utils import LinearDecayScheduler, calc_gae, logger, machine_info
from xrl.utils.window_stat import WindowStat

LENGTH, GAMMA, CONFIG = 20, 0.99, {"vf_loss_coeff": 0.5, "learning_rate": 1e-3}


class AtariAgent(xrl.Agent):
    def __init__(self, actions, device="cpu"):
        super().__init__(xrl.algorithms.A2C(AtariModel(actions).to(device), CONFIG))

    def sample(self, obs):
        return [each.numpy() for each in self.alg.sample(np.array(obs))]

    def learn(self, batch, lr):
        return self.alg.learn(*batch, lr, entropy_coeff=-0.01)[0].item()


@xrl.remote_class(wait=False, n_cpu=0.5)
class Actor:
    def __init__(self, env_id, count):
        envs = [wrap_deepmind(gym.make(env_id), obs_format="NCHW") for _ in range(count)]
        self.monitors = [get_wrapper_by_cls(env, MonitorEnv) for env in envs]
        self.envs, self.agent = VectorEnv(envs), AtariAgent(envs[0].action_space.n)
        self.obs = self.envs.reset()

    def sample(self, weights):
        """Gives a batch for `learn`, and the scores of the games that have ended."""
        self.agent.set_weights(weights)
        unfinished, batches = [[] for _ in self.obs], []
        for t in range(LENGTH):
            obs, (actions, values) = self.obs, self.agent.sample(self.obs)
            self.obs, rewards, dones, infos = self.envs.step(actions)
            for i, steps in enumerate(unfinished):
                steps.append((obs[i], actions[i], rewards[i], values[i]))
                if dones[i] or t == LENGTH - 1:
                    is_terminal = dones[i] and not infos[i]["TimeLimit.truncated"]
                    last = infos[i].get("terminal_observation", self.obs[i])
                    batches.append(self.batch(steps, None if is_terminal else last))
                    steps.clear()
        scores = [score for each in self.monitors for score, _ in each.next_episode_results()]
        return [*map(np.concatenate, zip(*batches, strict=True))], scores

    def batch(self, steps, next_obs):
        obs, actions, rewards, values = map(np.array, zip(*steps, strict=True))
        next_value = 0 if next_obs is None else self.agent.alg.value(next_obs[None])
        advantages = calc_gae(rewards, values, next_value, GAMMA, lam=1)
        return obs, actions, advantages, advantages + values


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="PongNoFrameskip-v4")
parser.add_argument("--steps", type=int, default=10_000_000)
parser.add_argument("--actors", type=int, default=4)
parser.add_argument("--envs", type=int, default=5, help="in each actor")
parser.add_argument("--address", help="of a cluster; by default, this machine's cores")
args = parser.parse_args()

xrl.connect(args.address)
actors = [Actor(args.env, args.envs) for _ in range(args.actors)]
device = "cuda" if machine_info.is_gpu_available() else "cpu"
agent, scores = AtariAgent(gym.make(args.env).action_space.n, device), WindowStat(100)
lr, size = (
    LinearDecayScheduler(CONFIG["learning_rate"], args.steps),
    args.actors * args.envs * LENGTH,
)

for step in range(size, args.steps + 1, size):
    weights = xrl.put(agent.get_weights())
    batches, games = zip(*xrl.get([actor.sample(weights) for actor in actors]), strict=True)
    loss = agent.learn(map(np.concatenate, zip(*batches, strict=True)), lr.step(size))
    for score in np.concatenate(games):
        scores.add(score)
    if step % (50 * size) == 0 or step + size > args.steps:
        logger.info(f"step {step}: loss {loss:.3f}, score {scores.mean}")
