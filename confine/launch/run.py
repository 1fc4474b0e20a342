"""One confined process from start to end: its sandbox, its pipes, its way out to the network, and its audits."""

import asyncio
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from confine import files
from confine.agents.base import Audit
from confine.agents.protocol import Emit, Protocol, Signal
from confine.agents.streams import Printing, copy_output
from confine.flags.audit import GuardAudit
from confine.launch.plan import Plan
from confine.model import events
from confine.model.credentials import KeptKey, proxies_in
from confine.model.denial import Report
from confine.model.errors import CrewError
from confine.model.events import Finding
from confine.model.spec import Spec
from confine.model.text import one_line
from confine.policy import guards
from confine.policy.given.rules import works_in_place
from confine.policy.places import Places
from confine.sandbox import select
from confine.sandbox.base import Launch
from confine.store import allowances
from confine.store.records import Record

if TYPE_CHECKING:
    from confine.sandbox.network.authority import Authority
    from confine.sandbox.network.key_relay import KeyRelay

_PIPE_CAPACITY = 2**16
_GRACE = 2.0
_LAST_OUTPUT = 10.0


class _Pipes:
    """The stdin, stdout and stderr of a process that is not on a terminal."""

    def __init__(self) -> None:
        (their_in, self._stdin), (self._stdout, their_out), (self._stderr, their_err) = os.pipe(), os.pipe(), os.pipe()
        self.theirs = (their_in, their_out, their_err)

    def close_theirs(self) -> None:
        for handle in self.theirs:
            os.close(handle)

    def close_ours(self) -> None:
        """Only for a worker that never ran. `connect` hands these over to the streams."""
        for handle in (self._stdin, self._stdout, self._stderr):
            os.close(handle)

    async def connect(self) -> tuple[asyncio.StreamWriter, asyncio.StreamReader, asyncio.StreamReader]:
        return await _writer(self._stdin), await _reader(self._stdout), await _reader(self._stderr)


async def _reader(handle: int) -> asyncio.StreamReader:
    reader = asyncio.StreamReader()
    loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(reader)
    transport, _ = await loop.connect_read_pipe(lambda: protocol, os.fdopen(handle, "rb", 0))
    # The default is so large that each read maps fresh memory.
    transport.max_size = _PIPE_CAPACITY  # type: ignore[attr-defined]
    return reader


async def _writer(handle: int) -> asyncio.StreamWriter:
    loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: protocol, os.fdopen(handle, "wb", 0))
    return asyncio.StreamWriter(transport, protocol, None, loop)


class Run:
    """The one way to start anything. Construction blocks, and raises Refused unless the self-test passes."""

    def __init__(
        self,
        record: Record,
        plan: Plan,
        report: Report,
        *,
        foreground: bool = False,
        terminal: int | None = None,
    ) -> None:
        """In the foreground, the process gets the keeper's own stdio. With a `terminal`, it gets that pty."""
        self.plan = plan
        self._places = places = record.places
        self._stderr_end = ""
        self._stopping = False
        self._guards = GuardAudit(places, plan.profile)
        make_private_places(plan)
        self._made = plan.agent.prepare(plan.profile) if plan.agent else []
        self.audit = plan.agent.audit() if plan.agent else Audit()
        self._pipes = None if foreground or terminal is not None else _Pipes()
        self._converses = bool(self._pipes and plan.agent and plan.agent.capabilities.converses)
        given = (0, 1, 2) if terminal is None else (terminal, terminal, terminal)
        key = plan.needs.agent.key
        authority = _authority_for(places, key)
        relay = _relay_for(key)
        launch = Launch(
            profile=plan.profile,
            command=plan.command,
            env=plan.env,
            redirects=plan.needs.agent.redirects,
            folder=plan.folder,
            private=plan.private,
            scratch=plan.needs.private,
            canary=record.spec_path,
            stdio=self._pipes.theirs if self._pipes else given,
            owns_terminal=terminal is not None,
            speaks_protocol=self._converses or (terminal is not None and plan.agent is not None),
            proxies=proxies_in({**places.env, **plan.needs.agent.from_settings, **plan.profile_spec.env}),
            allowed_hosts=partial(_allowed_hosts, record, plan.profile_spec.name),
            keeper_log=record.log,
            provider=relay,
        )
        try:
            self.sandbox = select.backend(places).start(launch, report)
        except BaseException:
            if authority:
                authority.abandon()
            self._take_back()
            raise
        finally:
            if self._pipes:
                self._pipes.close_theirs()
        if authority and relay:
            try:
                relay.tls = authority.finish(relay.key.bundles)
            except BaseException:
                self.discard()
                raise

    @property
    def last_words(self) -> str:
        return one_line(self._stderr_end.strip().rpartition("\n")[2], 300)

    def release(self) -> None:
        """Let the command run. Raises Refused, with nothing left behind."""
        try:
            self.sandbox.release()
        except CrewError:
            self.discard()
            raise

    def discard(self) -> None:
        """For one whose command never ran."""
        self.sandbox.close()
        self._take_back()

    async def attend(self, protocol: Protocol, emit: Emit) -> int:
        """Talk to the released process until it and all that it started has ended. Returns its exit code."""
        try:
            async with asyncio.TaskGroup() as tasks:
                exited = asyncio.create_task(asyncio.to_thread(self.sandbox.wait))  # ends with the sandbox
                readers = tasks.create_task(self._read(protocol, emit, exited))
                code = await asyncio.shield(exited)
                self._note_exit()
                self.sandbox.close()
                await asyncio.wait([readers], timeout=_LAST_OUTPUT)
                readers.cancel()
        finally:
            self.sandbox.close()
        return code

    async def attend_printing(self, on_output: Callable[[events.Output], None]) -> int:
        """As `attend`, for a process that speaks no protocol."""

        def emit(event: events.Event | Signal) -> None:
            assert isinstance(event, events.Output)
            on_output(event)

        return await self.attend(Printing(emit), emit)

    async def stop(self) -> None:
        """Ask first, so that the agent can save its transcript, then end whatever is left."""
        self._stopping = True
        self.sandbox.signal(signal.SIGTERM)
        await asyncio.sleep(_GRACE)
        self.sandbox.close()

    def findings(self, *, thorough: bool, running: bool = True) -> list[Finding]:
        if thorough and works_in_place(self._places, self.plan.profile_spec, self.plan.needs):
            folder = self.plan.folder  # it may hold repositories that it did not have at the launch
            current = guards.guard_rules(self._places, folder, guards.find_repository(self._places, folder))
            self._guards.add(guards.held(current, self.plan.profile))
        restore = self.sandbox.restore_guard if running else lambda _: True
        return [*self._guards.findings(restore), *self.audit.findings(thorough=thorough, running=running)]

    def _note_exit(self) -> None:
        """Called when the command has ended, while the rest of its sandbox still stands."""

    async def _read(self, protocol: Protocol, emit: Emit, exited: "asyncio.Task[int]") -> None:
        def on_stderr(event: events.Event | Signal) -> None:
            assert isinstance(event, events.Output)
            self._stderr_end = (self._stderr_end + event.text)[-2000:]
            emit(event)

        if self._pipes is None:
            return
        stdin, stdout, stderr = await self._pipes.connect()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(copy_output(stderr, on_stderr, stderr=True))
                await protocol.run(stdout, stdin)
                if self._converses:
                    await self._expect_exit(exited)
        finally:
            stdin.close()

    async def _expect_exit(self, exited: "asyncio.Task[int]") -> None:
        """An agent that has closed its pipes can never finish a turn."""
        await asyncio.wait([exited], timeout=_GRACE)
        if not exited.done() and not self._stopping:
            said = f" It last said: {self.last_words}" if self.last_words else ""
            raise CrewError(
                f"The agent closed its input or output and did not exit.{said}", "Check its command, then resume."
            )

    def _take_back(self) -> None:
        files.remove_empty(self._made)
        if self._pipes:
            self._pipes.close_ours()


def _authority_for(places: Places, key: KeptKey | None) -> "Authority | None":
    if key is None or not key.secure_hosts:
        return None
    from confine.sandbox.network.authority import Authority

    return Authority(places, key.secure_hosts)


def _relay_for(key: KeptKey | None) -> "KeyRelay | None":
    if key is None:
        return None
    from confine.sandbox.network.key_relay import KeyRelay  # h11

    return KeyRelay(key)


def _allowed_hosts(record: Record, profile: str) -> list[str]:
    spec = files.load(record.spec_path, Spec)
    of_project = allowances.hosts_for(record.places, profile, spec.source_folder) if spec else ()
    return [*record.allowed_hosts(), *of_project]


def make_private_places(plan: Plan) -> None:
    """An earlier launch could write in these places, so nothing here follows a link that is found there."""
    texts = {copy.path: copy.text for copy in plan.needs.settings}
    for rule in plan.profile.rules:
        if rule.backing is None:
            continue
        if os.path.islink(rule.backing) or os.path.isfile(rule.backing):
            files.remove(rule.backing)
        files.make_private_folder(os.path.dirname(rule.backing) if rule.is_settings else rule.backing)
        if rule.is_settings:
            with open(rule.backing, "x", encoding="utf-8", errors="surrogateescape") as copy:
                copy.write(texts[rule.path])
