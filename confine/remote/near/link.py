"""Calls to one host, over as many connections as it takes. A call that changes something is carried out once."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_args

from msgspec import structs

from confine import files
from confine.host.calls import CALLS, Call
from confine.model.errors import CrewError, RefusalCode, Refused, Suggestion, Unreachable, suggest
from confine.model.text import one_line
from confine.policy.config.hosts_file import Address
from confine.policy.places import Places
from confine.remote import wire
from confine.remote.near.connection import SILENCE, Connection, garbled
from confine.remote.near.untrusted import scrub

PATIENCE = 20.0
"""For how long a call that was cut off is tried again."""
_QUICK, _SLOW = 2 * SILENCE, 1800.0
_PAUSE = 0.2
Arguments = ParamSpec("Arguments")
T = TypeVar("T")


class Unconfirmed(CrewError):
    """The host was asked to change something, and was lost before it answered."""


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

    def call(
        self, method: Callable[Concatenate[Any, Arguments], T], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> T:
        """`method` is in the table of calls, which says how it is sent and what comes back."""
        entry = CALLS[method.__qualname__]
        return cast(T, self.send(entry, by_name(entry, args, kwargs)))

    def mention(
        self, method: Callable[Concatenate[Any, Arguments], None], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> None:
        """Neither waits nor fails."""
        if self._connection:
            arguments = by_name(CALLS[method.__qualname__], args, kwargs)
            self._connection.send(files.encode(wire.Call(method.__qualname__, arguments)))

    def send(self, entry: Call, arguments: dict[str, Any]) -> Any:
        token = os.urandom(16).hex() if entry.delivery == "once" else None
        call = wire.Call(entry.function.__qualname__, arguments, token)
        if self.outage and (self._connection is None or self._connection.ended.is_set()):
            raise Unreachable(self.outage.reason, self.outage.fix)
        try:
            outcome, body = self._exchange(call, _QUICK if entry.delivery == "quick" else _SLOW)
            if outcome == wire.RESULT:
                return scrub(wire.decode(body, entry.function.__annotations__["return"]))
            raise self._error(wire.decode(body, wire.Failure))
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
            lead = "Before you ask again, run"
            look = suggest("logs", f"{self.name}:{name}", lead) if name else f"{lead}: crew list"
            raise Unconfirmed(f"{problem.reason} It may have carried this out.", look)
        raise type(problem)(problem.reason, problem.fix)

    def _error(self, failure: wire.Failure) -> CrewError:
        failure = scrub(failure)
        reason, fix = f"On {self.name}: {one_line(failure.reason)}", failure.fix
        if isinstance(fix, Suggestion):
            fix = structs.replace(fix, worker=f"{self.name}:{fix.worker}")
        if failure.code in get_args(RefusalCode):
            return Refused(cast(RefusalCode, failure.code), reason, fix)
        return CrewError(reason, fix)


def by_name(entry: Call, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, each under the name of its parameter."""
    return dict(zip(entry.function.__code__.co_varnames[1:], arguments, strict=False)) | options
