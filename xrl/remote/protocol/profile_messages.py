"""How `xrl profile` asks a job, through its worker, where its time goes."""

from typing import Annotated

import msgspec
from msgspec import Meta

from xrl.remote.protocol.master_messages import Message, Record

#: Stands for all the threads that run the actor's calls.
CALLS = "calls"


class AskSamples(Message):
    """Answered by `Samples`, after that long. A longer profile is made of several."""

    actor: str
    seconds: Annotated[float, Meta(gt=0, le=5)]


class Function(msgspec.Struct, array_like=True, gc=False, frozen=True):
    name: str
    file: str = ""
    line: int = 0


#: The whole stack while no call runs, and the outermost function while xrl's own code does.
IDLE, OVERHEAD = Function("(waiting for a call)"), Function("(xrl receiving or answering a call)")


class StackTime(Record):
    thread: str
    stack: list[int]  # places in `Samples.functions`, outermost first
    seconds: float


class Samples(Message):
    seconds: float
    count: int
    functions: list[Function]
    stacks: list[StackTime]
