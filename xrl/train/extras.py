"""Libraries that only some of training needs."""

import importlib
from typing import Any


def need(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}: pip install 'xrl[train]' ({error}).", name=error.name
        ) from None
