"""Minari's datasets, read and written by its own library. Nothing is ever downloaded."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from xrl.env.spaces import get_at, leaves, unflatten
from xrl.train.data.steps import Source, Steps
from xrl.train.extras import need
from xrl.train.nets.spaces import MASK, Space, WithInfoMask

DATA_FILE = "main_data.hdf5"
_ID = re.compile(r"[-\w]+(/[-\w]+)*-v\d+")


class PlayedEpisode(NamedTuple):
    seed: int
    observations: list[Any]  # one more than there are actions
    actions: list[Any]
    rewards: list[float]
    terminations: list[bool]
    truncations: list[bool]


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def folder_of(dataset_id: str) -> Path:
    return Path(_minari("storage.datasets_root_dir").get_dataset_path(dataset_id))


def read(folder: Path, with_masks: bool) -> Source:
    """`with_masks` puts each step's `info["action_mask"]` beside its observation."""
    storages = _minari("dataset.minari_storage").MinariStorage
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        inside = sorted(file.parents[1].name for file in folder.glob("*/data/metadata.json"))
        advice = f" It holds the datasets {inside!r:.200}: give one, or a list." if inside else ""
        raise ValueError(f"It is not a Minari dataset, which has a data/metadata.json.{advice}")
    with _reading("Its metadata.json"):
        metadata = dict(storages.read_raw_metadata(data))
        episodes, size = int(metadata["total_episodes"]), int(metadata["total_steps"])
    # Minari would make the env to find its spaces, and so import and call what env_spec names.
    if missing := [key for key in ("observation_space", "action_space") if key not in metadata]:
        raise ValueError(
            f"Its metadata.json has no {missing[0]}, and finding that would run the code that its "
            "env_spec names. If you trust that, add the spaces with Minari's serialize_space."
        )
    with _reading("It"):
        storage = storages.read(data)
    steps = _episodes(storage, episodes, size, with_masks)
    return Source(storage.observation_space, storage.action_space, True, size, steps)


def _episodes(storage: Any, count: int, size: int, with_masks: bool) -> Iterator[Steps]:
    episodes, total = iter(storage.get_episodes(range(count))), 0
    for number in range(count):
        with _reading(f"Episode {number}"):
            steps = _steps(next(episodes), storage, with_masks)
        total += len(steps.last)
        yield steps
    if total < size:
        raise ValueError(f"It is cut off: it has {total:,} of the {size:,} steps that it lists.")


def _steps(episode: dict[str, Any], storage: Any, with_masks: bool) -> Steps:
    length, space = len(episode["rewards"]), storage.observation_space
    if not length:
        raise ValueError("it has no steps")
    rows = {
        "observations": [get_at(episode["observations"], path) for path, _ in leaves(space)],
        "actions": [get_at(episode["actions"], path) for path, _ in leaves(storage.action_space)],
        "terminations": [episode["terminations"]],
    }
    for key, arrays in rows.items():
        if wrong := {*map(len, arrays)} - {length + (key == "observations")}:
            raise ValueError(f"it has {wrong.pop():,} {key} for {length:,} rewards")
    masks = (episode["infos"] or {}).get(MASK, ()) if with_masks else ()

    def observations(part: slice) -> Any:
        obs = unflatten(space, (array[part] for array in rows["observations"]))
        return {"observation": obs, MASK: masks[part]} if len(masks) == length + 1 else obs

    terminal = np.asarray(episode["terminations"], bool).reshape(length)
    reward = np.asarray(episode["rewards"], float).reshape(length)
    obs, next_obs = observations(slice(-1)), observations(slice(1, None))
    last = np.arange(length) == length - 1
    return Steps(obs, episode["actions"], reward, next_obs, terminal, last)


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, PermissionError, BlockingIOError, MemoryError):
        raise
    except Exception as error:  # damage surfaces as nearly any type
        raise ValueError(f"{what} is cut off or damaged: {str(error) or repr(error)}.") from None


class Writer:
    """Adds episodes to a new dataset, which is whole after each. The first one makes it."""

    def __init__(self, folder: Path, env: gym.Env[Any, Any], policy: str) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FileExistsError(f"{folder} is in use. Record into a new or empty folder.")
        _minari("dataset._storages.hdf5_storage")  # so that nobody plays first, and then finds out
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder.absolute()  # Minari cannot write to a relative path
        self._actions, space = env.action_space, env.observation_space
        self._has_masks = isinstance(space, WithInfoMask)
        self._obs: Space = get_at(space, ("observation",) * self._has_masks)
        self._storage: Any = None
        name = re.sub(r"[^-\w]+", "_", folder.resolve().name)
        self._metadata = {
            "dataset_id": name if is_id(name) else f"{name}-v0",
            "minari_version": need("minari", "minari").__version__,
            "algorithm_name": policy,
        }
        with suppress(TypeError, ValueError):  # a spec with functions in it has no JSON
            self._metadata |= {"env_spec": env.spec.to_json()} if env.spec else {}

    def add(self, episode: PlayedEpisode) -> None:
        fields, seen, infos = episode._asdict(), episode.observations, {}
        if self._has_masks:
            infos[MASK] = np.array([each[MASK] for each in seen])
            seen = [each["observation"] for each in seen]
        fields["observations"] = _batch(self._obs, seen)
        fields["actions"] = _batch(self._actions, episode.actions)
        buffer = _minari("data_collector").EpisodeBuffer(**fields, infos=infos)
        if self._storage is None:
            self._storage = _minari("dataset.minari_storage").MinariStorage.new(
                self._folder / "data", self._obs, self._actions, jpeg_encoding=False
            )
            self._storage.update_metadata(self._metadata)
        self._storage.update_episodes([buffer])


def _batch(space: Space, values: Sequence[Any]) -> Any:
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def _minari(module: str) -> Any:
    need("h5py", "minari")
    return need(f"minari.{module}", "minari")
