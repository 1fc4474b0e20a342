"""Takes a worker through its life cycle, and stores each step. Nothing else writes a worker's state."""

import time
from contextlib import closing, suppress
from typing import Protocol

from msgspec.structs import replace

from confine import files
from confine.agents import engines
from confine.agents.protocol import Permitted
from confine.keeper import notify
from confine.keeper.lifecycle.phase import (
    Effect,
    Finish,
    ForgetConversation,
    Input,
    Phase,
    Rewound,
    Send,
    SetCaps,
    Start,
    Terms,
)
from confine.keeper.lifecycle.step import step
from confine.model import events, news
from confine.model.errors import Blocked, CrewError, Refused
from confine.model.events import Ended, Event, Message
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy.conversations import new_session_id
from confine.store.journal import JournalWriter
from confine.store.records import Record

_MOST_REFUSALS = 20
_OF_A_CHECKOUT = ("checkout", "folder", "wants_checkout", "start_from", "also_from", "after", "ticket")
_FROM_THE_SPEC = (
    "engine", "folder", "profile", "task", "check", "caps", "permission_mode", "sources", "retries", "ticket",
    "warnings",
)  # fmt: skip


class Writer(Protocol):
    """What writes a worker's journal and status: a keeper's recorder, or a `_PlainWriter`."""

    def record(self, event: Event) -> None: ...

    def save(self) -> None: ...

    def failed(self, error: OSError) -> None: ...


class _PlainWriter:
    """For a worker that has no keeper. It holds no file open, and raises what goes wrong."""

    def __init__(self, record: Record, status: Status) -> None:
        self._record = record
        self._status = status

    def record(self, event: Event) -> None:
        with closing(JournalWriter(self._record.journal)) as journal:
            if journal.size == 0:
                journal.append(events.Opened(events.FORMAT))
            journal.append(event)

    def save(self) -> None:
        files.save(self._record.status_path, self._status)

    def failed(self, error: OSError) -> None:
        raise error


class Lifecycle:
    """Only for whoever holds the worker's lock."""

    def __init__(self, record: Record, status: Status, spec: Spec, writer: Writer | None = None) -> None:
        self.record = record
        self.status = status
        self._writer = writer or _PlainWriter(record, status)
        self._stored_inbox = record.inbox()
        status.caps, status.permission_mode = spec.caps, spec.permission_mode
        self.phase = Phase(
            terms=_terms_of(spec),
            stage="waiting" if status.is_live else "resting",
            state=status.state,
            runs=status.runs,
            activity=status.activity,
            detail=status.detail,
            inbox=first_inbox(spec) if self._stored_inbox is None else self._stored_inbox,
            outcome=status.outcome,
            check=status.check,
            attached=status.attached,
            retried=status.retried,
            recheck=status.recheck,
            blocked=status.blocked,
        )

    def apply(self, given: Input, at: float | None = None) -> list[Effect]:
        """Take one step and store it. Returns what is left to do."""
        after, effects = step(self.phase, given)
        if after == self.phase and not effects and not isinstance(given, Rewound):
            return effects
        try:
            self._store_inbox(after.inbox)
        except OSError as error:
            if isinstance(given, Send | Start):  # what can't be kept is not accepted
                raise
            self._writer.failed(error)
        before, self.phase, old_news = self.phase, after, news.kind_of(self.status)
        self._show(before, at or time.time())
        self.status.has_fresh_verdict &= not isinstance(given, Rewound)
        if isinstance(given, Rewound) and given.is_over:
            self.status.question = ""
            self._writer.record(events.Notice(given.words))
        for effect in effects:
            if isinstance(effect, ForgetConversation):
                self._forget_conversation()
            elif isinstance(effect, SetCaps):
                self._set_caps(effect)
            elif isinstance(effect, Finish):
                self._finish(effect.ending)
        self._writer.save()
        self._notify(before, old_news)
        return effects

    def _notify(self, before: Phase, old_news: news.Kind | None) -> None:
        """Not of what the person has asked for and is there to see, or of a worker that only waits on a failure."""
        phase, kind = self.phase, news.kind_of(self.status)
        if kind is None or before.recheck or phase.blocked:
            return
        if phase.asks:
            is_new = phase.asks[-1] not in before.asks
        elif phase.state == "idle":
            was_at_work = before.state in ("working", "needs_input") or bool(before.background)
            is_new = was_at_work and phase.outcome != "interrupted"
        else:
            is_new = before.stage != "resting" and kind != old_news
        if is_new:
            notify.tell(self.record.places, self.status, kind, news.sentence(self.status))

    def amended(self, asked: Spec) -> "Lifecycle":
        """The same worker with another spec, unless it has begun. It keeps its messages, and any checkout."""
        stored, status = self.record.spec(), self.status
        if stored.launched:
            return self
        kept = _OF_A_CHECKOUT if stored.checkout else ()
        spec = replace(asked, **{field: getattr(stored, field) for field in kept})
        messages = [message for message in self.phase.inbox if not message.is_task]
        files.save(self.record.inbox_path, (*first_inbox(spec), *messages))
        files.save(self.record.spec_path, spec)
        anew = Status.of(spec, status.state, status.created)
        for field in _FROM_THE_SPEC:
            setattr(status, field, getattr(anew, field))
        self._writer.save()
        return Lifecycle(self.record, status, spec)

    def remember(self, permitted: Permitted) -> None:
        """Stores what the user has permitted the agent, so that later launches don't ask again."""
        spec = self.record.spec()
        granted, mode = tuple(dict.fromkeys((*spec.granted, *permitted.rules))), permitted.mode or spec.permission_mode
        files.save(self.record.spec_path, replace(spec, granted=granted, permission_mode=mode))
        self.status.permission_mode = mode

    def _store_inbox(self, inbox: tuple[Message, ...]) -> None:
        if self.phase.terms.converses and inbox != self._stored_inbox:
            files.save(self.record.inbox_path, inbox)
            self._stored_inbox = inbox

    def _show(self, before: Phase, at: float) -> None:
        phase, status = self.phase, self.status
        status.worked = status.worked_by(at)
        is_at_work = phase.state == "working" or (phase.state == "idle" and phase.background)
        status.working_since = at if is_at_work and phase.check != "running" else None
        # The recorder also sets the activity and the detail, so the phase overwrites them only when it changes.
        if (phase.state, phase.activity) != (before.state, before.activity):
            status.activity = phase.activity
        if (phase.state, phase.detail) != (before.state, before.detail):
            status.detail = phase.detail
        status.state, status.runs, status.outcome, status.check = phase.state, phase.runs, phase.outcome, phase.check
        status.held = phase.stage == "resting" and phase.state == "queued"
        status.attached, status.retried, status.retry_at = phase.attached, phase.retried, phase.retry_at
        status.recheck = phase.recheck
        status.has_fresh_verdict &= phase.runs == before.runs
        status.asks, status.background = list(phase.asks), list(phase.background)
        status.waiting = sum(not message.heard for message in phase.inbox)
        if phase.state in ("queued", "starting", "working", "needs_input"):
            status.finished = None
        elif status.finished is None:
            status.finished = at
        if phase.stage != "resting":
            status.exit_code, status.blocked, status.capped = None, False, False
        if phase.stage != "running":
            status.ports = []
        if phase.check not in ("passed", "failed") and not phase.recheck:
            status.check_output = ""

    def _set_caps(self, given: SetCaps) -> None:
        spec = self.record.spec()
        crew = replace(spec.crew, caps=given.crew) if spec.crew and given.crew is not None else spec.crew
        self.status.caps = given.own.over(spec.caps)
        files.save(self.record.spec_path, replace(spec, caps=self.status.caps, crew=crew))

    def _forget_conversation(self) -> None:
        status = self.status
        files.save(self.record.spec_path, replace(self.record.spec(), session_id=None))
        if status.session_id:
            status.earlier_session_ids = [*status.earlier_session_ids, status.session_id]
        status.session_id, status.session_cost, status.context_used = None, 0, 0
        status.earlier_tokens, status.question = status.tokens, ""
        self._writer.record(events.Notice("Starting a new conversation. The earlier one stays saved."))

    def _finish(self, ending: Ended) -> None:
        self.status.exit_code, self.status.blocked, self.status.capped = ending.exit_code, ending.blocked, ending.capped
        if ending.refusal:
            self.status.refusals = [*self.status.refusals, ending.refusal][-_MOST_REFUSALS:]
        with suppress(OSError):
            files.remove(self.record.socket)
            files.remove(self.record.reserve)  # makes room to say why, should the disk be full
        self._writer.record(replace(ending, time=round(time.time(), 3)))


def _terms_of(spec: Spec) -> Terms:
    converses = engines.converses(spec.engine, foreground=bool(spec.argv))
    return Terms(
        name=spec.name,
        converses=converses,
        clears=converses and engines.capabilities_of(spec.engine).clear,
        foreground=bool(spec.argv),
        ends_when_idle=spec.ends_when_idle,
        has_check=spec.has_check,
        attaches=engines.attaches(spec.engine, foreground=bool(spec.argv)),
        retries=spec.retries,
        waits_out_limits=spec.crew is not None,
    )


def first_inbox(spec: Spec) -> tuple[Message, ...]:
    """What waits for a worker that has no inbox yet: its task, until that has been sent."""
    if spec.launched or not spec.task or not _terms_of(spec).converses:
        return ()
    return (Message(new_session_id(), spec.task, is_task=True),)


def ending_for(name: str, error: CrewError | OSError) -> Ended:
    if isinstance(error, Refused):
        refusal = events.Refusal(name, time.time(), error.code, error.reason, error.fix, error.path)
        return Ended("refused", error.reason, refusal=refusal)
    return Ended("failed", CrewError.of(error).with_fix, blocked=isinstance(error, Blocked))
