"""Carries a worker's UDP datagrams to the addresses that it may reach, and their answers back."""

import asyncio
import socket
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

from confine.model.denial import Actor
from confine.sandbox.network.gateway import Destination, Gateway

Reply = Callable[[bytes], object]
LARGEST = 2**16
_MOST_FLOWS = 96


class Datagrams:
    """All of it runs on the gateway's thread."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._flows: dict[Hashable, socket.socket] = {}
        """A socket for each pair of sender and destination, least recently used first."""
        self._judging: set[Hashable] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def send(
        self,
        data: bytes,
        sender: Hashable,
        destination: Destination,
        actor: Actor,
        reply: Reply,
        *,
        is_own: bool = False,
    ) -> None:
        """`reply` sends to the worker, as if from the destination. That `is_own` if the worker has bound it since."""
        gateway, key = self._gateway, (sender, destination)
        if gateway.policy.is_strict and gateway.policy.is_name_server(*destination):
            with suppress(OSError):
                if answer := gateway.names.answer_with_a_stand_in(data):
                    reply(answer)
        elif key in self._flows:
            self._flows[key] = self._flows.pop(key)
            self._pass_on(key, data)
        elif is_own or gateway.policy.allows_at_once(*destination):
            self._open(key, destination, destination, reply)
            self._pass_on(key, data)
        elif key not in self._judging and len(self._judging) < _MOST_FLOWS:
            self._judging.add(key)
            task = asyncio.create_task(self._judge(key, data, destination, actor, reply))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for flow in self._flows.values():
            flow.close()

    async def _judge(self, key: Hashable, data: bytes, asked: Destination, actor: Actor, reply: Reply) -> None:
        try:
            if real := await asyncio.to_thread(self._real_destination, asked, actor):
                self._open(key, asked, real, reply)
                self._pass_on(key, data)
        finally:
            self._judging.discard(key)

    def _real_destination(self, asked: Destination, actor: Actor) -> Destination | None:
        gateway, policy = self._gateway, self._gateway.policy
        name = gateway.names.stood_in_for(asked.address)
        if name is None and policy.allows(*asked):
            return asked
        if name is None:
            gateway.refuse(asked, actor, socket.IPPROTO_UDP)
        elif policy.entry_for(name, asked.port) is None:
            gateway.refuse_name(name, asked.port, actor)
        elif usable := policy.usable(name, asked.port, policy.look_up(name)):
            return Destination(usable[0], asked.port)
        return None

    def _open(self, key: Hashable, asked: Destination, real: Destination, reply: Reply) -> None:
        gateway, loop = self._gateway, asyncio.get_running_loop()
        if len(self._flows) >= _MOST_FLOWS:
            oldest = self._flows.pop(next(iter(self._flows)))
            loop.remove_reader(oldest)
            oldest.close()
        try:
            flow = socket.socket(real.family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        except OSError:
            return
        with suppress(OSError):  # with no route, each send fails as it would outside
            flow.connect(real.for_socket)
        self._flows[key] = flow
        is_dns = gateway.policy.is_name_server(*real)
        loop.add_reader(flow, partial(self._answer, flow, reply, is_dns=is_dns))
        gateway.reached(real, gateway.names.stood_in_for(asked.address))

    def _pass_on(self, key: Hashable, data: bytes) -> None:
        with suppress(OSError, KeyError):
            self._flows[key].send(data)

    def _answer(self, flow: socket.socket, reply: Reply, *, is_dns: bool) -> None:
        with suppress(OSError):
            data = flow.recv(LARGEST)
            if is_dns:
                self._gateway.names.learn(data)
            reply(data)
