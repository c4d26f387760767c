"""What a caller and a job exchange. The bodies are pickles, which only those two ever read."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct

from xrl.remote.system.memory import Bytes, Descriptor

# From a caller to a job. The message's number identifies the call.
CREATE: Final = 10
CALL: Final = 11
GET: Final = 12  # read an attribute
APPLY: Final = 13  # call the first argument on the instance
BARRIER: Final = 14  # does nothing, after the calls before it
CANCEL: Final = 15
SAVE: Final = 16
HAND_OVER: Final = 17  # save, and then run nothing more
OWNER: Final = 18  # the owner is on this channel, and holds the state with this number
CALLER: Final = 19  # opens a channel between hosts; the body is the id of the caller's client
STREAM: Final = 31  # call a generator method: `ITEM`s follow, and then an outcome
CONSUMED: Final = 32  # the caller has read so many more items of this stream

# For lanes. A job tells them from other calls by `kind >= OPEN_LANE`.
OPEN_LANE: Final = 40
LANE_RESULT: Final = 41  # asks for the outcome of a lane's latest call
LANE_READY: Final = 42  # only within a job: a lane has a call waiting
# What a lane's packet begins with. A reply may instead be a pickle, which is its result.
LANE_CALL: Final = b"."  # the data follow
LANE_COLLECT: Final = b"?"  # the outcome must be asked for, by LANE_RESULT
LANE_WAKE: Final = b"!"  # the packet may be in the mailbox

# From a job to a caller.
RESULT: Final = 20
ERROR: Final = 21
METHOD: Final = 22  # answers GET: the attribute is a method
CANCELLED: Final = 23
# These are not the outcome of a call. A caller tells them by `kind >= STARTED`.
STARTED: Final = 24  # the call has left the queue. It answers CANCEL, and is sent for large calls
SHADOWED: Final = 25  # instance attributes now hide these methods
STATE: Final = 26  # to the owner: a CREATE request that would bring this instance back; numbered
ITEM: Final = 27

#: A generator pauses once its caller has this many items, or bytes, that are not `CONSUMED`.
READ_AHEAD_ITEMS: Final = 16
READ_AHEAD_BYTES: Final = 32 << 20

PICKLED_NONE: Final = b"\x80\x05N."

#: About what a waiting call takes besides its bytes.
CALL_OVERHEAD: Final = 512


class Request(Struct, gc=False):
    """A call's pickle, its large arrays, and the shared memory of its `Ref`s."""

    body: Bytes = b""  # empty for a call that names nothing and passes nothing
    buffers: Sequence[Bytes] = ()
    blobs: Sequence[Descriptor] = ()
    #: What stays with the caller until the call is over: futures, and `Ref`s on other hosts.
    held: Sequence[object] = ()


class Reply(Struct, gc=False):
    kind: int
    body: Bytes = b""
    buffers: Sequence[Bytes] = ()
    #: The `Ref`s in the value. Between hosts only their keys travel.
    blobs: Sequence[Any] = ()


def size(body: Bytes, buffers: Sequence[Bytes]) -> int:
    return len(body) + sum(map(len, buffers))
