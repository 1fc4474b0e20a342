"""Every connection that leaves a worker is made here, on a thread of the keeper's own, and recorded."""

import asyncio
import errno
import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from confine.model.denial import Actor, Denial, Report
from confine.model.status import Contacts
from confine.policy import hosts
from confine.policy.network import Address, NetworkPolicy, is_public, is_this_machine, spelled
from confine.sandbox.network.names import Names, named_in
from confine.sandbox.network.pump import pump, reset

if TYPE_CHECKING:
    import h11

    from confine.sandbox.network.listeners import Listener, Listeners, Owner
    from confine.sandbox.network.relay import Peer

T = TypeVar("T")
PROXY = ("127.0.0.1", 63128)
"""Where a worker on Linux finds crew's proxy. Nothing on the host listens there."""
_WAITS_FOR_ITS_SERVER = 60.0
_KEPT_DESCRIPTORS = 256
"""For the keeper's own work, and for datagrams."""
_MOST_CONNECTIONS = 2048
_MOST_KNOWN = 1024
_WAITS_FOR_A_GREETING = 3.0


class Provider(Protocol):
    """Takes the calls to a worker's model provider, in order to put the key in."""

    ports: frozenset[int]

    def covers(self, host: str, port: int) -> bool: ...

    async def take(self, connection: socket.socket, host: str, port: int) -> None:
        """Serve a non-blocking connection from which nothing has been read. The caller closes it."""

    async def serve(self, worker: "Peer", first: "h11.Request | None", host: str, port: int) -> None:
        """Serve a connection, and close it. If a request has been read from it already, that is its only one."""


class Destination(NamedTuple):
    address: Address
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET if self.address.version == 4 else socket.AF_INET6

    @property
    def for_socket(self) -> tuple[str, int]:
        return str(self.address), self.port


class Gateway:
    """Its plain methods may be called from any thread. Its coroutines run on its own."""

    def __init__(
        self,
        policy: NetworkPolicy,
        proxies: Mapping[str, str],
        report: Report,
        provider: Provider | None = None,
        keeper_log: str = "",
    ) -> None:
        """`proxies` are the variables that name the user's own proxy."""
        self.policy = policy
        self.report = report
        self.provider = provider
        self._keeper_log = keeper_log
        self.names = Names()
        self.contacts = Contacts()
        self.proxy_variables = proxies
        self._answers: dict[Destination, None] = {}
        """Those that took the last connection, which need not be waited for again."""
        self._refused_here: dict[int, float] = {}
        """When each port of this machine was last refused."""
        self._its_ports: set[int] = set()
        """Those on which the worker has listened. It goes on asking there, as to see that its server has stopped."""
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._room = threading.Semaphore(min(_MOST_CONNECTIONS, max((descriptors - _KEPT_DESCRIPTORS) // 2, 16)))
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        self._closing: list[Callable[[], None]] = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, args=(self._loop,), name="gateway", daemon=True).start()

    @property
    def needs_proxy(self) -> bool:
        return self.policy.is_strict or self.stands_before_the_users_proxy

    @property
    def stands_before_the_users_proxy(self) -> bool:
        """With an open network, a worker that used the user's proxy directly would not be judged or recorded."""
        variables = self.proxy_variables.items()
        named = [value.strip() for name, value in variables if name.upper() in hosts.PROXY_VARIABLES]
        return not self.policy.is_strict and any(named) and not any(value.startswith("socks") for value in named)

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self._is_closed:
            raise OSError(errno.ENETDOWN, "the worker has ended")
        return self._loop

    @cached_property
    def on_host(self) -> "Listeners":
        from confine.sandbox.network.listeners import Listeners  # Linux

        listeners = Listeners()
        self.when_closed(listeners.close)
        return listeners

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        try:
            return asyncio.run_coroutine_threadsafe(work, self.loop)
        except OSError:
            work.close()
            raise

    def when_closed(self, action: Callable[[], None]) -> None:
        """For closing sockets that the loop may still be watching."""
        self._closing.append(action)

    def close(self) -> None:
        self._is_closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    # Deciding

    def leads_to_its_own(self, destination: Destination) -> bool:
        """Whether only this same worker serves there, from another of its sandboxes, such as its run line's."""
        listening = self.on_host.at(socket.IPPROTO_TCP, *destination) if destination.address.is_loopback else []
        owners = {self.submit(_owner(listener)).result().keeper_log for listener in listening}
        return bool(self._keeper_log) and owners == {os.path.realpath(self._keeper_log)}

    def refuse(self, destination: Destination, actor: Actor, protocol: int = socket.IPPROTO_TCP) -> int:
        """Flags an attempt on a closed address, and gives the error for it."""
        address, port = destination
        is_local, about = is_this_machine(address), ""
        if is_local and sys.platform == "linux":
            listening = self.on_host.at(protocol, address, port)
            if not listening:  # it would be refused outside too, as when it waits for its own server to start
                return errno.ECONNREFUSED
            about = self.submit(_owner(listening[0])).result().words
            self._refused_here[port] = time.monotonic()
        elif is_local or not is_public(address):
            name = self.names.of(address)
            about = ("a service on this machine" if is_local else "a private address") + (f" ({name})" if name else "")
        is_a_broadcast = address.is_multicast or str(address) == "255.255.255.255"  # programs look for their like
        is_routine = is_a_broadcast or (address.is_loopback and port in self._its_ports)
        self.report(Denial(spelled(address, port), "connect", actor, went_on=is_routine, about=about))
        return errno.ECONNREFUSED if is_local else errno.EACCES

    def refuse_name(self, host: str, port: int, actor: Actor) -> int:
        self.report(Denial(hosts.join(host, port), "connect", actor))
        return errno.EACCES

    def now_listens(self, port: int) -> None:
        """A worker that has just tried this port was waiting for its own server, and was not after the user's."""
        self._its_ports.add(port)
        if time.monotonic() - self._refused_here.pop(port, -_WAITS_FOR_ITS_SERVER) < _WAITS_FOR_ITS_SERVER:
            self.report(Denial(hosts.join("localhost", port), "connect", Actor(), went_on=True, is_withdrawn=True))

    def reached(self, destination: Destination, name: str | None) -> None:
        address, port = destination
        if not self.policy.is_name_server(address, port):
            known = (name, self.names.of(address), *self.policy.names_in_hosts_file(address), str(address))
            self.contacts.add(next(filter(None, known)), port, str(address))

    def has_answered(self, destination: Destination) -> bool:
        """Whether a connection may be promised before it is made. One to this machine is made at once anyway."""
        return destination in self._answers

    # Carrying

    def carry(self, near: socket.socket, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Serve one of the worker's connections, and close it. Raises OSError if it has too many open."""
        if not self._room.acquire(blocking=False):
            reset(near)
            near.close()
            raise OSError(errno.ENOBUFS, "too many connections")
        near.setblocking(False)
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.loop.call_soon_threadsafe(self._begin, near, work)

    async def dial(self, destination: Destination) -> socket.socket:
        far = socket.socket(destination.family)
        try:
            far.setblocking(False)
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            self._answers.pop(destination, None)
            await asyncio.get_running_loop().sock_connect(far, destination.for_socket)
        except BaseException:
            far.close()
            raise
        if not destination.address.is_loopback:
            self._answers[destination] = None
            if len(self._answers) > _MOST_KNOWN:
                del self._answers[next(iter(self._answers))]
        return far

    async def to_address(
        self, near: socket.socket, destination: Destination, dialled: "Future[socket.socket] | None"
    ) -> None:
        """`dialled` is a connection that was begun while the worker waited."""
        address, port = destination
        try:
            names = (self.names.of(address), *self.policy.names_in_hosts_file(address))
            asked = await self._name_asked_for(near, port)
            name = asked or next(filter(None, names), None)
            for host in filter(None, [asked] if asked else [str(address), *names]):
                if self.provider and self.provider.covers(host, port):
                    if dialled:  # a model that serves one connection at a time would wait on it
                        drop(dialled)
                        dialled = None
                    await self.to_provider(near, host, port)
                    return
            far, dialled = await (asyncio.wrap_future(dialled) if dialled else self.dial(destination)), None
        finally:
            if dialled:
                drop(dialled)
        with far:
            self.reached(destination, name)
            try:
                await pump(near, far)
            except OSError:
                reset(far)
                raise

    async def to_provider(self, near: socket.socket, host: str, port: int) -> None:
        assert self.provider is not None
        self.contacts.add(host, port, None)
        await self.provider.take(near, host, port)

    async def accept_all(
        self, listener: socket.socket, work: Callable[[socket.socket], Coroutine[Any, Any, None]]
    ) -> None:
        """Until it is cancelled."""
        listener.setblocking(False)
        with listener:
            while True:
                try:
                    near, _ = await asyncio.get_running_loop().sock_accept(listener)
                    self.carry(near, partial(work, near))
                except OSError:
                    await asyncio.sleep(0.01)

    async def _name_asked_for(self, near: socket.socket, port: int) -> str | None:
        """Clients of the web speak first. Any other kind of server may, so its clients are not waited for."""
        if port not in hosts.WEB_PORTS and not (self.provider and port in self.provider.ports):
            return None
        with suppress(BlockingIOError):
            return named_in(near.recv(4096, socket.MSG_PEEK))
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(near, arrived.set)
        try:
            async with asyncio.timeout(_WAITS_FOR_A_GREETING):
                await arrived.wait()
        except TimeoutError:
            return None
        finally:
            loop.remove_reader(near)
        return named_in(near.recv(4096, socket.MSG_PEEK))

    def _begin(self, near: socket.socket, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def serve() -> None:
            try:
                await work()
            except OSError:
                reset(near)
            finally:
                near.close()
                self._room.release()

        task = asyncio.get_running_loop().create_task(serve())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.run_forever()
        tasks = asyncio.all_tasks(loop)
        for task in tasks:
            task.cancel()
        if tasks:
            loop.run_until_complete(asyncio.wait(tasks, timeout=1))
        loop.close()
        for action in self._closing:
            action()


async def _owner(listener: "Listener") -> "Owner":
    """On the gateway's thread, since the supervisor's has given up the right to look into root's processes."""
    from confine.sandbox.network.listeners import owner_of

    return owner_of(listener)


def drop(dialled: "Future[socket.socket]") -> None:
    """Let go of a connection that turned out not to be needed."""
    if not dialled.cancel():
        dialled.add_done_callback(lambda done: None if done.cancelled() or done.exception() else done.result().close())
