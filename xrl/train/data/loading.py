"""Turns the setting `dataset` into one rollout, or says what is wrong with the data."""

import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xrl.train.config.fields import Dataset
from xrl.train.data import checks, d4rl_format, minari_format
from xrl.train.data.steps import Source, Steps
from xrl.train.nets.actions import ActionLayout
from xrl.train.nets.layout import ObsLayout
from xrl.train.nets.spaces import Space, WithInfoMask
from xrl.train.rollout import Rollout

#: As `dataset`, a single step of zeros, for a trainer that is only going to evaluate.
BLANK = "<blank>"


def spaces_of(dataset: Dataset) -> tuple[Space, Space]:
    """Its observation and action spaces. Of several datasets, the first one's."""
    listed = _listed(dataset)
    with _named(listed, 0):
        return _open(listed[0], with_masks=False)[:2]


def load(dataset: Dataset, layout: ObsLayout, actions: ActionLayout) -> Rollout:
    """Its steps as a net with these layouts would have sampled them."""
    if dataset == BLANK:
        obs, flat = np.zeros((1, layout.size), layout.dtype), actions.flat
        action = actions.unscaled(actions.batch(np.zeros((1, *flat.shape), np.int64)), 1)
        return _rollout(Steps(obs, action, np.zeros(1), obs, np.ones(1, bool), np.ones(1, bool)))
    listed, rollouts, size = _listed(dataset), list[Rollout](), 0
    for index, given in enumerate(listed):
        with _named(listed, index):
            source = _open(given, isinstance(layout.space, WithInfoMask))
            checks.check_size(size := size + source.size, layout)
            if source.has_spaces:
                checks.check_space("observation", source.observation_space, layout.model_space)
                checks.check_space("action", source.action_space, actions.space)
            episodes = 0
            for steps in source.steps if source.size else ():
                checks.check_steps(steps, episodes, layout.model_space, actions.space, source)
                rollouts.append(_packed(steps, layout, actions))
                episodes += int(steps.last.sum())
            if not episodes:
                raise ValueError("It is empty.")
    return Rollout.join(rollouts)


def _listed(dataset: Dataset) -> tuple[str | dict[str, Any], ...]:
    if dataset is None or dataset in ("", ()):
        raise ValueError(
            "This algorithm learns from a dataset. Set dataset to a folder from `xrl record`, a "
            "Minari id, or arrays."
        )
    return dataset if isinstance(dataset, tuple) else (dataset,)


@contextmanager
def _named(listed: tuple[object, ...], index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        place = f" at index {index}" if len(listed) > 1 else ""
        name = f" {listed[index]}" if isinstance(listed[index], str) else place
        raise ValueError(f"The dataset{name} cannot be used. {error}") from None


def _path_of(given: str) -> Path:
    """An accent is one character as people type it, and often two in a name from macOS."""
    spellings = given, unicodedata.normalize("NFC", given), unicodedata.normalize("NFD", given)
    paths = [Path(each).expanduser() for each in spellings]
    return next(filter(Path.exists, paths), paths[0])


def _open(given: str | Mapping[str, Any], with_masks: bool) -> Source:
    if not isinstance(given, str):
        return d4rl_format.read(given)
    path = _path_of(given)
    if path.name == minari_format.DATA_FILE and path.with_name("metadata.json").exists():
        path = path.parent
    if path.is_file() and path.suffix.lower() in d4rl_format.SUFFIXES:
        return d4rl_format.read_file(path)
    if path.is_file():
        raise ValueError(f"A file of arrays is a {' or '.join(d4rl_format.SUFFIXES)} file.")
    if path.is_dir():
        return minari_format.read(path, with_masks)
    if not minari_format.is_id(given):
        raise ValueError(f"There is no folder or file {path.absolute()}.")
    if not (folder := minari_format.folder_of(given)).is_dir():
        raise ValueError(
            f"There is no folder {path.absolute()} or {folder}. If it is a published Minari "
            f"dataset, run: minari download {given}"
        )
    return minari_format.read(folder, with_masks)


def _packed(steps: Steps, layout: ObsLayout, actions: ActionLayout) -> Rollout:
    count = len(steps.last)
    obs, next_obs = layout.pack_batch(steps.obs, count), layout.pack_batch(steps.next_obs, count)
    action = actions.unscaled(steps.action, count)
    return _rollout(steps._replace(obs=obs, action=action, next_obs=next_obs))


def _rollout(steps: Steps) -> Rollout:
    obs, action, reward, next_obs, terminal, last = steps
    state, log_prob = np.zeros((len(last), 0), np.float32), np.zeros(len(last), np.float32)
    reward = reward.astype(np.float32)
    return Rollout(obs, state, action, log_prob, reward, next_obs, state, terminal, last)
