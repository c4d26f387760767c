from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from tests.training import envs
from tests.training.helpers import metrics, saved_steps
from xrl.train import train_agent


class Tabular:
    """Tries each action in turn while training, and keeps what each paid."""

    training = True

    def __init__(self):
        self.paid, self.seen = torch.zeros(3, 3), []

    def batch_act(self, obs):
        self.cues = obs.argmax(1)
        best = self.paid[self.cues].argmax(1).numpy()
        self.actions = np.full(len(obs), len(self.seen) % 3) if self.training else best
        return self.actions + 1

    def batch_observe(self, obs, reward, done, reset):
        assert self.training
        self.paid[self.cues, self.actions] = torch.tensor(reward).float()
        self.seen.append((obs[0].tolist(), bool(done[0]), bool(reset[0])))

    def act(self, obs):
        return self.batch_act(obs[None])[0]

    def observe(self, *outcome):
        self.batch_observe(*(np.array([each]) for each in outcome))

    def state_dict(self):
        return {"paid": self.paid}

    def load_state_dict(self, state):
        self.paid = state["paid"]


def test_agent_trains_until_its_score_and_resumes_from_its_state(tmp_path):
    steps, evaluated = [], []
    result = train_agent(
        Tabular(),
        envs.Cue(),
        10_000,
        tmp_path,
        eval_every=150,
        successful_score=4,
        checkpoint_freq=100,
        step_offset=20,
        step_hooks=[lambda env, agent, step: steps.append(step)],
        evaluation_hooks=[lambda env, agent, step, result: evaluated.append(step)],
    )
    assert result["evaluation/episode_reward_mean"] == 4 and evaluated == [150]
    assert steps == [*range(21, 151)] and saved_steps(tmp_path) == [100, 150]
    again = Tabular()
    result = train_agent(again, envs.Cue(), 151, tmp_path, resume=True)
    assert result["evaluation/episode_reward_mean"] == 4 and len(again.seen) == 1
    assert [row["timesteps_total"] for row in metrics(tmp_path)] == [100, 150, 151]


def test_agent_is_told_when_a_limit_or_an_evaluation_cuts_its_episode():
    agent = Tabular()
    train_agent(agent, envs.Endless(), 8, max_episode_len=3, eval_every=4)
    assert [step for step, (_, _, reset) in enumerate(agent.seen, 1) if reset] == [3, 4, 7, 8]
    assert not any(done for _, done, _ in agent.seen)


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_vector_env_gives_the_steps_of_a_single_one_in_every_mode(mode, limit):
    alone, batched = Tabular(), Tabular()
    options = {"max_episode_len": limit, "eval_every": None}
    train_agent(alone, envs.Cue(), 20, **options)
    vector = gym.vector.SyncVectorEnv([envs.Cue] * 3, autoreset_mode=mode)
    assert train_agent(batched, vector, 60, **options)["episode_len_mean"] == (limit or 4)
    assert batched.seen == alone.seen


def test_vector_evaluation_does_not_favour_short_episodes():
    vector = gym.vector.SyncVectorEnv([envs.Coin] * 100)
    result = train_agent(Tabular(), envs.Coin(), 1, eval_env=vector, eval_episodes=100)
    assert result["evaluation/episode_len_mean"] == pytest.approx(15.5, abs=5)


def test_agent_in_pfrls_form_is_saved_on_an_exception(tmp_path):
    class Theirs:
        training, count = True, 0

        @contextmanager
        def eval_mode(self):
            self.training = False
            yield
            self.training = True

        def act(self, obs):
            return 1 / 0 if self.training and self.count == 7 else 1

        def observe(self, obs, reward, done, reset):
            self.count += self.training

        def get_statistics(self):
            return [("updates", self.count), ("loss", np.nan)]

        def save(self, folder):
            Path(folder, "count").write_text(str(self.count))

        def load(self, folder):
            self.count = int(Path(folder, "count").read_text())

    with pytest.raises(ZeroDivisionError):
        train_agent(Theirs(), envs.Cue(), 100, tmp_path, eval_every=5)
    agent = Theirs()
    train_agent(agent, envs.Cue(), 7, tmp_path, resume=True)
    assert agent.count == 7 and "learner/updates" in metrics(tmp_path)[0]
    with pytest.raises(TypeError, match="batch_act and batch_observe"):
        train_agent(agent, gym.vector.SyncVectorEnv([envs.Cue]), 1)


def test_what_would_go_wrong_later_is_refused_at_once(tmp_path):
    agent = Tabular()
    agent.paid = np.zeros((3, 3))
    with pytest.raises(TypeError, match="no numpy values"):
        train_agent(agent, envs.Cue(), 10**9, tmp_path)
    agent.batch_act, agent.batch_observe = lambda obs: np.arange(8) % 2, lambda *_: None
    with pytest.raises(ValueError, match="vectorization_mode='sync'"):
        train_agent(agent, gym.make_vec("CartPole-v1", 8), 1000)
