"""Which log records a program shows, so that its actors show the same ones."""

from typing import NamedTuple


class Levels(NamedTuple):
    #: Each logger's own level. The root's name is "".
    loggers: dict[str, int]
    #: For each logger that has handlers, the lowest level that any of them takes.
    handlers: dict[str, int]
    disabled: int


#: In a job, the levels of the program's handlers. The handlers themselves are not sent.
_inherited_handlers: dict[str, int] = {}


def capture() -> Levels:
    import logging

    levels = Levels({}, dict(_inherited_handlers), logging.root.manager.disable)
    for name, logger in [("", logging.root), *logging.root.manager.loggerDict.copy().items()]:
        if isinstance(logger, logging.Logger):  # and not a placeholder for one
            if logger.level != (logging.NOTSET if name else logging.WARNING):
                levels.loggers[name] = logger.level
            shown = [h for h in logger.handlers if type(h) is not logging.NullHandler]
            if taken := [h.level for h in shown if not hasattr(h, "is_xrl_default")]:
                levels.handlers[name] = min(taken)
    return levels


def apply(levels: Levels) -> None:
    """No handler is added, because `logging.basicConfig` in the actor would then do nothing."""
    if not any(levels):
        return
    import logging

    def is_shown(record: logging.LogRecord) -> bool:
        parts = record.name.split(".")
        names = (".".join(parts[:count]) for count in range(len(parts) + 1))
        taken = [levels.handlers[name] for name in names if name in levels.handlers]
        return record.levelno >= min([*taken, logging.WARNING])

    for name, level in levels.loggers.items():
        logging.getLogger(name).level = level
    logging.disable(levels.disabled)  # which also clears each logger's cached level
    _inherited_handlers.update(levels.handlers)
    if logging.lastResort is not None:  # it prints the records that find no handler
        logging.lastResort.setLevel(logging.NOTSET)
        logging.lastResort.addFilter(is_shown)
