"""`xrl record`: what Minari itself reads back."""

import os
import signal

import gymnasium as gym
import minari
import numpy as np
import pygame
import pytest
from gymnasium import spaces

from tests.training import envs, test_commands
from xrl.train import load_policy

HERE = "tests.training.test_record"
xrl = test_commands.xrl
DOWN, UP = pygame.KEYDOWN, pygame.KEYUP


def episodes(folder):
    return [*minari.MinariDataset(os.path.abspath(f"{folder}/data"))]


class Noise(gym.Env):
    """It reuses its arrays, and JPEG would change its images."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (32, 32, 3), np.uint8), rest=spaces.Tuple([spaces.Discrete(9)])
    )
    action_space = spaces.Dict(push=spaces.Box(-1, 1, (2,)), tool=spaces.Discrete(3))
    image = np.zeros((32, 32, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        reward = float(action["push"][0]) / 3 + action["tool"]
        return self.show(), reward, self.time == 3, False, {}

    def show(self):
        self.image[:] = self.np_random.integers(256, size=self.image.shape)
        return {"image": self.image, "rest": (self.time,)}


class Typed(envs.Cue):
    """Each picture that it draws is followed by the next key events of `script`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1000}  # noqa: RUF012
    script = ()

    def __init__(self, render_mode):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        for kind, name in self.script.pop(0):
            pygame.event.post(pygame.event.Event(kind, key=pygame.key.key_code(name)))
        return np.zeros((8, 8, 3), np.uint8)


class Interrupted(envs.Cue):
    """Ctrl-C comes in the middle of its third episode."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 10:
            signal.raise_signal(signal.SIGINT)
        return super().step(action)


@pytest.fixture
def type_keys(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    return lambda *script: monkeypatch.setattr(Typed, "script", [*script])


def test_recording_reads_back_exactly_in_minari(xrl, monkeypatch, tmp_path):
    done = xrl(f"record {HERE}:Noise --policy random --episodes 2 --out 'sets/é noise-v1'")
    assert "2 episodes" in done.stdout
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    dataset, env = minari.load_dataset("é noise-v1"), Noise()
    assert (dataset.spec.total_episodes, dataset.spec.total_steps) == (2, 6)
    assert (dataset.observation_space, dataset.action_space) == (
        *(env.observation_space, env.action_space),
    )
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata([0, 1]), strict=True):
        images = episode.observations["image"]
        assert np.array_equal(env.reset(seed=about["seed"])[0]["image"], images[0])
        for t in range(3):
            obs, *outcome, _ = env.step({key: x[t] for key, x in episode.actions.items()})
            assert np.array_equal(obs["image"], images[t + 1])
            assert outcome == [episode.rewards[t], episode.terminations[t], episode.truncations[t]]
        assert episode.observations["rest"][0].tolist() == [0, 1, 2, 3]
    assert not np.array_equal(dataset[0].actions["push"], dataset[1].actions["push"])


def test_run_plays_in_its_own_env_and_is_cloned_without_the_dataset_to_evaluate(xrl, tmp_path):
    settings = "--set max_episode_len=7 --set env_config.sutton_barto_reward=true"
    xrl(f"train a2c CartPole-v1 --steps 1 --set eval_every=none {settings} --run-dir run")
    assert xrl("record CartPole-v1 --policy run --episodes 2 --out demos").exit_code == 0
    for episode in episodes("demos"):
        assert episode.truncations.tolist() == [False] * 6 + [True] and not episode.rewards.any()
        greedy = load_policy("run").act_batch(episode.observations[:-1])[0]
        assert np.array_equal(episode.actions, greedy)
    recovered = minari.MinariDataset(tmp_path / "demos/data").recover_environment()
    assert recovered.spec.id == "CartPole-v1"
    assert "is in use" in xrl("record CartPole-v1 --policy random --out demos").stderr
    assert "has the spaces" in xrl("record Acrobot-v1 --policy run --out other").stderr

    assert "step 50 " in xrl("train bc --set dataset=demos --steps 50 --run-dir clone").stdout
    (tmp_path / "demos").rename(tmp_path / "moved")
    assert "no env to evaluate in" in xrl("eval clone").stderr
    assert "episode_reward_mean" in xrl("eval clone --env CartPole-v1 --episodes 1").stdout


def test_keys_are_actions_and_escape_keeps_the_finished_episodes(xrl, type_keys):
    type_keys(
        [(DOWN, "left")],
        [(DOWN, "a")],  # both are held
        [(UP, "a"), (UP, "left"), (DOWN, "x")],  # that one means nothing
        [(DOWN, "left"), (UP, "left")],  # a tap between two steps
        [],
        [(DOWN, "escape")],
    )
    keys = "--key left=1 --key left+a=2 --key none=3"
    assert xrl(f"record {HERE}:Typed --policy keyboard {keys} --out demos").exit_code == 0
    assert [episode.actions.tolist() for episode in episodes("demos")] == [[1, 2, 3, 1]]


def test_game_waits_for_a_key_unless_none_has_an_action(xrl, type_keys, monkeypatch):
    type_keys(*[[]] * 4)
    presses, flips = [*"2010"], []

    def flip():
        flips.append(None)
        for kind in (DOWN, UP) if len(flips) % 5 == 0 else ():
            pygame.event.post(pygame.event.Event(kind, key=ord(presses[len(flips) // 5 - 1])))

    monkeypatch.setattr(pygame.display, "flip", flip)
    done = xrl(f"record {HERE}:Typed --policy keyboard --episodes 1 --out demos")
    assert "Keys: 0=1, 1=2, 2=3." in done.stderr
    assert episodes("demos")[0].actions.tolist() == [3, 1, 2, 1]


def test_envs_own_keys_are_the_default(xrl, type_keys, monkeypatch):
    held = [[], [pygame.event.Event(DOWN, key=pygame.K_RIGHT)], []]
    monkeypatch.setattr(pygame.event, "get", lambda: held.pop(0))
    xrl("record MountainCar-v0 --policy keyboard --episodes 1 --set max_episode_len=3 --out demos")
    assert episodes("demos")[0].actions.tolist() == [1, 2, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("CartPole-v1 --policy keybord", "a run folder, random or keyboard"),
        ("CartPole-v1 --policy random --key a=0", "need --policy keyboard"),
        ("CartPole-v1 --policy keyboard --key lefty=0", "no key 'lefty'"),
        ("CartPole-v1 --policy keyboard --key a=2", "not in Discrete(2)"),
        ("Pendulum-v1 --policy keyboard --key a=3", "not in Box(-2.0"),
        ("Pendulum-v1 --policy keyboard", "Say which keys"),
        ("tests.training.envs:TwoStep --policy random", "with one agent"),
    ],
)
def test_mistake_is_named_before_anything_is_written(xrl, type_keys, line, message):
    assert message in xrl(f"record {line} --out demos").stderr
    assert not os.path.exists("demos")


def test_keyboard_without_a_display_is_refused(xrl, monkeypatch):
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    pygame.display.quit()
    assert "no display" in xrl("record CartPole-v1 --policy keyboard --out demos").stderr


def test_ctrl_c_in_an_episode_or_while_one_is_written_keeps_the_finished_ones(xrl, monkeypatch):
    done = xrl(f"record {HERE}:Interrupted --policy random --out playing")
    assert done.exit_code == 130 and [*map(len, episodes("playing"))] == [4, 4]

    storage = minari.dataset.minari_storage.MinariStorage
    size = storage.get_size  # asked between the writing of the steps, and of their count
    monkeypatch.setattr(
        storage, "get_size", lambda x: signal.raise_signal(signal.SIGINT) or size(x)
    )
    done = xrl("record tests.training.envs:Cue --policy random --out writing")
    assert done.exit_code == 130 and [*map(len, episodes("writing"))] == [4]
