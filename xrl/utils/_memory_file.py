"""The file that every memory saves to: an `.npz` archive with a JSON header.

Files that users have saved must open in every later release. To change what is stored, raise
`VERSION`, go on reading the old versions, and add files of the new one to the tests.
"""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xrl.utils._arrays import Array
from xrl.utils._atomic_write import atomic_write

#: Only a memory of frames needs version 2, so the others still write 1.
FORMAT, VERSION = "xrl.memory", 2
PathLike = str | os.PathLike[str]


@dataclass
class SavedMemory:
    """A file's header and arrays. A memory makes one to save, and checks one to load."""

    header: dict[str, Any]
    arrays: dict[str, Array]

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """The array of that name, which has to have this shape and dtype."""
        found = self.arrays[name]
        if found.shape[1:] != shape[1:]:
            raise ValueError(f"its {name} has shape {found.shape[1:]}, this memory's {shape[1:]}")
        if found.dtype != dtype:
            raise ValueError(f"its {name} is {found.dtype}, this memory's {np.dtype(dtype)}")
        if found.shape != shape:
            raise ValueError(f"its {name} has {len(found)} rows, not {shape[0]}")
        return found

    def generator(self) -> np.random.Generator:
        """The random generator, in the state that it was saved in."""
        bits = np.random.PCG64()
        bits.state = self.header["rng"]
        return np.random.Generator(bits)


def new_generator(seed: int | None) -> np.random.Generator:
    """A memory's random generator. Without a seed, it is seeded from numpy's global one."""
    if seed is None:  # so that a script which calls `np.random.seed` repeats
        seed = int.from_bytes(np.random.bytes(16), "little")
    # PCG64 by name, because the file holds its state and numpy's default may change.
    return np.random.Generator(np.random.PCG64(seed))


def write(path: PathLike, kind: str, rng: np.random.Generator, saved: SavedMemory) -> None:
    """Save a memory and its generator, atomically. `kind` is checked by `read`."""
    header = {"format": FORMAT, "version": 1, "kind": kind, "rng": rng.bit_generator.state}
    text = json.dumps(header | saved.header).encode()
    arrays: dict[str, Any] = {"header": np.frombuffer(text, np.uint8), **saved.arrays}
    with atomic_write(path) as file:
        np.savez(file, **arrays)


@contextmanager
def read(path: PathLike, kind: str) -> Iterator[SavedMemory]:
    """Give the file's contents. An error raised inside the `with` gets the file's name."""
    prefix = f"Cannot load {os.fspath(path)}"
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = {
                    n.removesuffix(".npy"): _read_array(archive, n) for n in archive.namelist()
                }
            header = json.loads(arrays.pop("header").tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
        except Exception as error:  # zipfile and numpy's parser raise a dozen types
            raise ValueError(
                f"{prefix}: it is damaged, or is not a saved xrl memory ({error!r})."
            ) from error
    try:
        if header["version"] not in range(1, VERSION + 1):
            raise ValueError(
                f"its format version is {header['version']!r}, and this release reads up to "
                f"{VERSION}. Upgrade xrl"
            )
        if header["kind"] != kind:
            raise ValueError(f"its kind of memory is {header['kind']!r}, and this one's {kind!r}")
        yield SavedMemory(header, arrays)
    except KeyError as error:
        raise ValueError(f"{prefix}: it is damaged, and lacks {error}.") from error
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"{prefix}: {str(error).rstrip('.')}.") from error


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # zipfile verifies the checksum only once it reaches the end.
        if member.read(1) or array.dtype.kind not in "biuf":
            raise ValueError(f"{name} is not one array of numbers")
    return array
