"""The requests that whoever holds a worker takes on its socket: one line of JSON in, one line out.

A person's pty gets from `crew attach` to a keeper as a descriptor, since a pty's name is soon another's.

Keepers outlive an upgrade, so a client may meet one of any version. Actions and fields may be added, and never changed.
"""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, get_args

from msgspec import Struct, structs

from confine import files
from confine.keeper.lifecycle.phase import (
    Attach,
    Clear,
    Command,
    Effect,
    Interrupt,
    Kill,
    Later,
    Reject,
    Reply,
    Send,
    SetCaps,
)
from confine.model.errors import CrewError, Suggestion, suggest
from confine.model.events import Answer, Message
from confine.model.shown import Use
from confine.model.spec import Caps, Spec
from confine.model.text import starts_afresh
from confine.store.records import Record

LONGEST_REQUEST = 2**24
_LONGEST_SOCKET_PATH = 100
_PATIENCE = 90.0

Action = Literal["send", "interrupt", "answer", "kill", "audit", "adopt", "attach", "caps", "measure", "amend"]
TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORFGBG")
"""What tells a program how to draw on this terminal."""
_TERMINAL_PATIENCE = 5.0


class NoAnswer(CrewError):
    """The keeper is stopped or hung. It may yet carry out the request."""


class Request(Struct, frozen=True):
    action: Action
    name: str = ""
    text: str = ""
    message_id: str = ""
    """The same on each try, so that a message is accepted once."""
    ask_id: str = ""
    answer: Answer | None = None
    env: dict[str, str] = {}
    interrupt: bool = False
    caps: Caps = Caps()
    crew_caps: Caps | None = None
    spec: Spec | None = None

    def command(self) -> Command | None:
        match self.action:
            case "send":
                return Clear() if starts_afresh(self.text) else Send(Message(self.message_id, self.text))
            case "interrupt":
                return Interrupt()
            case "answer" if self.answer:
                return Reply(self.ask_id, self.answer)
            case "kill":
                return Kill()
            case "attach":
                return Attach(self.interrupt)
            case "caps":
                return SetCaps(self.caps, self.crew_caps)
        return None


class Response(Struct, frozen=True):
    reason: str = ""
    fix: str = ""
    suggestion: Suggestion | None = None
    """The same fix, with the worker's name apart."""
    ending: bool = False
    """Nothing was done, because the worker is between two stages. Ask again."""
    run: int = 0
    """Which of the worker's runs took the request."""
    use: Use | None = None
    actions: tuple[str, ...] = ("send", "interrupt", "answer", "kill", "audit")
    """Those that the keeper knows. Every version knows these."""

    @classmethod
    def to(cls, effects: Sequence[Effect], run: int) -> "Response":
        for effect in effects:
            if isinstance(effect, Reject):
                return cls.of(CrewError(effect.reason, effect.fix))
        return cls(ending=Later() in effects, run=run)

    @classmethod
    def of(cls, error: CrewError | OSError) -> "Response":
        problem = CrewError.of(error)
        return cls(problem.reason, problem.fix, problem.suggestion)

    def check(self) -> None:
        if self.reason:
            raise CrewError(self.reason, self.suggestion or self.fix)


def listen(path: str) -> socket.socket:
    files.remove(path)
    listener = socket.socket(socket.AF_UNIX)
    with _address(path) as address:
        listener.bind(address)
    os.chmod(path, 0o600)  # nobody can connect before listen()
    listener.listen(32)
    return listener


def connect(path: str, timeout: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        with _address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def respond(line: bytes, obey: Callable[[Request], Response]) -> bytes:
    request = files.decode(line, Request)
    try:
        response = obey(request) if request else Response("The keeper can't read that request.", "Upgrade crew.")
    except (CrewError, OSError) as error:
        response = Response.of(error)
    return files.encode(structs.replace(response, actions=get_args(Action))) + b"\n"


def answer(connection: socket.socket, obey: Callable[[Request, list[int]], Response]) -> None:
    """Take one request with the descriptors sent beside it, which are closed afterwards."""
    connection.settimeout(5)
    line, handles, _, _ = socket.recv_fds(connection, 1, 1)
    try:
        with connection.makefile("rb") as rest:
            line += rest.readline(LONGEST_REQUEST)
        connection.sendall(respond(line, lambda request: obey(request, handles)))
    finally:
        for handle in handles:
            os.close(handle)


def ask(path: str, request: Request, handles: Sequence[int] = (), patience: float = _PATIENCE) -> Response | None:
    """None if nobody took the request. Raises CrewError if it was turned down."""
    line = files.encode(request) + b"\n"
    try:
        with connect(path, patience) as connection:
            sent = socket.send_fds(connection, [line[:1]], handles) if handles else 0
            connection.sendall(line[sent:])
            with connection.makefile("rb") as responses:
                response = files.decode(responses.readline(), Response)
    except (ConnectionError, FileNotFoundError, BlockingIOError):
        return None
    except TimeoutError:
        fix = suggest("kill", request.name, "If it is stopped or hung, end it")
        raise NoAnswer("The worker's keeper does not answer.", fix) from None
    if response is None or response.ending:
        return None
    if response.reason and request.action not in response.actions:
        reason = f"{request.name} was started by another version of crew, which can't do that."
        raise CrewError(reason, f"Kill it, then resume it: crew kill {request.name} && crew resume {request.name}")
    response.check()
    return response


@contextmanager
def _address(path: str) -> Iterator[str]:
    """A name for the socket that fits in the 104 or 108 bytes that the kernel allows."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield path
        return
    import tempfile  # slow to load, and rarely needed

    with tempfile.TemporaryDirectory(prefix="crew-", dir="/tmp") as short:
        os.symlink(os.path.dirname(path), f"{short}/w")
        yield f"{short}/w/{os.path.basename(path)}"


class Terminal:
    """The keeper's end. The connection stays open for as long as the person is there."""

    def __init__(self, connection: socket.socket, handle: int, env: dict[str, str]) -> None:
        self._connection = connection
        self.handle = handle
        """For the sandbox's stdio. Whoever starts that closes it."""
        self.variables = {name: env.get(name) for name in TERMINAL_VARIABLES}

    @property
    def has_hung_up(self) -> bool:
        try:
            return not self._connection.recv(1)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def close(self) -> None:
        self._connection.close()


def hand_over_terminal(connection: socket.socket, handle: int) -> None:
    env = {name: os.environ[name][:200] for name in TERMINAL_VARIABLES if name in os.environ}
    socket.send_fds(connection, [files.encode(env)], [handle])


def collect_terminal(record: Record) -> Terminal | None:
    """Blocks. None if the person has left."""
    with suppress(OSError):
        connection = connect(record.terminal, _TERMINAL_PATIENCE)
        message, handles, _, _ = socket.recv_fds(connection, 2**16, 1)
        if handles:
            os.set_inheritable(handles[0], False)
            connection.setblocking(False)
            return Terminal(connection, handles[0], files.decode(message, dict[str, str]) or {})
    return None
