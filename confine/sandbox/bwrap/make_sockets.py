"""Makes sockets in a sandbox's network: `python -I -S make_sockets.py PID FD FAMILY TYPE COUNT`. They go out over FD.

A socket stays in the network namespace that it was made in, whoever uses it later.
"""

import _socket
import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701


def main(process: int, channel: int, family: int, kind: int, count: int) -> int:
    libc, network = ctypes.CDLL(None), os.open(f"/proc/{process}/ns/net", os.O_RDONLY)
    if libc.setns(fcntl.ioctl(network, _NS_GET_USERNS), 0) or libc.setns(network, 0):
        return 1
    rights = b"".join(_socket.socket(family, kind).detach().to_bytes(4, sys.byteorder) for _ in range(count))
    _socket.socket(fileno=channel).sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
