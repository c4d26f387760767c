"""What a caller and a job exchange. The bodies are pickles, which only those two ever read."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from xrl.remote.system.memory import Bytes, Descriptor

# From a caller to a job. The message's number identifies the call.
CREATE: Final = 10
CALL: Final = 11
GET: Final = 12  # read an attribute
BARRIER: Final = 14  # does nothing, after the calls before it
CANCEL: Final = 15
SAVE: Final = 16
HAND_OVER: Final = 17  # save, and then run nothing more
OWNER: Final = 18  # the owner is on this channel, and holds the state with this number

# For lanes. A job tells them from other calls by `kind >= OPEN_LANE`.
OPEN_LANE: Final = 40
LANE_RESULT: Final = 41  # asks for the outcome of a lane's latest call
LANE_READY: Final = 42  # only within a job: a lane has a call waiting

# From a job to a caller.
RESULT: Final = 20
ERROR: Final = 21
METHOD: Final = 22  # answers GET: the attribute is a method
CANCELLED: Final = 23
# These are not the outcome of a call. A caller tells them by `kind >= STARTED`.
STARTED: Final = 24  # answers CANCEL: the call has begun
SHADOWED: Final = 25  # instance attributes now hide these methods
STATE: Final = 26  # to the owner: a CREATE request that would bring this instance back; numbered

#: About what a waiting call takes besides its bytes.
CALL_OVERHEAD: Final = 512


class Request(Struct, gc=False):
    """A call's pickle, its large arrays, and the shared memory of its `Ref`s."""

    body: Bytes = b""  # empty for a call that names nothing and passes nothing
    buffers: Sequence[Bytes] = ()
    blobs: Sequence[Descriptor] = ()


class Reply(Struct, gc=False):
    kind: int
    body: Bytes = b""
    buffers: Sequence[Bytes] = ()
