"""A ready-made log for training scripts: the terminal, and `log.log` once it has a folder.

`debug`, `info`, `warning` (or `warn`), `error`, `critical`, `exception` and `log` take the same
arguments as `logging`'s functions. The levels `NOTSET`, `DEBUG`, `INFO`, `WARNING` (or `WARN`),
`ERROR` and `CRITICAL` are `logging`'s.
"""

import logging
import os
import sys
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARN, WARNING
from pathlib import Path

__all__ = [
    "CRITICAL",
    "DEBUG",
    "ERROR",
    "INFO",
    "NOTSET",
    "WARN",
    "WARNING",
    "auto_set_dir",
    "critical",
    "debug",
    "error",
    "exception",
    "get_dir",
    "info",
    "log",
    "setLevel",
    "set_dir",
    "set_level",
    "warn",
    "warning",
]

_FORMAT = logging.Formatter(
    "[%(asctime)s %(levelname)s %(filename)s:%(lineno)d] %(message)s", "%m-%d %H:%M:%S"
)


class _StdoutHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looks up stdout each time, because progress bars and notebooks replace it.
            print(self.format(record), flush=True)
        except Exception:
            self.handleError(record)


_logger = logging.getLogger("xrl.utils.logger")
_logger.propagate = False  # or a script that configures logging would see each line twice
_logger.setLevel(DEBUG)
_stdout_handler = _StdoutHandler()
_stdout_handler.setFormatter(_FORMAT)
_logger.addHandler(_stdout_handler)
_file: logging.FileHandler | None = None
_dir: str | None = None

debug, info, warning, error = _logger.debug, _logger.info, _logger.warning, _logger.error
critical, exception, log, warn = _logger.critical, _logger.exception, _logger.log, _logger.warning


def set_level(level: int | str) -> None:
    """Drop messages below this level: one of `logging`'s numbers, or a name such as "info"."""
    _logger.setLevel(level.upper() if isinstance(level, str) else level)


setLevel = set_level


def set_dir(dirname: str | os.PathLike[str]) -> None:
    """Also append to `log.log` in that folder, which is made if need be. Deletes nothing."""
    global _dir, _file
    Path(dirname).mkdir(parents=True, exist_ok=True)
    file = logging.FileHandler(Path(dirname, "log.log"), "a", "utf-8", errors="backslashreplace")
    file.setFormatter(_FORMAT)
    if _file:
        _logger.removeHandler(_file)
        _file.close()
    _logger.addHandler(file)
    _dir, _file = os.fspath(dirname), file


def get_dir() -> str | None:
    """The folder that was last given to `set_dir`, or None."""
    return _dir


def auto_set_dir(action: str | None = None) -> str:
    """Use `train_log/<script>`. PARL's `action` is accepted, and nothing is ever deleted."""
    script = getattr(sys.modules["__main__"], "__file__", None) or "interactive"
    dirname = os.path.join("train_log", Path(script).stem)
    set_dir(dirname)
    return dirname


def _folder() -> Path:
    """The log's folder, which a later `chdir` does not move."""
    return Path(_file.baseFilename).parent if _file else Path(auto_set_dir()).absolute()
