"""Has the kernel tell whether a TCP connection's peer still answers."""

import ctypes
import socket
import struct
from math import ceil

from xrl.remote.system.libc import libc

_TCP_INFO = 11
# From `struct tcp_info`: retransmits, unanswered probes, and milliseconds since the last ACK.
_FIELDS = struct.Struct("=2xBB52xI")


def keep_alive(sock: socket.socket, seconds: float) -> None:
    """Have an idle connection fail once its peer has not answered for about `seconds`."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, min(ceil(seconds), 127))


def unanswered_for(fd: int) -> float:
    """Seconds for which the peer's kernel has not acknowledged what it was sent, or 0.

    The kernel of a paused process still answers, even once it has no room for more data.
    """
    info, size = ctypes.create_string_buffer(_FIELDS.size), ctypes.c_uint32(_FIELDS.size)
    if libc.getsockopt(fd, socket.IPPROTO_TCP, _TCP_INFO, info, ctypes.byref(size)):
        return 0.0
    retransmits, probes, since_ack = _FIELDS.unpack(info)
    # Probes grow minutes apart, and the latest one's answer may just be on its way.
    return since_ack / 1000 if retransmits or probes > 1 else 0.0
