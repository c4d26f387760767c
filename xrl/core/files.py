"""State dicts on disk: written atomically, checked for damage, and read without running code."""

import io
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from xrl.utils._atomic_write import atomic_write
from xrl.utils._extras import OLDEST_TORCH, install_command

StrPath = str | os.PathLike[str]


def write(path: StrPath, state: Any) -> None:
    """Save a state atomically. One that `read` could not load raises `TypeError`."""
    # torch's writer turns a full disk into an obscure RuntimeError, so we do the writing.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    buffer.seek(0)
    try:
        torch.load(buffer, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise TypeError(
            f"{path} was not saved, since it could not be restored: a state may hold only "
            "tensors and plain Python values, and no numpy values or other objects."
        ) from error
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())


def read(path: StrPath, map_location: Any = None) -> Any:
    """Load a state, onto the CPU by default. A damaged or unsafe file raises `ValueError`."""
    # Not a ValueError, which would mean a damaged file. torch compares this string as a version.
    if torch.__version__ < OLDEST_TORCH:
        raise ImportError(
            f"{path} was not loaded: under torch {torch.__version__} a crafted file can run code "
            f"(CVE-2026-24747). Run: {install_command('torch')}",
            name="torch",
        )
    data = Path(path).read_bytes()
    try:
        _check_archive(data)
        return torch.load(io.BytesIO(data), map_location=map_location or "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"{path} holds objects other than tensors and plain values, and loading them could "
            "run code. Save model.state_dict() in place of the model."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # damage surfaces as nearly any type
        raise ValueError(f"{path} is damaged, or is not a saved state dict: {error}") from error


def _check_archive(data: bytes) -> None:
    # Some versions of torch run code from its older formats and from TorchScript regardless.
    if not data.startswith(b"PK\x03\x04"):
        raise ValueError("it is not the zip archive that torch.save writes")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith("/constants.pkl"):
                raise ValueError("it is a TorchScript program")
            # torch never verifies the checksums that it writes. It can be told to write zeros.
            if entry.CRC:
                archive.read(entry)
