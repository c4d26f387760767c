"""PPO learns CartPole from a simulator that runs its own loop, in another process."""

import gymnasium as gym
import numpy as np

from xrl.env import ExternalEnv

GOAL = 475


def simulator(agent):
    """Stands for a game engine, or anything else that cannot be stepped from outside."""
    world = gym.make("CartPole-v1")
    obs, _ = world.reset(seed=agent.seed)
    while True:
        obs, reward, has_fallen, is_time_up, _ = world.step(agent.act(obs))
        agent.reward(reward)
        if has_fallen or is_time_up:
            agent.end_episode(obs, truncated=not has_fallen)
            obs, _ = world.reset()


def make_env():
    return ExternalEnv(simulator, gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(2))


if __name__ == "__main__":
    from xrl.train import Trainer

    config = {"num_envs": 2, "rollout_length": 128, "eval_every": 4096}
    with Trainer("ppo", make_env, config, eval_env="CartPole-v1") as trainer:
        steps = trainer.fit(steps=100_000, reward=500)["timesteps_total"]
        score = trainer.evaluate(100)["episode_reward_mean"]

    print(f"Mean return over 100 episodes: {score:.0f}, after {steps:,} steps.")
    if score < GOAL:
        raise SystemExit(f"That is short of {GOAL}.")
