"""The client's side of one share: it sends calls, and mends the share when one fails."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

import xrl
from xrl.env.errors import Misfit, StepTimeout, blame
from xrl.env.express import Express
from xrl.env.layout import Layout
from xrl.env.share import Block, Loss, Plan
from xrl.remote.exceptions import RemoteDeserializeError, RemoteSerializeError

log = logging.getLogger("xrl")

#: The env works, but what it returns cannot be used. A new one would return the same.
_UNMENDABLE = (Misfit, RemoteSerializeError, RemoteDeserializeError)
#: Without a limit, max_restarts=-1 would spin for ever on an env that can no longer start.
_MOST_TRIES = 50


class Restarts:
    """How many restarts a vector env has left, and the seeds for them."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._seeds = np.random.SeedSequence()

    def follow(self, seeds: Sequence[int | None]) -> None:
        """Make the fresh seeds of a seeded run repeatable."""
        if all(isinstance(seed, int) and seed >= 0 for seed in seeds):
            self._seeds = np.random.SeedSequence([self.used, *seeds])  # type: ignore[arg-type]

    def seed(self) -> int:
        return int(self._seeds.spawn(1)[0].generate_state(1)[0] >> 1)

    def take(self, error: xrl.RemoteError, envs: range, tries: int) -> None:
        """Spend a restart on `error`, or raise it."""
        if isinstance(error, _UNMENDABLE):
            advice = ""
        elif not self.limit:
            advice = "To rebuild failed envs, set max_restarts."
        elif self.used == self.limit:
            advice = f"All {self.limit} restarts are used up."
        elif tries >= _MOST_TRIES:
            advice = f"It has failed {tries} times in a row, so rebuilding does not mend it."
        else:
            self.used += 1
            log.warning("%s", blame(error, envs, f"Rebuilding (restart {self.used})."))
            return
        raise blame(error, envs, advice) from None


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


class _ExpressTicket(Ticket):
    """A step that went by lane. After a fault it is made again as an ordinary call."""

    __slots__ = ()

    def __init__(self, runner: "Runner", express: Any, actions: Any) -> None:
        self.runner, self.actor, self.indices = runner, runner.actor, runner.envs
        self.method, self.future = "step", express
        if not actions.dtype.isnative:
            actions = actions.astype(actions.dtype.newbyteorder("="))
        self.args = None, actions.dtype.char, actions.tobytes()
        express.start(*self.args[1:])

    def discard(self) -> None:
        if not isinstance(self.future, Express):
            super().discard()


class Runner:
    def __init__(self, actor: Any, factory: Any, plan: Plan, restarts: Restarts) -> None:
        self.actor, self.envs = actor, plan.envs
        self.rows = slice(plan.envs.start, plan.envs.stop)
        self.layout: Layout
        self.spaces: tuple[Any, Any]
        self._express: Express | None = None
        self._express_to = None
        #: What `set_attr` has set, for each env. A rebuilt env gets it again.
        self.attributes: dict[int, dict[str, Any]] = {index: {} for index in plan.envs}
        #: Steps and resets whose blocks have not been taken.
        self.tickets: list[Ticket] = []
        self._factory, self._plan, self._restarts = factory, plan, restarts
        # The latest block of the whole share, and any later one that each env was in.
        self._whole: Block | None = None
        self._later: dict[int, tuple[Block, int]] = {}
        # What must be rebuilt: the whole actor, or some of its envs.
        self._is_lost = False
        self._broken: set[int] = set()

    def submit(self, method: str, *args: Any, indices: Sequence[int] | None = None) -> Ticket:
        ticket = Ticket(self, method, args, indices or self.envs)
        self.tickets.append(ticket)
        return ticket

    def step(self, columns: list[Any]) -> Ticket:
        """Start a step of the whole share, by the quickest way there is."""
        if self._express_to is not self.actor:
            self._express = Express.open(self.actor, len(self.envs), *self.spaces)
            self._express_to = self.actor
        if self._express is None:
            return self.submit("step", None, *Layout.cut(columns, self.rows))
        ticket = _ExpressTicket(self, self._express, columns[0][self.rows])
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
        culprits: list[int | None] = []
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
                    self._mend(error, culprits)
                    if ticket.method == "reset" and error.progress in ticket.args[0]:
                        ticket.args[0][error.progress] = None  # that seed may be the cause
                ticket.send()

    def _mend(self, error: xrl.RemoteError, culprits: list[int | None]) -> None:
        while True:
            self._note(error)
            culprits.append(error.progress)
            self._restarts.take(error, self.envs, culprits.count(error.progress))
            try:
                self._rebuild()
                return
            except xrl.RemoteError as again:
                error = again

    def _note(self, error: xrl.RemoteError) -> None:
        if isinstance(error, _UNMENDABLE):
            return
        # The worker may be about to kill an actor that was late. That must not be a second fault.
        if error.progress is None or isinstance(error, (xrl.ActorDiedError, StepTimeout)):
            self._is_lost = True
        else:
            self._broken.add(error.progress)

    def start_afresh(self) -> None:
        """Before a full reset: drop open calls, and rebuild whatever has failed."""
        if self._express is not None and not self._express.done():
            self._express_to = None  # Ctrl-C may have left it half-started
        while self.tickets:
            # The reset would queue behind these anyway, and they may hold faults not yet seen.
            try:
                self.tickets[0].future.get()
            except xrl.RemoteError as error:
                if self.tickets[0].actor is self.actor:
                    self._note(error)
            del self.tickets[0]
        while self._is_lost or self._broken:
            was_lost = self._is_lost
            try:
                self._rebuild()
            except xrl.RemoteError as error:
                self._note(error)
                if was_lost or not self._is_lost:  # else a new actor is still worth a try
                    raise blame(error, self.envs) from None

    def _rebuild(self) -> None:
        if self._is_lost:
            for ticket in self.tickets:  # results that came in before the death still count
                if ticket.future.done() and not _failed(ticket.future):
                    self._remember(ticket, ticket.future.get())
            xrl.kill(self.actor)
            self.actor = self._factory()
            self.actor.build(self._plan, {index: self._loss(index) for index in self.envs})
        else:
            for index in sorted(self._broken):
                self.actor.rebuild(index, self._loss(index))
        self._is_lost, self._broken = False, set()

    def _loss(self, index: int) -> Loss:
        block, row = self._later.get(index) or (self._whole, index - self.envs.start)
        if block is None:
            return Loss(self._restarts.seed(), None, False, self.attributes[index])
        observation = self.layout.row(self.layout.join([*zip(block[5:])], len(block[1])), row)
        over = (block[1][row] or block[2][row]) and self._plan.mode is not AutoresetMode.SAME_STEP
        return Loss(self._restarts.seed(), observation, not over, self.attributes[index])


def _failed(future: xrl.Future[Any]) -> bool:
    try:
        future.get()
    except xrl.RemoteError:
        return True
    return False
