"""One run of `ssh`, with crew at its other end. It is never used again once it has ended."""

import atexit
import os
import queue
import select
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from confine import __version__
from confine.model.errors import CrewError, Unreachable
from confine.model.text import one_line
from confine.policy import programs
from confine.policy.config.hosts_file import Address
from confine.policy.places import Places
from confine.remote import wire

SILENCE = 10.0
"""A host that has said nothing for this long counts as lost."""
_FORWARD_NOTHING = (
    "ClearAllForwardings=yes", "Tunnel=no", "GSSAPIDelegateCredentials=no", "RemoteCommand=none", "ControlMaster=no",
)  # fmt: skip
_NEVER_ASK = ("BatchMode=yes", f"ServerAliveInterval={SILENCE:.0f}")
SSH_FAILED, _NOT_FOUND, _NOT_RUNNABLE = 255, 127, 126
_MOST_COMPLAINT = 4096
_AFTERWORDS = ("Connection closed by UNKNOWN", "kex_exchange_identification", "stdio forwarding failed", "fix: ")
"""What ssh prints after a jump host's failure, and crew after its own. The cause stands before these."""

Reply = Future[tuple[int, bytes]]


def ssh_argv(places: Places, address: Address, words: Sequence[str], *, terminal: bool = False) -> list[str]:
    """Runs crew there."""
    flags = ["-t", "-o", "LogLevel=error"] if terminal else ["-T"]
    return [*_ssh(places, address), *flags, f"{address.command} {shlex.join(words)}"]


def tunnel_argv(places: Places, address: Address, port: int) -> list[str]:
    """Joins its standard input and output to a port of the host's loopback."""
    return [*_ssh(places, address), "-W", f"localhost:{port}"]


def _ssh(places: Places, address: Address) -> list[str]:
    """Of two settings ssh takes the first, and of two flags the last, so crew's stand at both ends."""
    program = programs.find(places, "ssh")
    if program is None:
        raise CrewError("There is no program 'ssh' on PATH.", "Install the OpenSSH client.")
    settings = [word for setting in (*_FORWARD_NOTHING, *_NEVER_ASK) for word in ("-o", setting)]
    return [program, *settings, *address.ssh, "-a", "-x", "-e", "none"]


def ssh_environment(places: Places) -> dict[str, str]:
    """The ssh for a jump host does not inherit BatchMode."""
    return programs.environment(places) | {"SSH_ASKPASS_REQUIRE": "never"}


class Connection:
    def __init__(self, places: Places, address: Address, on_news: Callable[[bytes], None]) -> None:
        """Returns once crew there has answered. `on_news` is called on the thread that reads."""
        self._address = address
        self._on_news = on_news
        self.heard = time.time()
        self.ended = threading.Event()
        self.problem: CrewError = self._lost("the connection was closed")
        self._replies: dict[int, Reply] = {}
        self._count = 0
        self._turn = threading.Lock()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._complaint = b""
        self._process = subprocess.Popen(
            ssh_argv(places, address, ["serve"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=ssh_environment(places),
            cwd="/",
            start_new_session=True,  # with no terminal, nothing can prompt over the dashboard
        )
        assert self._process.stdout and self._process.stderr
        self._output, self._errors = self._process.stdout, self._process.stderr
        self._poll = select.poll()
        for pipe in (self._output, self._errors):
            self._poll.register(pipe, select.POLLIN)
        atexit.register(self.close)
        threading.Thread(target=self._write, daemon=True).start()
        self._reader = wire.Reader(self._read)
        self._greeting_due: float | None = time.monotonic() + SILENCE
        try:
            self.version = self._greet()
        except BaseException:
            self._end()
            raise
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, body: bytes) -> Reply:
        """The reply fails with `problem` if the connection ends first."""
        reply: Reply = Future()
        with self._turn:
            if self.ended.is_set():
                reply.set_exception(self.problem)
            else:
                self._count += 1
                self._replies[self._count] = reply
                self._outbox.put(wire.frame_of(wire.CALL, self._count, body))
        return reply

    def close(self) -> None:
        self._process.kill()

    def _greet(self) -> str:
        name = self._address.name
        try:
            self._reader.skip_to_greeting()
            hello = wire.decode(self._reader.next()[2], wire.Hello)
        except EOFError:
            raise self._why_it_ended() from None
        except TimeoutError:
            raise self._lost(f"nothing came in {SILENCE:.0f} s") from None
        except wire.Garbled as error:
            raise garbled(name, error) from None
        self._greeting_due, version = None, one_line(hello.version, 40)
        if hello.protocol != wire.PROTOCOL:
            reason = f"{name} runs crew {version}, which can't talk to this crew, {__version__}."
            raise CrewError(reason, f"Upgrade crew {'here' if hello.protocol > wire.PROTOCOL else f'on {name}'}.")
        return version

    def _why_it_ended(self) -> CrewError:
        name, command = self._address.name, self._address.command
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        while len(self._complaint) < _MOST_COMPLAINT and self._errors.fileno() in dict(self._poll.poll(0)):
            if not self._take_complaint():
                break
        code, lines = self._process.returncode, self._complaint.decode(errors="replace").strip().splitlines()
        causes = [line for line in lines if line.strip() and not line.startswith(_AFTERWORDS)] or lines
        said = one_line("".join(causes[-1:]), 300).rstrip(".") or f"ssh ended with code {code}"
        if code in (_NOT_FOUND, _NOT_RUNNABLE):
            fix = 'Install it there, or give its path in hosts.toml: command = "~/.local/bin/crew"'
            return CrewError(f"{name} can't run {command}: {said}.", fix)
        if code is None or code == SSH_FAILED or code < 0:
            return self._lost(said)
        asking = f"{self._address.by_hand} {shlex.quote(f'{command} --version')}"
        fix = f"Upgrade crew there, or mend it, so that this prints {__version__}: {asking}"
        return CrewError(f"crew did not start on {name}: {said}.", fix)

    def _lost(self, why: str) -> Unreachable:
        fix = f"Make this work without a prompt: {self._address.by_hand} true"
        return Unreachable(f"{self._address.name} does not answer: {why}.", fix)

    def _read(self) -> bytes:
        due = self._greeting_due or time.monotonic() + SILENCE
        while (left := due - time.monotonic()) > 0:
            ready = dict(self._poll.poll(left * 1000))
            if self._output.fileno() in ready:
                data = os.read(self._output.fileno(), 2**18)
                self.heard = time.time() if data else self.heard
                return data
            if ready:
                self._take_complaint()
        raise TimeoutError

    def _take_complaint(self) -> bool:
        data = os.read(self._errors.fileno(), 2**16)
        self._complaint = (self._complaint + data)[-_MOST_COMPLAINT + 1 :]
        if not data:
            self._poll.unregister(self._errors)
        return 0 < len(data) < _MOST_COMPLAINT

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while (data := self._outbox.get()) is not None:
                wire.write_all(pipe.fileno(), data)

    def _listen(self) -> None:
        try:
            while True:
                self._take(*self._reader.next())
        except EOFError:
            self.problem = self._lost("the connection was lost")
        except TimeoutError:
            self.problem = self._lost(f"nothing came for {SILENCE:.0f} s")
        except wire.Garbled as error:
            self.problem = garbled(self._address.name, error)
        finally:
            self._end()

    def _take(self, kind: int, number: int, body: bytes) -> None:
        if kind == wire.NEWS:
            self._on_news(body)
        elif kind == wire.BEAT:
            if self._outbox.empty():
                self._outbox.put(wire.frame(wire.BEAT))
        elif kind in (wire.RESULT, wire.FAILURE) and number in self._replies:
            self._replies.pop(number).set_result((kind, body))
        else:
            raise wire.Garbled("a message answers nothing that was asked")

    def _end(self) -> None:
        with self._turn:
            self.ended.set()
        self.close()
        self._process.wait()
        self._outbox.put(None)
        self._output.close()
        self._errors.close()
        atexit.unregister(self.close)
        for reply in self._replies.values():
            reply.set_exception(self.problem)


def garbled(host: str, error: wire.Garbled) -> CrewError:
    fix = f"Check that nothing on {host} prints in the background at log-in, and that its crew is a release."
    return CrewError(f"What {host} sends makes no sense: {error}.", fix)
