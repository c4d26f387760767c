"""From a class and its arguments to actors."""

import sys
from types import FrameType
from typing import Any

from xrl.remote import hosting
from xrl.remote.client import interface, waiting
from xrl.remote.client.future import Failure
from xrl.remote.client.handle import handle_class
from xrl.remote.client.options import Options
from xrl.remote.client.ref import pack
from xrl.remote.client.session import Backend, heavy_libraries
from xrl.remote.system import memory
from xrl.remote.wire import codec, settings
from xrl.remote.wire.messages import UNIT, ActorSpec, Demand


def start(
    client: Backend,
    cls: type,
    options: Options,
    name: str | None,
    count: int,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    wait: bool,
) -> list[Any]:
    if hosting.job is not None:
        _refuse_during_import(cls)
    if options.checkpoint_every and not options.max_restarts:
        raise ValueError("checkpoint_every saves a state for restarts, so set max_restarts too.")
    described = interface.describe(cls, options.wait)
    encoded = described.encode()
    parameters = interface.parameters(cls.__init__)  # type: ignore[misc]
    target = cls, list(described.methods)
    body, buffers, blobs = pack(target, args, kwargs, parameters, codec.dumps_afresh)
    request = client.add_code((body, [memory.private_copy(buffer) for buffer in buffers], blobs))
    amounts = (round(float(amount) * UNIT) for amount in (options.n_cpu, options.n_gpu))
    demand = Demand(*amounts, options.host, settings.python_version())  # type: ignore[call-arg, arg-type]
    links: list[Any] = []
    try:
        for index in range(count):
            spec = ActorSpec(
                id=settings.new_id(),
                session=client.session,
                owner=client.id,
                class_name=cls.__name__,
                demand=demand,
                name=name,
                index=index,
                max_memory=options.max_memory and float(options.max_memory),
                max_restarts=int(options.max_restarts),
                checkpoint_every=options.checkpoint_every and float(options.checkpoint_every),
                env_vars=dict(options.env_vars or {}),
                preload=heavy_libraries(),
                interface=encoded if name else b"",
            )
            links.append(client.create(spec, request))
        if wait:
            for future in waiting.as_completed([link.created for link in links]):
                future.get()
        elif name is not None:
            links[0].await_name()
    except BaseException:
        for link in links:
            link.end("was given up before it had started", 0)
            if link.failure is not None:
                link.failure.read = True  # the error being raised speaks for them all
            if isinstance(link.created._outcome, Failure):
                link.created._outcome.read = True
        raise
    return [handle_class(encoded)(link, owner=True) for link in links]


def _refuse_during_import(cls: type) -> None:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__") is not None:
            raise RuntimeError(
                f"{frame.f_code.co_filename}, line {frame.f_lineno}, creates a {cls.__name__} "
                "actor while it is imported. Each new actor would import it and create another. "
                'Move that line into a function, or under `if __name__ == "__main__":`.'
            )
        frame = frame.f_back
