"""Creates actors from a class and its arguments, and returns their handles."""

from functools import partial
from typing import Any

import msgspec

from xrl.remote import job_context, settings
from xrl.remote.client import class_info, waiting
from xrl.remote.client.failure import NameInUse
from xrl.remote.client.handle import find_named, handle_class
from xrl.remote.client.options import Naming, Options
from xrl.remote.client.output import log
from xrl.remote.client.request import pack
from xrl.remote.client.run_log import active_run
from xrl.remote.client.session import AnyClient, heavy_libraries
from xrl.remote.exceptions import RemoteError
from xrl.remote.program.modules import importing_frame, own_modules
from xrl.remote.protocol.master_messages import (
    UNIT,
    ActorSpec,
    Demand,
    Group,
    Placement,
    Scheduling,
)
from xrl.remote.serialize import codec
from xrl.remote.system import memory


def start(
    client: AnyClient,
    cls: type,
    options: Options,
    naming: Naming,
    count: int,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    wait: bool,
) -> list[Any]:
    # A detached actor is waited for, since only its creator can build it.
    create = partial(
        _create, client, cls, options, naming, count, args, kwargs, wait or naming.detached
    )
    while naming.get_if_exists and naming.name is not None:
        if living := find_named(naming.name, naming.detached):
            if (found := living._xrl_class.class_name) != cls.__name__:
                raise TypeError(
                    f"The actor named {naming.name!r} is a {found}, not a {cls.__name__}. "
                    "Choose another name, or end that actor."
                )
            return [living]
        try:
            return create()
        except NameInUse as error:  # another process was quicker
            if isinstance(error, RemoteError):  # or the constructor raised it, about another name
                raise
    return create()


def _create(
    client: AnyClient,
    cls: type,
    options: Options,
    naming: Naming,
    count: int,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    wait: bool,
) -> list[Any]:
    name, program = naming.name, client.holder.program
    if naming.detached:
        program = f"{'submitted run' if naming.command else 'detached actor'} {name!r}"
    if job_context.job is not None and (frame := importing_frame()):
        raise RuntimeError(
            f"{frame.f_code.co_filename}, line {frame.f_lineno}, creates a {cls.__name__} "
            "actor while it is imported. Each new actor would import it and create another. "
            'Move that line into a function, or under `if __name__ == "__main__":`.'
        )
    if options.checkpoint_every and not options.max_restarts:
        raise ValueError("checkpoint_every saves a state for restarts, so set max_restarts too.")
    described = class_info.describe(cls, options.wait)
    encoded = msgspec.msgpack.encode(described)
    scheduling, limit = None, options.max_concurrency and int(options.max_concurrency)
    if limit or described.has_batched_methods:
        scheduling = Scheduling(limit, described.has_async_methods)
    parameters = class_info.parameters(cls.__init__)  # type: ignore[misc]
    target = cls, list(described.methods)
    own_modules()  # first, since it decides which modules travel by value
    request = pack(target, args, kwargs, parameters, codec.dumps_uncached)
    request.buffers = [*map(memory.private_copy, request.buffers)]
    request = client.add_program(request)
    demand, group = _demand(options), _group(options, count)
    if naming.command:  # only text is sent to it, so any Python will do
        demand = msgspec.structs.replace(demand, python="")
    # Chosen first, so that `abort` finds an actor even if Ctrl-C lands before it is in `links`.
    ids = [settings.new_id() for _ in range(count)]
    links: list[Any] = []
    specs = []
    try:
        for index, actor in enumerate(ids):
            spec = ActorSpec(
                id=actor,
                session=client.session_info.session,
                owner=client.id,
                class_name=cls.__name__,
                demand=demand,
                scheduling=scheduling,
                run=_run_id(client),
                name=name,
                index=index,
                group=group,
                max_memory=options.max_memory and float(options.max_memory),
                max_restarts=int(options.max_restarts),
                checkpoint_every=options.checkpoint_every and float(options.checkpoint_every),
                env_vars=dict(options.env_vars or {}),
                preload=heavy_libraries(),
                interface=encoded if name else b"",
                program_env_vars=dict(client.session_info.env_vars),
                detached=naming.detached,
                command=naming.command,
                user=client.holder.user,
                program=program,
            )
            specs.append(spec)
        links += client.create_all(specs, request)
        if wait:
            for future in waiting.as_completed([link.created for link in links]):
                future.get()
        elif name is not None:
            links[0].await_name()
        if naming.detached and client.address != settings.INLINE:
            links[0].await_next_owner()
        if naming.detached and (
            client.address == settings.INLINE or settings.is_private(client.address)
        ):
            log.warning(
                "%s is detached, but ends with this program: no cluster was given to outlive it.",
                links[0].label,
            )
        return [handle_class(encoded)(link, owner=True) for link in links]
    except BaseException:
        client.abort(ids)
        for link in links:  # one error is being raised, so log none of the others
            for failure in (link.calls.refusal, link.created._failure):
                if failure is not None:
                    failure.read = True
        raise


def _run_id(client: AnyClient) -> str:
    """The trainer's run, else that of the actor that we are in, else the program's own."""
    run, job = active_run.get(), job_context.job
    return run.id if run else job.spec.run if job else client.id


def _demand(options: Options) -> Demand:
    cpu, gpu = (round(float(amount) * UNIT) for amount in (options.n_cpu, options.n_gpu))
    resources = tuple((name, round(n * UNIT)) for name, n in (options.resources or {}).items())
    return Demand(cpu, gpu, options.host, settings.python_version(), resources)


def _group(options: Options, count: int) -> Group | None:
    placement = Placement(options.placement) if options.placement else None
    return Group(settings.new_id(), count, placement) if count > 1 else None
