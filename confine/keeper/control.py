"""The requests that a keeper takes on its socket: one line of JSON in, one line out."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from confine import files
from confine.model.errors import CrewError
from confine.model.events import Answer

_LONGEST_SOCKET_PATH = 100
_LONGEST_REQUEST = 2**24


class Request(Struct, frozen=True):
    action: Literal["send", "interrupt", "answer", "kill", "audit"]
    text: str = ""
    ask_id: str = ""
    answer: Answer | None = None


class Reply(Struct, frozen=True):
    reason: str = ""
    fix: str = ""
    ending: bool = False
    """The keeper is on its way out, and did nothing."""


@contextmanager
def _address(path: str) -> Iterator[str]:
    """A name for the socket that fits in the 104 or 108 bytes that the kernel allows."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield path
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="crew-", dir="/tmp") as short:
        os.symlink(os.path.dirname(path), f"{short}/w")
        yield f"{short}/w/{os.path.basename(path)}"


async def serve(path: str, obey: Callable[[Request], Reply]) -> None:
    """Returns once requests are being taken. `obey` turns one down by raising CrewError."""
    import asyncio

    async def take(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = files.decode(await reader.readline(), Request)
            reply = obey(request) if request else Reply("The keeper can't read that request.", "Upgrade crew.")
        except CrewError as error:
            reply = Reply(error.reason, error.fix)
        except (OSError, ValueError):
            reply = Reply("The request was cut off or too long.", "Send less.")
        writer.write(files.encode(reply) + b"\n")
        writer.close()

    await asyncio.start_unix_server(take, sock=_listen(path), limit=_LONGEST_REQUEST)


def _listen(path: str) -> socket.socket:
    files.remove(path)
    listener = socket.socket(socket.AF_UNIX)
    with _address(path) as address:
        listener.bind(address)
    os.chmod(path, 0o600)  # nobody can connect before listen()
    listener.listen(32)
    return listener


def ask(path: str, request: Request) -> bool:
    """Returns False if no keeper took the request. Raises CrewError if one turned it down."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(90)
            with _address(path) as address:
                connection.connect(address)
            connection.sendall(files.encode(request) + b"\n")
            with connection.makefile("rb") as replies:
                reply = files.decode(replies.readline(), Reply)
    except (ConnectionError, FileNotFoundError):
        return False
    except TimeoutError:
        raise CrewError("The worker's keeper does not answer.", "Check whether its process is stopped.") from None
    if reply and reply.reason:
        raise CrewError(reply.reason, reply.fix)
    return reply is not None and not reply.ending
