"""Records for a keeper: every event goes to the journal, and updates the flags and the status's running figures."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from confine import files
from confine.agents import registry
from confine.agents.protocol import Spent
from confine.flags.ledger import MOST_ROWS, LaunchFacts, Ledger
from confine.keeper import notify
from confine.launch.check import output_path
from confine.launch.plan import Plan
from confine.model import events
from confine.model.checks import MOST_RUNS, CheckRun
from confine.model.denial import Denial
from confine.model.errors import CrewError
from confine.model.events import Event, Finding, Flag
from confine.model.paths import parents
from confine.model.spec import Spec
from confine.model.status import CLOCK_SECONDS, LONG_SILENCE, Contact, Contacts, Status
from confine.model.text import clip, closing_question, one_line
from confine.policy.given import secrets
from confine.policy.given.environment import withheld_variables
from confine.sandbox.base import Sandbox
from confine.store import spending
from confine.store.journal import JournalWriter
from confine.store.records import Record, Store

_LAZY_SAVE = 1.0
_SETTLE = 0.025
"""How long a denial waits, so that the tool call that caused it has been read first."""
_SETTLE_IN_TERMINAL = 1.0
"""In the agent's own interface, a tool call is known only once it is in the saved conversation."""
_MOST_TOLD = 5
_MOST_WINDOWS = 8
_FLAGS_AT_ONCE, _FLAG_PAUSE = 10, 60.0
"""A worker can raise flags by the thousand. So many are notified in any such time."""
_BLOCKED = "crew's sandbox blocked this, and the user has been told:"
_DONT_RETRY = "Trying again or another way will not work. Go on without it, or say what you need and why."
_KEPT_OUTPUT = 4000
_MOST_DOLLARS = 1e9
_RESERVE = 256 * 1024


class Recorder:
    def __init__(self, record: Record, status: Status, on_disk_error: Callable[[OSError], None]) -> None:
        places = record.places
        self.status = status
        self.ledger = Ledger(
            record.name, places, record.flags(), lambda path: registry.describe(places, path, self._whose)
        )
        self._record = record
        self.last_output = self._check = ""
        self._on_disk_error = on_disk_error
        self._loop = asyncio.get_running_loop()
        self._journal = JournalWriter(record.journal)
        self._denials: deque[tuple[float, Denial]] = deque()
        self._untold: list[Flag] = []
        self._notified: deque[float] = deque(maxlen=_FLAGS_AT_ONCE)
        self._was_silent = False
        self._draining = False
        self._settle = _SETTLE
        self._flags_changed = False
        self._timer: asyncio.TimerHandle | None = None
        with suppress(OSError), open(record.reserve, "wb") as reserve:
            reserve.write(bytes(_RESERVE))
        self.record(events.Opened(events.FORMAT))

    def record(self, event: Event) -> None:
        if isinstance(
            event, events.ToolResult | events.TurnEnded | events.GuardRefused | events.Ended | events.Checked
        ):
            self._drain()
        if isinstance(event, events.Ended) and event.state == "failed":
            self._tell_of_withheld(self.status.task or "", self.last_output)
        offset = self._journal.size
        self._write(lambda: self._journal.append(event))
        self._apply(event, offset)
        self._save_within(_LAZY_SAVE)

    def watch(self, plan: Plan, spec: Spec, sandbox: Sandbox) -> None:
        """Called for each new sandbox, before anything runs in it."""
        self._drain()
        self._settle, self._check = _SETTLE, " ".join(filter(None, (spec.open_check, spec.check)))
        is_routine = plan.agent.is_routine if plan.agent else lambda _: False
        variables = withheld_variables(self._record.places.env, plan.profile_spec, plan.needs.agent)
        self.ledger.watch(LaunchFacts(plan.profile, plan.folder, is_routine, sandbox.resolve, tuple(variables)))
        self.status.folder, self.status.profile = plan.folder, plan.profile.name
        self.status.branch = spec.checkout.branch if spec.checkout else None
        self.status.repository = spec.checkout.repository if spec.checkout else _repository_above(plan.folder)
        self.status.sandbox = sandbox.backend
        self.note_monitors(sandbox.monitor_problems)
        for notice in sandbox.notices:
            self.record(events.Notice(notice, "warning"))

    def launched(self, plan: Plan, *, resumed: bool) -> None:
        status, agent = self.status, plan.agent
        assert agent is not None
        status.prepared_folders = agent.prepared_folders
        if agent.session_id:
            if status.session_id and status.session_id != agent.session_id:
                status.earlier_session_ids = [*status.earlier_session_ids, status.session_id]
            status.session_id = agent.session_id
        self.record(events.Launched(status.session_id, status.profile, resumed))
        status.warnings = [*agent.warnings(plan.profile, plan.env), *_exposed_keys(plan)]
        status.warnings += () if resumed else self._record.spec().warnings
        for warning in status.warnings:
            self.record(events.Notice(warning, "warning"))
        self.save()

    def attached(self, plan: Plan) -> None:
        assert plan.agent is not None
        self.status.session_id = plan.agent.session_id or self.status.session_id
        self._settle = _SETTLE_IN_TERMINAL
        self.record(events.Notice("Opened in a terminal."))

    def take_blocks(self) -> str:
        """Tells the agent what the sandbox has refused it since the last call, and nothing of what is there."""
        self._drain()
        flags, self._untold = self._untold, []
        lines = [f"- {flag.operation} {one_line(flag.path, 300)}: {flag.reason}" for flag in flags]
        return "\n".join([_BLOCKED, *lines, _DONT_RETRY]) if lines else ""

    def spent(self, total: Spent) -> None:
        """Charges the lower bound of an estimate. The exact figure follows at the end of the turn."""
        status, at_least = self.status, max(total.dollars - total.margin, 0)
        if status.session_cost < at_least < _MOST_DOLLARS:
            self._charge(at_least - status.session_cost)
            status.session_cost = at_least
            self.save()  # the other workers of its crew go by this
        elif total.dollars + total.margin < status.session_cost:  # a killed agent forgets what it had not saved
            status.session_cost = at_least

    def note_time(self) -> None:
        status, now = self.status, time.time()
        if status.working_since:
            status.worked, status.working_since = status.worked_by(now), now
            self._save_within(CLOCK_SECONDS)
        is_silent = status.silent_seconds >= LONG_SILENCE and status.engine != "command" and not status.background
        if is_silent and not self._was_silent:
            notify.tell(self._record.places, status, "silent", f"has been silent for {LONG_SILENCE / 60:.0f} minutes")
        self._was_silent = is_silent

    def note_progress(self, output: events.Output) -> None:
        """A check's output is recorded at its end. Until then the row shows its last line."""
        if line := one_line(output.text[-400:].rstrip().rpartition("\n")[2], 200):
            self.status.activity = f"running its check: {line}"
            self._save_within(_LAZY_SAVE)

    def checked(self, run: CheckRun, output: str) -> None:
        self.status.checks, self.status.has_fresh_verdict = [*self.status.checks, run][-MOST_RUNS:], True
        self._write(lambda: files.save(output_path(self._record), output if run.failed else ""))
        self.record(events.Checked(not run.failed, clip(output, events.TEXT_LIMIT)))

    def note_ports(self, ports: dict[int, int]) -> None:
        if self.status.own_ports != ports:
            self.status.ports, self.status.own_ports = list(ports), ports
            self.save()

    def note_contacts(self, new: list[Contact]) -> None:
        if new:
            contacts = Contacts(self.status.contacted)
            contacts.merge(new)
            self.status.contacted = contacts.take()
            self._save_within(_LAZY_SAVE)

    def note_monitors(self, problems: list[str]) -> None:
        if self.status.monitor_problems != problems:
            self.status.monitor_problems = list(problems)
            self.save()

    def denied(self, denial: Denial) -> None:
        """Called from the monitors' threads."""
        self._denials.append((time.monotonic(), denial))
        if not self._draining:
            self._draining = True
            with suppress(RuntimeError):  # the keeper is leaving
                self._loop.call_soon_threadsafe(self._loop.call_later, self._settle, self._drain_settled)

    def noticed(self, finding: Finding) -> None:
        self._flagged(self.ledger.noticed(finding, self._journal.size))
        if finding.notice:
            self.record(events.Notice(finding.notice, "error"))
            self.status.detail = finding.notice

    def save(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._flags_changed:
            self._flags_changed, flags = False, self.ledger.flags
            self.status.count_flags(flags)
            self.status.flags_version += 1
            self._write(lambda: files.save(self._record.flags_path, flags))
        self._write(lambda: files.save(self._record.status_path, self.status))

    def close(self) -> None:
        self.save()
        self._journal.close()

    def failed(self, error: OSError) -> None:
        self._on_disk_error(error)

    def _tell_of_withheld(self, job: str, output: str) -> None:
        """A job has failed, perhaps for want of something that its tools were not given."""
        missed = self.ledger.job_failed(job, output, self._journal.size)
        self._flags_changed = True
        if missed:
            named = ", ".join(f"{one_line(flag.path, 300)} (#{flag.id})" for flag in missed[-_MOST_TOLD:])
            command = f"crew allow {self.status.name} {missed[0].id if len(missed) == 1 else 'NUMBER'}"
            fix = f"Giving one may hand over a secret. Press f and then +, or run: {command}"
            self.record(events.Notice(f"That job was not given all that its tools looked for: {named}. {fix}"))

    def _whose(self, session_id: str) -> str:
        owner = Store(self._record.places).owner_of(session_id)
        return f"worker {owner}'s" if owner else "its lead's" if session_id == self.status.lead else "your"

    def _write(self, action: Callable[[], None]) -> None:
        try:
            action()
        except OSError as error:
            self.failed(error)

    def _save_within(self, delay: float) -> None:
        if self._timer is None or self._timer.when() > self._loop.time() + delay:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(delay, self.save)

    def _drain_settled(self) -> None:
        self._draining = False
        self._drain(time.monotonic() - self._settle)
        if self._denials:
            self._draining = True
            self._loop.call_later(self._settle, self._drain_settled)

    def _drain(self, until: float | None = None) -> None:
        until = time.monotonic() if until is None else until
        while self._denials and self._denials[0][0] <= until:
            self._flagged(self.ledger.denied(self._denials.popleft()[1], self._journal.size))

    def _flagged(self, new: Flag | None) -> None:
        self._flags_changed = True
        if new is None or new.routine:
            self._save_within(_LAZY_SAVE)
            return
        if new.source == "sandbox" and len(self._untold) < _MOST_TOLD:
            self._untold.append(new)
        now = time.monotonic()
        if new.severity == "high" and sum(now - then < _FLAG_PAUSE for then in self._notified) < _FLAGS_AT_ONCE:
            self._notified.append(now)
            notify.tell(self._record.places, self.status, "flag", f"was blocked: {new.about or new.reason}")
        if new.id <= MOST_ROWS:
            self._write(lambda: self._journal.append(events.Flagged(new)))
        self._save_within(min(new.id / MOST_ROWS, 1) * _LAZY_SAVE)  # a long table costs more to write

    def _apply(self, event: Event, offset: int) -> None:
        status = self.status
        status.worked_at_last_event = status.seconds
        match event:
            case events.Output(text) | events.Text(text):
                if isinstance(event, events.Text):
                    status.activity = "writing"
                else:
                    self.last_output = (self.last_output + text[-_KEPT_OUTPUT:])[-_KEPT_OUTPUT:]
                    last_line = text[-400:].rstrip().rpartition("\n")[2]
                    status.activity = one_line(last_line, 200) or status.activity
            case events.Thinking():
                status.activity = "thinking"
            case events.Planned(todo):
                status.todo = todo if todo.total else None
            case events.Prompt() if status.todo and status.todo.done == status.todo.total:
                status.todo = None
            case events.ToolCall():
                self.ledger.call_started(event, offset)
                status.activity = one_line(f"{event.tool} {event.summary}", 200)
            case events.ToolResult():
                if event.failed:
                    self._tell_of_withheld(self.ledger.summary_of(event.id), event.text)
                self.ledger.call_ended(event.id)
                status.activity = "thinking"
            case events.GuardRefused():
                self._flagged(self.ledger.guard_refused(event.id, offset))
            case events.Usage():
                self._use(event)
            case events.TurnEnded():
                self.ledger.calls_ended()
                status.result = event.result or status.result
                status.question = "" if event.error or event.interrupted else closing_question(event.result)
            case events.TurnStarted():
                status.question = ""
            case events.Notice(text, "warning"):
                status.activity = one_line(text, 200)
            case events.Checked(passed, output):
                if not passed:
                    self._tell_of_withheld(self._check, output)
                status.check_output = clip(output, 4000)

    def _use(self, usage: events.Usage) -> None:
        status, tokens = self.status, self.status.tokens
        status.context_used = usage.context_used or status.context_used
        status.context_window = usage.context_window or status.context_window
        status.earlier_tokens += usage.subagent_tokens
        status.tokens += usage.subagent_tokens
        if usage.session_tokens:
            if status.earlier_tokens + usage.session_tokens < status.tokens:
                status.earlier_tokens = status.tokens
            status.tokens = status.earlier_tokens + usage.session_tokens
        if status.tokens > tokens:
            self._write(lambda: spending.note(self._record, 0, status.tokens - tokens))
        if usage.plan_limits:
            windows = {window.name: window for window in (*status.plan_limits, *usage.plan_limits)}
            status.plan_limits = list(windows.values())[-_MOST_WINDOWS:]
        cost = usage.session_cost
        if cost is not None and 0 < cost < _MOST_DOLLARS:
            # The agent's figure is a running total, which starts again when a killed session is resumed.
            self._charge(cost - status.session_cost if cost >= status.session_cost - 1e-9 else cost)
            status.session_cost = cost

    def _charge(self, dollars: float) -> None:
        status, today = self.status, time.strftime("%F")
        status.cost_usd += dollars
        self._write(lambda: spending.note(self._record, dollars, 0))
        status.day, status.day_cost = today, dollars + (status.day_cost if status.day == today else 0)


def _exposed_keys(plan: Plan) -> list[str]:
    key, paths = plan.needs.agent.key, []
    with suppress(CrewError):  # the key can't be read, which the agent's first request will report
        held = [secret() for secret in key.secrets.values()] if key else []
        paths = list(secrets.files_holding(plan.profile, plan.folder, held)) if held else []
    fix = "To keep it from workers, take it out of that file and set it from a password manager."
    return [f"Your API key is in {path}, which the worker can read. {fix}" for path in paths]


def _repository_above(folder: str) -> str | None:
    """Only for grouping workers, so git is not asked."""
    return next((place for place in (folder, *parents(folder)) if os.path.lexists(f"{place}/.git")), None)
