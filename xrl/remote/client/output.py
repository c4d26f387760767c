"""What a client shows its user, and the side threads that keep that off the path of a call."""

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue


class _DefaultHandler(logging.Handler):
    """Prints xrl's messages until the program sets logging up for itself."""

    is_xrl_default = True

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            with suppress(Exception):
                sys.stderr.write(f"xrl: {self.format(record)}\n")


log = logging.getLogger("xrl.remote")
log.addHandler(_DefaultHandler())


def inform(message: str) -> None:
    """Log at INFO. A program that has not set logging up sees the message all the same."""
    if logging.root.handlers or log.level or log.isEnabledFor(logging.INFO):
        log.info("%s", message)
    elif logging.root.manager.disable < logging.INFO:
        log.handle(log.makeRecord(log.name, logging.INFO, __file__, 0, message, (), None))


def show_output(label: str, stream: int, data: bytes) -> None:
    lines = data.decode(errors="replace").removesuffix("\n").split("\n")
    # Of a line that redraws itself, such as a progress bar, only the last state is worth showing.
    latest = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
    text = "".join(f"({label}) {line}\n" for line in latest)
    target = sys.stdout if stream == 1 else sys.stderr
    with suppress(OSError, ValueError, AttributeError):  # closed, or never there
        encoding = target.encoding or "utf-8"
        target.write(text.encode(encoding, "replace").decode(encoding))
        target.flush()


class SerialExecutor(threading.Thread):
    """Runs functions in order on a thread, which starts with the first of them.

    It overrides `run`, which ipykernel 6 patches to tie a thread's output to the starting cell.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self._tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def post(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)
        if self.ident is None:
            with suppress(RuntimeError):  # the interpreter is ending; `finish` runs it instead
                self.start()

    def run(self) -> None:
        while (task := self._tasks.get()) is not None:
            # A sys.exit would end only this thread, and every later `await` would hang.
            run_logged(task, BaseException)
            del task

    def finish(self, timeout: float) -> None:
        self._tasks.put(None)
        if self.ident is None:
            self.run()
        elif self is not threading.current_thread():
            self.join(timeout)


def run_logged(task: Callable[[], object], caught: type[BaseException] = Exception) -> None:
    try:
        task()
    except caught:
        log.exception("A callback failed.")
