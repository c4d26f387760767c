"""The client's side of one share: it sends calls, and mends the share when one fails."""

from collections.abc import Sequence
from typing import Any

from gymnasium.vector import AutoresetMode

import xrl
from xrl.env.errors import StepTimeout, blame
from xrl.env.parallel.env_actor import Block, Loss, Plan
from xrl.env.parallel.restarts import UNMENDABLE, Restarts
from xrl.env.parallel.space_codec import Layout


class Ticket:
    """One call to a share. After a fault it is made again, on the mended share."""

    #: None while the call is held back, until the share has been mended.
    future: xrl.Future[Any] | None
    #: None until the call has succeeded.
    result: Any = None
    #: The env at fault, for each time that the call or a repair for it has failed.
    culprits: tuple[int | None, ...] = ()

    def __init__(
        self,
        runner: "Runner",
        method: str,
        args: tuple[Any, ...],
        indices: Any,
        under_way: Any = None,
    ) -> None:
        self.runner, self.method, self.args = runner, method, args
        self.indices: Sequence[int] = indices
        self.future = under_way
        if under_way is not None:
            self.actor = under_way.actor
        elif runner.repair is None:
            self.send()

    def send(self) -> xrl.Future[Any]:
        self.actor = self.runner.actor
        self.future = future = getattr(self.actor, self.method).future(*self.args)
        return future  # type: ignore[no-any-return]

    def awaited(self) -> xrl.Future[Any]:
        """What must finish before `Runner.advance` can take this call further."""
        return self.runner.repair or self.future or self.send()


class Runner:
    def __init__(self, actor: Any, factory: Any, plan: Plan, restarts: Restarts) -> None:
        self.actor, self.envs = actor, plan.envs
        self.rows = slice(plan.envs.start, plan.envs.stop)
        self.layout: Layout
        #: What `set_attr` has set, for each env. A rebuilt env gets it again.
        self.attributes: dict[int, dict[str, Any]] = {index: {} for index in plan.envs}
        #: Steps and resets whose blocks have not been taken.
        self.tickets: list[Ticket] = []
        self._factory, self._plan, self._restarts = factory, plan, restarts
        #: The latest block of the whole share, and any later one that each env was in.
        self.latest: tuple[Block | None, dict[int, tuple[Block, int]]] = None, {}
        # What must be rebuilt: the whole actor, or some of its envs.
        self._is_lost = False
        self._broken: set[int] = set()
        #: The call that is rebuilding them. It is a future so that `recv` can keep its timeout.
        self.repair: xrl.Future[Any] | None = None

    def submit(self, method: str, *args: Any, indices: Sequence[int] | None = None) -> Ticket:
        ticket = Ticket(self, method, args, indices or self.envs)
        self.tickets.append(ticket)
        return ticket

    def step(self, columns: list[Any], under_way: Any = None) -> None:
        """Start a step of the whole share, or take charge of one that is `under_way`."""
        args = None, *Layout.cut(columns, self.rows)
        self.tickets.append(Ticket(self, "step", args, self.envs, under_way))

    def take(self, ticket: Ticket) -> Block:
        block: Block = self.finish(ticket)
        self.tickets.remove(ticket)
        self._remember(ticket, block)
        return block

    def _remember(self, ticket: Ticket, block: Block) -> None:
        later = self.latest[1]
        if ticket.method == "reset" and len(ticket.args[0]) < len(self.envs):
            later.update((i, (block, i - self.envs.start)) for i in ticket.args[0])
        elif ticket.indices is self.envs:
            self.latest = block, {}
        else:
            later.update((index, (block, row)) for row, index in enumerate(ticket.indices))

    def finish(self, ticket: Ticket) -> Any:
        while ticket.result is None:
            self.advance(ticket)
        return ticket.result

    def advance(self, ticket: Ticket) -> None:
        """Wait for `ticket.awaited()`, and then start whatever must follow it."""
        future = ticket.awaited()
        try:
            result = future.get()
        except xrl.RemoteError as error:
            if future is self.repair:
                self.repair = None
                self._mend(ticket, error)
            else:
                self._on_failure(ticket, error)
        else:
            if future is self.repair:
                self._on_repaired()
            else:
                ticket.result = result

    def _on_failure(self, ticket: Ticket, error: xrl.RemoteError) -> None:
        is_repeat = error.progress is not None and error.progress in ticket.culprits
        if ticket.method == "apply" and (is_repeat or not isinstance(error, xrl.ActorDiedError)):
            # The caller asked for this, so it is no fault of the env's.
            raise (
                error if isinstance(error, AttributeError) else blame(error, self.envs)
            ) from None
        if ticket.actor is self.actor:  # else an earlier ticket has replaced the actor
            self._mend(ticket, error)
            if ticket.method == "reset" and error.progress in ticket.args[0]:
                ticket.args[0][error.progress] = None  # that seed may be the cause
        ticket.future = None

    def _mend(self, ticket: Ticket, error: xrl.RemoteError) -> None:
        self._note(error)
        ticket.culprits += (error.progress,)
        self._restarts.take(error, self.envs, ticket.culprits.count(error.progress))
        self.repair = self._rebuild()

    def _on_repaired(self) -> None:
        self.repair, self._is_lost, self._broken = None, False, set()
        for ticket in self.tickets:
            if ticket.future is None:
                ticket.send()

    def _note(self, error: xrl.RemoteError) -> None:
        if isinstance(error, UNMENDABLE):
            return
        # The worker may be about to kill an actor that was late. That must not be a second fault.
        if error.progress is None or isinstance(error, (xrl.ActorDiedError, StepTimeout)):
            self._is_lost = True
        else:
            self._broken.add(error.progress)

    def start_afresh(self) -> None:
        """Before a full reset: drop open calls, and rebuild whatever has failed."""
        discard(self.repair)  # it is made again below
        self.repair = None
        while self.tickets:
            # The reset would queue behind these anyway, and they may hold faults not yet seen.
            ticket = self.tickets[0]
            if ticket.future and (error := _failure(ticket.future)) and ticket.actor is self.actor:
                self._note(error)
            del self.tickets[0]
        while self._is_lost or self._broken:
            was_lost = self._is_lost
            if error := _failure(self._rebuild()):
                self._note(error)
                if was_lost or not self._is_lost:  # else a new actor is still worth a try
                    raise blame(error, self.envs)
            else:
                self._on_repaired()

    def _rebuild(self) -> Any:
        """Start rebuilding whatever has failed, and give the future of that."""
        if not self._is_lost:
            return self.actor.rebuild.future({i: self._loss(i) for i in sorted(self._broken)})
        for ticket in self.tickets:  # results that came in before the death still count
            future = ticket.future
            if isinstance(future, xrl.Future) and future.done() and not _failure(future):
                self._remember(ticket, future.get())
        xrl.kill(self.actor)
        self.actor = self._factory()
        return self.actor.build.future(self._plan, {i: self._loss(i) for i in self.envs})

    def _loss(self, index: int) -> Loss:
        whole, later = self.latest
        block, row = later.get(index) or (whole, index - self.envs.start)
        seed = self._restarts.seed(index)
        if block is None:
            return Loss(seed, None, False, self.attributes[index])
        observation = self.layout.row(self.layout.join([*zip(block[4:])], len(block[1])), row)
        over = (block[1][row] or block[2][row]) and self._plan.mode is not AutoresetMode.SAME_STEP
        return Loss(seed, observation, not over, self.attributes[index])


def discard(future: object) -> None:
    """Its failure, if it has one, needs no line in the log."""
    if isinstance(future, xrl.Future):
        future.add_done_callback(_failure)


def _failure(future: xrl.Future[Any]) -> xrl.RemoteError | None:
    try:
        future.get()
    except xrl.RemoteError as error:
        return error.with_traceback(None)  # its frames would keep the actor's handle alive
    return None
