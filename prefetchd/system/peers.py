"""Who is at the other end of a Unix socket."""

import socket
import struct

_CREDENTIALS = struct.Struct("iII")


def peer_pid(sock: socket.socket) -> int:
    """Return the peer's pid as this process knows it, or 0 if it is in another container."""
    credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[0])
