"""What two crews say to each other over the stdio of `ssh`: frames of JSON, each with its length in front."""

import os
import struct
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from msgspec import Struct

from confine import files
from confine.model.errors import Suggestion
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import Page, WorkersChanged
from confine.model.spec import Spec

PROTOCOL = 2
"""Two crews talk only if this is the same. It has to change when one would ignore a field that the other relies on."""
GREETING = b"\0crew serves\0"
"""Whatever comes before it was printed by a shell's start-up files."""
LONGEST_FRAME = 32 * 2**20
LONGEST_NOISE = 2**20
CHUNK = 2**20
BEAT_SECONDS = 1.0
_HEAD = struct.Struct(">BQI")

HELLO, CALL, RESULT, FAILURE, NEWS, BEAT = range(6)
"""The kinds of frame."""
T = TypeVar("T")


class Garbled(Exception):
    """The other side has broken the protocol. The text says how."""


class Hello(Struct, frozen=True):
    protocol: int
    version: str


class Call(Struct, frozen=True):
    method: str
    arguments: dict[str, Any] = {}
    once: str | None = None
    """Names a call that changes something. If it comes again, it gets the first one's answer."""


class Failure(Struct, frozen=True):
    reason: str
    fix: str | Suggestion
    code: str | None = None
    """Set for a refusal."""


class News(Struct, frozen=True):
    """What a watch has seen. The first on a connection holds every worker."""

    workers: WorkersChanged
    tails: dict[str, Page] = {}
    """The newest events of the journals that have grown."""
    is_first: bool = False


class Vitals(Struct, frozen=True):
    version: str
    free_memory: int
    time: float


class Place(Struct, frozen=True):
    """Names a work tree of the user's to the machine that mirrors it."""

    repository: str
    work_tree: str
    hash: Literal["sha1", "sha256"]


class Push(Struct, frozen=True, kw_only=True):
    """Brings a mirror up to date."""

    place: Place
    pack: str | None
    """The transfer that holds the objects which it lacked."""
    refs: dict[str, str]
    head: str
    """A branch's full name, or a commit."""
    shallow: str = ""
    excludes: str = ""
    attributes: str = ""
    identity: dict[str, str] = {}
    setup: str | None = None
    teardown: str | None = None
    run: str | None = None


class Order(Struct, frozen=True, kw_only=True):
    """A worker to start. Its paths are the sender's, and the host finds its own for them."""

    spec: Spec
    home: str
    profile_spec: ProfileSpec | None = None
    place: Place | None = None
    subfolder: str = ""
    copied_files: str | None = None
    """The transfer that holds the files to copy into its checkout."""


class Packed(Struct, frozen=True, kw_only=True):
    """A checkout's work, ready to be fetched."""

    work_id: str
    commit: str = ""
    transfer: str | None = None
    """None if the client already has this work."""
    unfinished: Literal["rebase", "am", "merge", "cherry-pick", "revert", "bisect"] | None = None
    unresolved: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()
    elsewhere: list[str] = []


def frame(kind: int, number: int = 0, value: object = None) -> bytes:
    return frame_of(kind, number, files.encode(value))


def frame_of(kind: int, number: int, body: bytes) -> bytes:
    return _HEAD.pack(kind, number, len(body)) + body


def decode(body: bytes, kind: type[T]) -> T:
    """Unlike what is on disk, a value of another type is not passed over."""
    found = files.decode(b"[%b]" % body, tuple[kind])  # type: ignore[valid-type]
    if found is None:
        raise Garbled("a message is not of the expected form")
    value: T = found[0]
    return value


def write_all(handle: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(handle, view) :]


class Reader:
    def __init__(self, read: Callable[[], bytes]) -> None:
        """`read` gives whatever has come, and nothing at the end."""
        self._read = read
        self._buffer = bytearray()

    def skip_to_greeting(self) -> None:
        while (found := self._buffer.find(GREETING)) < 0:
            if len(self._buffer) > LONGEST_NOISE:
                raise Garbled("it prints on and on without answering")
            self._more()
        del self._buffer[: found + len(GREETING)]

    def next(self) -> tuple[int, int, bytes]:
        """A frame's kind, number and body. Raises EOFError at the end."""
        kind, number, length = _HEAD.unpack(self._take(_HEAD.size))
        if kind > BEAT:
            raise Garbled("a message is of an unknown kind")
        if length > LONGEST_FRAME:
            raise Garbled(f"a message is larger than {LONGEST_FRAME // 2**20} MiB")
        return kind, number, self._take(length)

    def _take(self, count: int) -> bytes:
        while len(self._buffer) < count:
            self._more()
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def _more(self) -> None:
        data = self._read()
        if not data:
            raise EOFError
        self._buffer += data
