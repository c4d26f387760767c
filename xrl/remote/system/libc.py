"""The C library, for the calls that some builds of Python lack.

conda-forge builds Python against an old glibc, so it has no `os.memfd_create`, `os.MFD_*` or
`fcntl.F_SEAL_*`, whatever the host has. The numbers in this package are Linux's own.
"""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a call, or the OSError that -1 stands for."""
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def flush_streams() -> None:
    """Write out what C code has printed. C buffers it when the output is a pipe."""
    libc.fflush(None)
