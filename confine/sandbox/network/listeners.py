"""Asks Linux which sockets listen on a port, and whose they are."""

import ipaddress
import os
import pwd
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from confine.policy.given.environment import WORKER_MARK
from confine.policy.network import Address, plain
from confine.policy.places import read_link

DIAGNOSTICS = (socket.AF_NETLINK, socket.SOCK_DGRAM, 4)
"""The kind of socket to ask with. It answers for the network namespace in which it was made."""
_BY_FAMILY, _DUMP, _DONE = 20, 0x301, 3
_STATES = {socket.IPPROTO_TCP: 1 << 10, socket.IPPROTO_UDP: 0xFFFF}  # listening, and any
_HEADER = struct.Struct("IHH8x")
_SOCKET = struct.Struct("4x2s2x16s40xII")  # its port, its address, its user and its inode


class Listener(NamedTuple):
    address: Address
    port: int
    user: int
    inode: int

    def takes(self, address: Address) -> bool:
        """One on IPv6's wildcard usually takes IPv4 too."""
        if self.address.is_unspecified:
            return self.address.version >= address.version
        return plain(str(self.address)) == address


class Listeners:
    def __init__(self, diagnostics: socket.socket | None = None) -> None:
        self._socket = diagnostics or socket.socket(*DIAGNOSTICS)
        self._lock = threading.Lock()

    def all(self, protocol: int) -> list[Listener]:
        with self._lock:
            return [one for family in (socket.AF_INET, socket.AF_INET6) for one in self._dump(family, protocol)]

    def at(self, protocol: int, address: Address, port: int) -> list[Listener]:
        return [one for one in self.all(protocol) if one.port == port and one.takes(address)]

    def close(self) -> None:
        with self._lock:
            self._socket.close()

    def _dump(self, family: int, protocol: int) -> Iterator[Listener]:
        question = struct.pack("BBxxI48x", family, protocol, _STATES[protocol])
        self._socket.send(_HEADER.pack(_HEADER.size + len(question), _BY_FAMILY, _DUMP) + question)
        while True:
            answer, at = self._socket.recv(2**15), 0
            while at < len(answer):
                length, kind, _ = _HEADER.unpack_from(answer, at)
                if kind <= _DONE:  # or an error, as for a family that this kernel lacks
                    return
                port, packed, user, inode = _SOCKET.unpack_from(answer, at + _HEADER.size)
                address = ipaddress.ip_address(packed[:4] if family == socket.AF_INET else packed)
                yield Listener(address, int.from_bytes(port), user, inode)
                at += (length + 3) & ~3


class Owner(NamedTuple):
    words: str
    keeper_log: str = ""
    """Of the nearest keeper at or above the process. No worker can open such a file, so none can pass for another."""


@lru_cache(64)
def owner_of(listener: Listener) -> Owner:
    """Only the user's own programs can be named."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            folder = f"/proc/{process.pid}/fd"
            if f"socket:[{listener.inode}]" not in (read_link(f"{folder}/{name}") for name in os.listdir(folder)):
                continue
            words = process.cmdline()
            is_a_keeper = len(words) > 4 and words[3].startswith("confine.keeper")
            worker = words[4] if is_a_keeper else process.environ().get(WORKER_MARK)
            errors = (read_link(f"/proc/{one.pid}/fd/2") for one in (process, *process.parents()))
            log = next((path for path in errors if path.endswith("/keeper.log")), "")
            return Owner(f"a server of worker {worker}" if worker else f"a service of yours, {process.name()}", log)
    with suppress(KeyError):
        return Owner(f"a service on this machine, run by {pwd.getpwuid(listener.user).pw_name}")
    return Owner("a service on this machine")
