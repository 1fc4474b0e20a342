"""Calls to one host, over as many connections as it takes. A call that changes something is carried out once."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args

from confine import files
from confine.model.errors import CrewError, RefusalCode, Refused, Unreachable
from confine.model.text import one_line
from confine.policy.config.hosts_file import Address
from confine.policy.places import Places
from confine.remote import wire
from confine.remote.connection import SILENCE, Connection, garbled
from confine.remote.untrusted import scrub, with_full_name

PATIENCE = 20.0
"""For how long a call that was cut off is tried again."""
_QUICK, _SLOW = 2 * SILENCE, 1800.0
_PAUSE = 0.2
T = TypeVar("T")


class Link:
    def __init__(self, places: Places, address: Address) -> None:
        self.places = places
        self.address = address
        self.name = address.name
        self.on_news: Callable[[bytes], None] = lambda body: None
        self.outage: CrewError | None = None
        """Set by a watch, which then does the connecting. Meanwhile no call waits for the host."""
        self._connection: Connection | None = None
        self._failed: tuple[CrewError, float] | None = None
        self._turn = threading.Lock()

    def connect(self) -> Connection:
        with self._turn:
            if self._connection is None or self._connection.ended.is_set():
                if self._failed and self._connection is None and time.monotonic() < self._failed[1]:
                    raise self._failed[0]  # one command may ask several things, and should wait only once
                try:
                    self._connection = Connection(self.places, self.address, lambda body: self.on_news(body))
                except CrewError as error:
                    self._failed = error, time.monotonic() + _PAUSE * 2
                    raise
            return self._connection

    def ask(self, kind: type[T], method: str, /, **arguments: Any) -> T:
        """Something that the host knows at once."""
        return self._call(kind, wire.Call(method, arguments), _QUICK)

    def ask_patiently(self, kind: type[T], method: str, /, **arguments: Any) -> T:
        """Something that takes it long, and that does no harm if it is done twice."""
        return self._call(kind, wire.Call(method, arguments), _SLOW)

    def do(self, kind: type[T], method: str, /, **arguments: Any) -> T:
        return self._call(kind, wire.Call(method, arguments, once=os.urandom(16).hex()), _SLOW)

    def mention(self, method: str, /, **arguments: Any) -> None:
        """Neither waits nor fails."""
        if self._connection:
            self._connection.send(files.encode(wire.Call(method, arguments)))

    def _call(self, kind: type[T], call: wire.Call, timeout: float) -> T:
        if self.outage and (self._connection is None or self._connection.ended.is_set()):
            raise Unreachable(self.outage.reason, self.outage.fix)
        try:
            outcome, body = self._exchange(call, timeout)
            if outcome == wire.RESULT:
                return scrub(wire.decode(body, kind))
            raise self._error(wire.decode(body, wire.Failure), call.arguments.get("name"))
        except wire.Garbled as error:
            raise garbled(self.name, error) from None

    def _exchange(self, call: wire.Call, timeout: float) -> tuple[int, bytes]:
        body, was_sent, give_up = files.encode(call), False, None
        while True:
            try:
                reply = self.connect().send(body)
                was_sent = True
                return reply.result(timeout)
            except TimeoutError:
                problem: CrewError = Unreachable(f"{self.name} does not answer in {timeout:.0f} s.", "Run: crew doctor")
                break
            except CrewError as error:
                problem, give_up = error, give_up or time.monotonic() + PATIENCE
                # A host that has never answered is not waited for, nor is a look at one that is known to be lost.
                is_worth_it = self._connection and (timeout == _SLOW or not self.outage)
                if not (isinstance(error, Unreachable) and is_worth_it and time.monotonic() < give_up):
                    break
                time.sleep(_PAUSE)
        if call.once and was_sent:
            name = call.arguments.get("name")
            look = f"crew logs {self.name}:{name}" if name else "crew list"
            raise Unconfirmed(f"{problem.reason} It may have carried this out.", f"Before you ask again, run: {look}")
        raise type(problem)(problem.reason, problem.fix)

    def _error(self, failure: wire.Failure, worker: str | None) -> CrewError:
        reason, fix = (with_full_name(one_line(text), self.name, worker) for text in (failure.reason, failure.fix))
        if not reason.startswith(f"{self.name}:"):
            reason = f"On {self.name}: {reason}"
        if failure.code in get_args(RefusalCode):
            return Refused(cast(RefusalCode, failure.code), reason, fix)
        return CrewError(reason, fix)


class Unconfirmed(CrewError):
    """The host was asked to change something, and was lost before it answered."""
