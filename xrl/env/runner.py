"""The client's side of one share: it sends calls, and mends the share when one fails."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

import xrl
from xrl.env.errors import Misfit, blame
from xrl.env.layout import Layout
from xrl.env.share import Block, Loss, Plan
from xrl.remote.exceptions import RemoteSerializeError


class Restarts:
    """How many restarts a vector env has left, and the seeds for them."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._seeds = np.random.SeedSequence()

    def follow(self, seeds: Sequence[int | None]) -> None:
        """Make the fresh seeds of a seeded run repeatable."""
        if all(isinstance(seed, int) and seed >= 0 for seed in seeds):
            self._seeds = np.random.SeedSequence([self.used, *seeds])  # type: ignore[list-item]

    def seed(self) -> int:
        return int(self._seeds.spawn(1)[0].generate_state(1)[0] >> 1)

    def take(self, error: xrl.RemoteError, envs: range) -> None:
        if isinstance(error, (Misfit, RemoteSerializeError)):
            raise blame(error, envs) from None
        if self.used == self.limit:
            advice = f"All {self.limit} restarts are used up." if self.limit else ""
            raise blame(
                error, envs, advice or "To rebuild failed envs, set max_restarts."
            ) from None
        self.used += 1


class Ticket:
    """One call to a share. After a fault it is made again, on the mended share."""

    __slots__ = ("actor", "args", "future", "indices", "method", "runner")

    def __init__(self, runner: "Runner", method: str, args: tuple[Any, ...], indices: Any) -> None:
        self.runner, self.method, self.args = runner, method, args
        self.indices: Sequence[int] = indices
        self.send()

    def send(self) -> None:
        self.actor = self.runner.actor
        self.future: xrl.Future[Any] = getattr(self.actor, self.method).future(*self.args)

    def discard(self) -> None:
        """Its failure, if it has one, needs no line in the log."""
        self.future.add_done_callback(_failed)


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
        # The latest block of the whole share, and any later one that each env was in.
        self._whole: Block | None = None
        self._later: dict[int, tuple[Block, int]] = {}
        self._is_built = True
        self._unmended: xrl.RemoteError | None = None

    def submit(self, method: str, *args: Any, indices: Sequence[int] | None = None) -> Ticket:
        ticket = Ticket(self, method, args, indices or self.envs)
        self.tickets.append(ticket)
        return ticket

    def take(self, ticket: Ticket) -> Block:
        block: Block = self.finish(ticket)
        self.tickets.remove(ticket)
        self._remember(ticket, block)
        return block

    def _remember(self, ticket: Ticket, block: Block) -> None:
        if ticket.method == "reset" and len(ticket.args[0]) < len(self.envs):
            self._later.update((i, (block, i - self.envs.start)) for i in ticket.args[0])
        elif ticket.indices is self.envs:
            self._whole, self._later = block, {}
        else:
            self._later.update((index, (block, row)) for row, index in enumerate(ticket.indices))

    def finish(self, ticket: Ticket) -> Any:
        while True:
            try:
                return ticket.future.get()
            except xrl.RemoteError as error:
                if ticket.method == "apply" and not isinstance(error, xrl.ActorDiedError):
                    # The caller asked for this, so it is no fault of the env's.
                    raise (
                        error if isinstance(error, AttributeError) else blame(error, self.envs)
                    ) from None
                if ticket.actor is self.actor:  # else an earlier ticket has replaced the actor
                    self._mend(error)
                ticket.send()

    def _mend(self, error: xrl.RemoteError) -> None:
        while True:
            self._unmended = error
            self._restarts.take(error, self.envs)
            try:
                self._rebuild(error)
                return
            except xrl.RemoteError as again:
                error = again

    def start_afresh(self) -> None:
        """Before a full reset: drop open calls, and mend a fault that was raised to the user."""
        while self.tickets:
            self.tickets.pop().discard()
        if self._unmended is not None:
            try:
                self._rebuild(self._unmended)
            except xrl.RemoteError as error:
                raise blame(error, self.envs) from None

    def _rebuild(self, error: xrl.RemoteError) -> None:
        index = error.progress
        if index is not None and not isinstance(error, xrl.ActorDiedError) and self._is_built:
            self.actor.rebuild(index, self._loss(index))
        else:
            for ticket in self.tickets:  # results that came in before the death still count
                if ticket.future.done() and not _failed(ticket.future):
                    self._remember(ticket, ticket.future.get())
            self._is_built = False
            xrl.kill(self.actor)
            self.actor = self._factory()
            self.actor.build(self._plan, {index: self._loss(index) for index in self.envs})
            self._is_built = True
        self._unmended = None

    def _loss(self, index: int) -> Loss:
        block, row = self._later.get(index) or (self._whole, index - self.envs.start)
        if block is None:
            return Loss(self._restarts.seed(), None, False, self.attributes[index])
        observation = self.layout.row(self.layout.join([block[0]]), row)
        over = (block[2][row] or block[3][row]) and self._plan.mode is not AutoresetMode.SAME_STEP
        return Loss(self._restarts.seed(), observation, not over, self.attributes[index])


def _failed(future: xrl.Future[Any]) -> bool:
    try:
        future.get()
    except xrl.RemoteError:
        return True
    return False
