"""How a channel's message is laid out as ZeroMQ messages.

A small one is a single frame. A large one is a header, and then a ZeroMQ message for each chunk.
ZeroMQ passes a message on only once it has all of it, so this lets the sender copy one chunk while
earlier ones are encrypted, sent, decrypted and put in their place.
"""

import struct
import sys
from collections.abc import Iterator, Sequence

from xrl.remote.system import memory
from xrl.remote.system.memory import KEY_SIZE, Bytes

#: Larger bodies travel like buffers, on one host too.
SMALL_MESSAGE = 32 << 10
#: Small enough to stay in a core's cache, and never to stall the heartbeats of other sockets.
CHUNK = 256 << 10

# kind, number, how many blob keys follow, how many part sizes follow those
_HEADER = struct.Struct("<BQHI")

#: One ZeroMQ message.
Frames = Sequence[Bytes]
#: The kind, the number, the body, the buffers and the blobs' keys.
Message = tuple[int, int, Bytes, Sequence[Bytes], Sequence[bytes]]


def encode_small(kind: int, number: int, body: Bytes, keys: Sequence[bytes] = ()) -> bytes:
    """The one frame of a message with a short body and no buffers."""
    return b"".join((_HEADER.pack(kind, number, len(keys), 0), *keys, body))


def encode(
    kind: int, number: int, body: Bytes, buffers: Sequence[Bytes] = (), keys: Sequence[bytes] = ()
) -> list[Frames]:
    if not buffers and len(body) <= SMALL_MESSAGE:
        return [[encode_small(kind, number, body, keys)]]
    parts = [body, *buffers]
    sizes = struct.pack(f"<{len(parts)}Q", *map(len, parts))
    head = b"".join((_HEADER.pack(kind, number, len(keys), len(parts)), *keys, sizes))
    # The empty frame keeps a user's bytes from ever being read as a header.
    return [[head], *([b"", chunk] for chunk in chunks(parts))]


def chunks(parts: Sequence[Bytes]) -> Iterator[memoryview]:
    """The chunks of a large message, whose `parts` are its body and its buffers."""
    views = (memoryview(part) for part in parts)
    return (view[i : i + CHUNK] for view in views for i in range(0, len(view), CHUNK))


class Decoder:
    """Owns the message that is arriving on one channel."""

    def __init__(self) -> None:
        self._head: tuple[int, int, list[bytes]] = 0, 0, []
        self._parts: list[Bytes] = []
        #: The sizes of the parts that are not whole yet, last first, and how much the next has.
        self._sizes: list[int] = []
        self._filled = 0
        #: How many chunks have arrived of a message that is not whole yet.
        self.chunk_count = 0

    def add(self, frames: Frames) -> Message | None:
        """Take in one ZeroMQ message. Returns the channel's message, if that completes it."""
        if self._sizes:
            self._add_chunk(frames)
        else:
            (frame,) = frames
            head = bytes(frame)
            kind, number, key_count, part_count = _HEADER.unpack_from(head)
            if not (key_count or part_count):
                return kind, number, head[_HEADER.size :], (), []
            end = _HEADER.size + key_count * KEY_SIZE
            if end > len(head) or (part_count and end + 8 * part_count != len(head)):
                raise ValueError("the header has the wrong length")
            keys = [head[i : i + KEY_SIZE] for i in range(_HEADER.size, end, KEY_SIZE)]
            if not part_count:
                return kind, number, head[end:], (), keys
            self._head = kind, number, keys
            self._sizes = [*reversed(struct.unpack_from(f"<{part_count}Q", head, end))]
        while self._sizes and self._sizes[-1] == self._filled:
            if not self._sizes.pop():
                self._parts.append(bytearray())
            self._filled = 0
        if self._sizes:
            return None
        (kind, number, keys), (body, *buffers) = self._head, self._parts
        self._parts, self.chunk_count = [], 0
        return kind, number, body, buffers, keys

    def _add_chunk(self, frames: Frames) -> None:
        size, start = self._sizes[-1], self._filled
        marker, chunk = frames
        if len(marker) or len(chunk) != min(CHUNK, size - start) or size > sys.maxsize:
            raise ValueError("a chunk does not match the header")
        if size <= CHUNK:
            self._parts.append(bytearray(chunk))
        else:
            if not start:  # pages cost nothing until they are filled, so neither does a false size
                self._parts.append(memory.allocate(size))
            memoryview(self._parts[-1])[start : start + len(chunk)] = chunk
        self._filled += len(chunk)
        self.chunk_count += 1
