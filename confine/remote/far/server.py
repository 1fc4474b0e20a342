"""`crew serve` answers one client on stdio, and ends with its connection. Workers don't depend on it."""

import os
import select
import signal
import threading
import time
import traceback
from contextlib import suppress
from functools import partial

import msgspec

from confine import __version__, files
from confine.host.calls import CALLS, Part
from confine.host.host import Host
from confine.model.errors import CrewError, Refused
from confine.remote import wire
from confine.remote.far.feed import Feed
from confine.remote.far.receipts import Receipts
from confine.remote.far.service import Service

_SILENCE = 120.0


def serve(host: Host) -> None:
    host.machine.check_not_a_worker()
    signal.signal(signal.SIGHUP, lambda *_: None)  # a call that has begun is finished; a handler is not inherited
    Server(host).run()


class Server:
    def __init__(self, host: Host) -> None:
        # Whatever else prints or reads, here or in a child, must not touch the frames.
        self._input, self._output = os.dup(0), os.dup(1)
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._turn = threading.Lock()
        feed = Feed(host, lambda news: self._send(wire.frame(wire.NEWS, 0, news)))
        parts = (part for part in (*vars(host).values(), feed, Service(host)) if isinstance(part, Part))
        self._parts = {type(part).__name__: part for part in parts}
        self._receipts = Receipts(host.places)

    def run(self) -> None:
        self._send(wire.GREETING + wire.frame(wire.HELLO, 0, wire.Hello(wire.PROTOCOL, __version__)))
        threading.Thread(target=self._beat, daemon=True).start()
        reader = wire.Reader(self._read)
        changing: list[threading.Thread] = []
        with suppress(EOFError, OSError, wire.Garbled):
            while True:
                kind, number, body = reader.next()
                if kind == wire.CALL:
                    call = wire.decode(body, wire.Call)
                    thread = threading.Thread(target=self._answer, args=(number, call), daemon=True)
                    thread.start()
                    changing = [*filter(threading.Thread.is_alive, changing), *([thread] if call.once else [])]
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._output)
        for thread in changing:
            thread.join(3600)

    def _read(self) -> bytes:
        return os.read(self._input, 2**18) if select.select([self._input], [], [], _SILENCE)[0] else b""

    def _send(self, data: bytes) -> None:
        with self._turn, suppress(OSError):
            wire.write_all(self._output, data)

    def _beat(self) -> None:
        while True:
            time.sleep(wire.BEAT_SECONDS)
            self._send(wire.frame(wire.BEAT))

    def _answer(self, number: int, call: wire.Call) -> None:
        carry_out = partial(self._carry_out, call)
        try:
            kind, body = self._receipts.once(call.once, carry_out) if call.once else carry_out()
        except (CrewError, OSError) as error:
            kind, body = _failure(CrewError.of(error))
        self._send(wire.frame_of(kind, number, body))

    def _carry_out(self, call: wire.Call) -> tuple[int, bytes]:
        try:
            body = files.encode(self._result_of(call))
            if len(body) > wire.LONGEST_FRAME:
                raise CrewError("The answer is too large to send.", "Ask on that machine.")
            return wire.RESULT, body
        except (CrewError, OSError) as error:
            return _failure(CrewError.of(error))
        except Exception as error:  # or the client would wait for an answer that never comes
            where = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"crew failed in {where.name}: {error!r}."
            return _failure(CrewError(reason, "Report this, with the output of: crew doctor --json"))

    def _result_of(self, call: wire.Call) -> object:
        entry = CALLS.get(call.method)
        if entry is None or entry.delivery == "never":
            raise CrewError(f"crew {__version__} does not know the request {call.method}.", "Upgrade crew there.")
        kinds = entry.function.__annotations__
        arguments = {key: msgspec.convert(value, kinds[key]) for key, value in call.arguments.items()}
        return entry.function(self._parts[call.method.partition(".")[0]], **arguments)


def _failure(error: CrewError) -> tuple[int, bytes]:
    code = error.code if isinstance(error, Refused) else None
    return wire.FAILURE, files.encode(wire.Failure(error.reason, error.suggestion or error.fix, code))
