"""Libraries that only some of training needs."""

import importlib
from typing import Any

from xrl.utils._extras import install_command


def need(module: str, extra: str = "train") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module} ({error}). Run: {install_command(extra)}", name=error.name
        ) from None
