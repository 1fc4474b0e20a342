"""The far side: `crew serve` answers one client on stdio, and ends with its connection. Workers don't depend on it."""

import os
import select
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

import msgspec

from confine import __version__, files
from confine.host.local import LocalHost
from confine.model.errors import CrewError, Refused
from confine.remote import wire
from confine.remote.feed import Feed
from confine.remote.receipts import Receipts
from confine.remote.service import Service

_SILENCE = 120.0
_OF_THE_HOST = frozenset((
    "names", "statuses", "status", "spec", "journal_size", "read_forward", "read_backward", "profile", "use", "send",
    "send_back", "set_caps", "interrupt", "answer", "kill", "remove", "slash_commands", "profile_names", "shape",
    "profile_for", "explain", "subfolders", "modes", "check_can_start", "flags", "mark_reviewed", "propose_allowance",
    "allow", "project_allowances", "withdraw", "repository_at", "mark_read", "run", "stop_run", "run_output",
    "check_can_attach", "subagent_count", "mcp_servers",
))  # fmt: skip


def serve(host: LocalHost) -> None:
    host.check_not_a_worker()
    signal.signal(signal.SIGHUP, lambda *_: None)  # a call that has begun is finished; a handler is not inherited
    Server(host).run()


class Server:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        # Whatever else prints or reads, here or in a child, must not touch the frames.
        self._input, self._output = os.dup(0), os.dup(1)
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._turn = threading.Lock()
        self._feed = Feed(host, lambda news: self._send(wire.frame(wire.NEWS, 0, news)))
        self._service = Service(host)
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
            method = self._method(call.method)
            kinds = get_type_hints(method)
            arguments = {key: msgspec.convert(value, kinds[key]) for key, value in call.arguments.items()}
            body = files.encode(method(**arguments))
            if len(body) > wire.LONGEST_FRAME:
                raise CrewError("The answer is too large to send.", "Ask on that machine.")
            return wire.RESULT, body
        except (CrewError, OSError) as error:
            return _failure(CrewError.of(error))
        except Exception as error:  # or the client would wait for an answer that never comes
            where = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"crew failed in {where.name}: {error!r}."
            return _failure(CrewError(reason, "Report this, with the output of: crew doctor --json"))

    def _method(self, name: str) -> Callable[..., Any]:
        owners = (self._host,) if name in _OF_THE_HOST else (self._feed, self._service)
        for owner in owners:
            if not name.startswith("_") and hasattr(owner, name):
                method: Callable[..., Any] = getattr(owner, name)
                return method
        raise CrewError(f"crew {__version__} does not know the request {name}.", "Upgrade crew there.")


def _failure(error: CrewError) -> tuple[int, bytes]:
    code = error.code if isinstance(error, Refused) else None
    return wire.FAILURE, files.encode(wire.Failure(error.reason, error.fix, code))
