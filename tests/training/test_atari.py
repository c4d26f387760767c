"""The Atari protocol, and replay that stores each frame once."""

import gc
import shutil
import tracemalloc
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.training.helpers import Recorder, score
from xrl.train import Trainer, load_policy, recipes
from xrl.train.envs import atari
from xrl.utils import PrioritizedMemory
from xrl.utils._frame_memory import PrioritizedFrameMemory

pytestmark = pytest.mark.slow

gym.register_envs(ale_py)
SAVED = Path(__file__).parent / "saved"


class Noop(recipes.PG):
    """Never presses a button, and keeps its rollouts."""

    class Net(recipes.PG.Net):
        def choose(self, obs, state, explore):
            choice = super().choose(obs, state, explore)
            return choice._replace(action=choice.action * 0)

    whole_episodes = False

    def batches(self, rollout, steps):
        self.rollout = rollout
        yield from ()


def tiny_model(obs, actions):
    model = torch.nn.Linear(1, 1)
    model.policy = lambda obs: torch.zeros(len(obs), actions.n, device=obs.device)
    return model


@pytest.mark.parametrize("env", ["ALE/Breakout-v5", lambda: gym.make("ALE/Breakout-v5")])
def test_each_life_is_served_and_terminal_and_results_are_whole_games(make, env):
    config = {"preset": "auto", "num_envs": 1, "rollout_length": 200, "steps_per_iteration": 1}
    trainer = make(Noop, env, config, model=tiny_model, hooks=[hook := Recorder()])
    trainer.train()
    rollout = trainer._training.recipes["default"].rollout
    assert trainer.config.preset == "atari" and rollout.obs.shape[1] == 4 * 84 * 84
    game, ends = hook.episodes[0], np.flatnonzero(rollout.terminal)
    assert game["episode_len"] == ends[4] + 1 and game["info"]["lives"] == 0
    assert 3.5 < game["info"]["episode_frame_number"] / game["episode_len"] < 4.8
    assert (rollout.obs[ends[0] + 1] == rollout.next_obs[ends[0]]).all()


def test_evaluation_of_a_policy_that_never_fires_ends(make, monkeypatch):
    monkeypatch.setattr(atari, "_STUCK_STEPS", 200)
    config = {"num_envs": 1, "fire_on_reset": False}
    trainer = make(Noop, "ALE/Breakout-v5", config, model=tiny_model)
    assert trainer.evaluate(1)["episode_len_mean"] == 200


def test_policy_takes_raw_screens_too(make):
    policy = make("a2c", "ALE/Pong-v5", {"num_envs": 1}).get_policy()
    raw = gym.make("ALE/Pong-v5", frameskip=1)
    env = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(raw, 0, 1), 4)
    stack, state = env.reset(seed=0)[0], None
    for _ in range(8):
        action, state = policy.act(raw.unwrapped.ale.getScreenRGB(), state)
        assert np.abs(state[0].astype(int) - stack).max() <= 1 and action in raw.action_space
        stack = env.step(2)[0]


class Catch(gym.Env):
    """A square moves left or right. Which way shows only in two frames together."""

    observation_space, action_space = spaces.Box(0, 255, (12, 12), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.way, self.time = (
            self.np_random.integers(3, 7),
            self.np_random.integers(2),
            0,
        )
        return self.show(), {}

    def step(self, action):
        self.place, self.time = self.place + 2 * self.way - 1, self.time + 1
        return self.show(), float(self.time > 1 and action == self.way), self.time == 3, False, {}

    def show(self):
        screen = np.zeros((12, 12), np.uint8)
        screen[4:8, self.place : self.place + 3] = 255
        return screen


def stacked_catch():
    return gym.wrappers.FrameStackObservation(Catch(), 4)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algo", "config", "steps"),
    [
        ("ppo", {"rollout_length": 32, "batch_size": 64}, 6000),
        ("dqn", {"learning_starts": 500, "target_update_every": 200, "prioritized": True}, 3000),
    ],
)
def test_atari_preset_learns_from_stacked_pixels(make, algo, config, steps):
    trainer = make(algo, stacked_catch, {"preset": "atari", "lr": 1e-3, **config})
    trainer.fit(steps)
    assert score(trainer) == 2


class Noise(gym.Env):
    """Frames that neither repeat nor compress."""

    observation_space, action_space = spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        frame = self.np_random.integers(256, size=(84, 84), dtype=np.uint8)
        return frame, 0.0, self.np_random.random() < 0.01, False, {}


def test_replay_takes_under_8_kb_a_step_in_memory_and_on_disk(make, tmp_path):
    config = {"preset": "auto", "prioritized": True, "memory_size": 2048}
    gc.disable()  # so that only the memory is freed between the two readings
    tracemalloc.start()
    try:
        trainer = make("dqn", lambda: gym.wrappers.FrameStackObservation(Noise(), 4), config)
        trainer.fit(3072)
        (file,) = Path(trainer.save(tmp_path / "saved")).rglob("*.npz")
        with_memory = tracemalloc.get_traced_memory()[0]
        trainer._training.recipes["default"].memory = None
        held = with_memory - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert trainer.config.preset == "atari" and trainer.config.n_step > 1
    assert 7056 < held / 2048 < 8000 and 7056 < file.stat().st_size / 2048 < 8000


@pytest.mark.parametrize("seed", range(5))
def test_frame_memory_gives_what_a_plain_one_gives(tmp_path, seed):
    """Whether or not its rows overlap, through saving, and from a plain memory's file."""
    rng, shape, options = (
        np.random.default_rng(seed),
        (20, 12, 0),
        {"obs_dtype": "uint8", "seed": 0},
    )
    plain, frames = (
        PrioritizedMemory(*shape, **options),
        PrioritizedFrameMemory(*shape, frames=4, **options),
    )
    for _ in range(12):
        count = rng.integers(1, 25)
        obs, later = rng.integers(2, size=(2, count, 12), dtype=np.uint8)
        row = obs, rng.integers(3, size=count), rng.random(count), later, rng.random(count) < 0.5
        for memory in (plain, frames):
            memory.update_priorities(indices := memory.extend(*row), row[2][-len(indices) :])
        if (source := rng.choice([plain, frames, None])) is not None:
            source.save(tmp_path / "memory")
            frames.load(tmp_path / "memory")
        np.testing.assert_equal(frames.sample(16), plain.sample(16))


def test_first_releases_atari_run_goes_on_as_it_was(shared_box, tmp_path):
    """Its env was a function, so its network sees raw screens."""
    run = shutil.copytree(SAVED / "pong-v1", tmp_path / "run", symlinks=True)
    options = {"model": tiny_q, "run_dir": run, "resume": True}
    with Trainer("dqn", pong, **options) as trainer:
        config = trainer.config
        assert (config.episodic_life, config.huber, config.memory_size) == (False, False, 2)
        assert trainer._training.recipes["default"].observation_space.shape == (210, 160)
        assert len(trainer._training.recipes["default"].memory) == 2
        assert trainer.train()["timesteps_total"] == 4
    assert load_policy(run, model=tiny_q).act(pong().reset()[0])[0] in range(6)


def pong():
    return gym.make("ALE/Pong-v5", obs_type="grayscale")


def tiny_q(obs, actions):
    class Q(torch.nn.Linear):
        def forward(self, screens):
            return super().forward(screens.flatten(1).float().mean(1, keepdim=True) / 255)

    return Q(1, int(actions.n))
