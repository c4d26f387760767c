"""Producers play episodes into a bounded queue, from which a learner fits their values."""

import gymnasium as gym
import numpy as np

import xrl


@xrl.remote_class(n_cpu=0.5, placement="spread")
class Producer:
    def play(self, queue, episodes):
        env = gym.make("CartPole-v1")
        for _ in range(episodes):
            observations, over = [env.reset()[0]], False
            while not over:
                obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
                observations.append(obs)
                over = terminated or truncated
            queue.put(np.array(observations))  # waits while the learner is behind


@xrl.remote_class
class Learner:
    def learn(self, queue):
        """Regress the steps that are left on the squared observation."""
        gram, moments, episodes = np.zeros((5, 5)), np.zeros(5), 0
        while (episode := queue.get()) is not None:
            features = np.c_[episode**2, np.ones(len(episode))]
            gram += features.T @ features
            moments += features.T @ np.arange(len(episode))[::-1]
            episodes += 1
        return episodes, np.linalg.solve(gram, moments)[-1]


queue = xrl.Queue(maxsize=8)
learned = Learner().learn.future(queue)
xrl.get([producer.play.future(queue, 100) for producer in xrl.spawn(Producer, 2)])
queue.put(None)
print("From {} episodes: an upright pole lasts {:.0f} random steps".format(*learned.get()))
