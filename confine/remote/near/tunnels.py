"""Ports of this machine's loopback that lead to the servers of another machine's workers."""

import socket
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress

from confine.model.errors import CrewError
from confine.policy.config.hosts_file import Address
from confine.policy.places import Places
from confine.remote.near.connection import ssh_environment, tunnel_argv

_MOST_PORTS = 64
_MOST_CONNECTIONS = 32


class Tunnels:
    """Each connection gets an `ssh -W` of its own. With `-L`, the forwardings in the user's config would start too."""

    def __init__(self, places: Places, address: Address) -> None:
        self._places = places
        self._address = address
        self._listeners: dict[int, socket.socket] = {}
        """By the port on the host."""
        self._room = threading.Semaphore(_MOST_CONNECTIONS)

    def keep(self, ports: Iterable[int]) -> None:
        """Lead to these ports of the host, and to no others."""
        wanted = sorted({port for port in ports if 0 < port < 2**16})[:_MOST_PORTS]
        for port in self._listeners.keys() - set(wanted):
            with self._listeners.pop(port) as listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # which wakes its thread
        for port in wanted:
            if port not in self._listeners:
                self._listeners[port] = listener = socket.create_server(("127.0.0.1", 0))
                threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()

    def near_ends(self, ports: Iterable[int]) -> dict[int, int]:
        """For each of the host's ports that is kept, this machine's."""
        return {port: self._listeners[port].getsockname()[1] for port in ports if port in self._listeners}

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                self._room.acquire()
                threading.Thread(target=self._carry, args=(connection, port), daemon=True).start()

    def _carry(self, connection: socket.socket, port: int) -> None:
        with connection, suppress(CrewError, OSError):
            subprocess.run(
                tunnel_argv(self._places, self._address, port),
                stdin=connection.fileno(),
                stdout=connection.fileno(),
                stderr=subprocess.DEVNULL,
                env=ssh_environment(self._places),
                cwd="/",
                start_new_session=True,
            )
        self._room.release()
