"""Builds Gymnasium's batched infos, with most of the work done in the actors.

An actor turns its envs' infos into a column for each key. The client joins the columns, and, like
Gymnasium, lets the first value of a key decide the dtype. Most simulators give every env the same
few numbers, and those travel as one table.

Batching casts values, so a caller that wants each env's own dict asks for `unbatched` infos.
"""

import functools
import pickle
import struct
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import accumulate
from typing import Any

import numpy as np

#: For each key: the rows that have it, how the values are stored, and the values.
Columns = dict[Any, tuple[list[int], Any, Any]]
_NESTED, _OBJECTS = "nested", "objects"
_PLAIN = (int, float, bool)
#: A table, as `(schema, data)`; or columns; or None if every info is empty. The schema is the
#: pickled keys and types. These are plain tuples because they are pickled in every step.
PackedInfos = tuple[bytes, bytes] | Columns | None
#: Each env's own info, in order.
UnbatchedInfos = list[dict[Any, Any]]
_NUMBERS = (*_PLAIN, np.float64, np.float32, np.int64, np.int32, np.uint8)


def pack(infos: Sequence[dict[Any, Any]]) -> PackedInfos:
    """Pack one actor's infos for the client: as a table if they all have the same numbers."""
    if not any(infos):
        return None
    count, width = len(infos), len(infos[0])
    keys: list[Any] = []
    values: list[Any] = []
    for info in infos:
        keys += info
        values += info.values()
    types = [*map(type, values)]
    if keys == keys[:width] * count and types == types[:width] * count:
        schema, packer = _table(tuple(keys[:width]), tuple(types[:width]), count)
        try:
            return schema, packer.pack(*values)
        except struct.error:  # no table, or a whole number of more than 64 bits
            pass
    return _to_columns(enumerate(infos))


def unbatched(infos: Sequence[dict[Any, Any]]) -> UnbatchedInfos:
    """Each env's own info, in place of `pack`. Copied, since envs may all return one dict."""
    return [copy(info) if isinstance(info, dict) else {**(info or {})} for info in infos]


@functools.lru_cache(maxsize=256)
def _table(keys: tuple[Any, ...], types: tuple[type, ...], count: int) -> tuple[bytes, Any]:
    """The schema and the struct for `count` rows. If no table can hold them, the struct fails."""
    named = all(type(key) is str and key[:1] not in "_" and key != "final_obs" for key in keys)
    if not named or not all(kind in _NUMBERS for kind in types):
        return b"", struct.Struct("")
    codes = "".join(np.dtype(kind).char.replace("l", "q") for kind in types)
    return pickle.dumps((keys, types)), struct.Struct("=" + codes * count)


@functools.lru_cache(maxsize=256)
def _read_schema(schema: bytes) -> tuple[np.dtype[Any], list[tuple[str, str, type]]]:
    keys, types = pickle.loads(schema)
    fields = [(key, f"_{key}", kind) for key, kind in zip(keys, types, strict=True)]
    return np.dtype([(key, kind) for key, _, kind in fields]), fields


class InfoBatcher:
    """Makes the batched infos, from what `pack` gave each actor.

    It owns the buffer of the latest table, to reuse. `ActorVectorEnv` and `SharedStepper` call it.
    """

    def __init__(self) -> None:
        # The latest table's schema and bytes, and each entry of the infos as a view of those.
        self._schema, self._table = b"", bytearray()
        self._views: dict[str, Any] = {}

    def join(self, packed: Sequence[PackedInfos], sizes: Iterable[int]) -> dict[Any, Any]:
        """One batched dict. `sizes` is the number of envs behind each entry of `packed`."""
        schema = packed[0][0] if type(packed[0]) is tuple else b""
        tables = []
        for part in packed:
            if type(part) is not tuple or part[0] != schema:
                return _join_columns(packed, sizes)
            tables.append(part[1])
        table = b"".join(tables)
        if schema != self._schema or len(table) != len(self._table):
            self._allocate(schema, len(table))
        self._table[:] = table
        return {key: view.copy() for key, view in self._views.items()}

    def _allocate(self, schema: bytes, size: int) -> None:
        dtype, fields = _read_schema(schema)
        memory, views = bytearray(size), {}
        table = np.frombuffer(memory, dtype)
        for key, mask_key, _ in fields:
            views[key], views[mask_key] = table[key], np.ones(len(table), np.bool_)
        self._schema, self._table, self._views = schema, memory, views


def _join_columns(packed: Sequence[PackedInfos], sizes: Iterable[int]) -> dict[Any, Any]:
    infos: dict[Any, Any] = {}
    offsets = [0, *accumulate(sizes)]
    for part, offset in zip(packed, offsets, strict=False):
        columns = _unpack(*part) if isinstance(part, tuple) else part or {}
        _merge(infos, columns, offset, offsets[-1])
    return infos


def _unpack(schema: bytes, data: bytes) -> Columns:
    dtype, fields = _read_schema(schema)
    table = np.frombuffer(data, dtype)
    rows = list(range(len(table)))
    return {key: (rows, _OBJECTS, [*map(kind, table[key])]) for key, _, kind in fields}


def _to_columns(infos: Iterable[tuple[int, dict[Any, Any]]]) -> Columns:
    gathered: dict[Any, tuple[list[int], list[Any]]] = {}
    for row, info in infos:
        for key, value in info.items():
            if key in gathered:
                rows, values = gathered[key]
                rows.append(row)
                values.append(value)
            else:
                gathered[key] = [row], [value]
    return {
        key: (rows, *_encode_column(key, rows, values)) for key, (rows, values) in gathered.items()
    }


def _encode_column(key: Any, rows: list[int], values: list[Any]) -> tuple[Any, Any]:
    if key != "final_obs":
        first = values[0]
        if isinstance(first, dict) and all(isinstance(value, dict) for value in values):
            return _NESTED, _to_columns(zip(rows, values, strict=True))
        if (
            isinstance(first, np.number)
            and first.dtype.kind != "m"
            and len({*map(type, values)}) == 1
        ):
            return first.dtype.char, np.array(values).tobytes()  # numpy's scalars pickle slowly
    return _OBJECTS, values


def _merge(infos: dict[Any, Any], columns: Columns, offset: int, count: int) -> dict[Any, Any]:
    """Add one actor's columns, which start at row `offset`, to the infos of `count` envs."""
    for key, (rows, kind, values) in columns.items():
        mask_key = f"_{key}"
        if kind not in (_NESTED, _OBJECTS):
            values = np.frombuffer(values, kind)
        if key not in infos:
            infos[key] = {} if kind == _NESTED else _empty_column(key, values[0], count)
            infos[mask_key] = np.zeros(count, np.bool_)
        target = infos[key]
        if kind == _NESTED:
            _merge(target, values, offset, count)
        where: Any = slice(offset + rows[0], offset + rows[-1] + 1)
        if rows != list(range(rows[0], rows[-1] + 1)):
            where = [offset + row for row in rows]
        infos[mask_key][where] = True
        if kind != _NESTED:
            _assign(target, where, offset, rows, values)
    return infos


def _assign(target: Any, where: Any, offset: int, rows: list[int], values: Sequence[Any]) -> None:
    if isinstance(values, np.ndarray) and values.dtype == target.dtype and target.ndim == 1:
        target[where] = values
    else:
        for row, value in zip(rows, values, strict=True):
            target[offset + row] = value


def _empty_column(key: Any, first: Any, count: int) -> np.ndarray[Any, Any]:
    if key != "final_obs":
        if type(first) in _PLAIN or isinstance(first, np.number):
            return np.zeros(count, type(first))
        if isinstance(first, np.ndarray):
            return np.zeros((count, *first.shape), first.dtype)
    return np.full(count, None, object)
