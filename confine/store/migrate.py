"""Brings a worker that an earlier release stored up to date. No other code knows what those releases stored.

Release 0.2.0 stored what today's code does, but it left 0.1.0's workers as they were, or half converted if it resumed
them. So each step looks at the data to see whether it is needed. Each replaces one file and is safe to do again, and
the mark comes last, so a kill at any point loses nothing.
"""

import os
import time
from collections.abc import Callable, Iterator

from msgspec import Struct, structs

from confine import files
from confine.model import events
from confine.model.events import Flag, Message
from confine.model.spec import Checkout, Spec
from confine.model.status import Outcome, Status
from confine.policy.conversations import new_session_id
from confine.store import journal
from confine.store.records import Record


class _OldSpec(Struct):
    message: str | None = None
    """Release 0.1.0 had no inbox, and kept the message for the next launch here."""


def is_due(record: Record) -> bool:
    return not os.path.exists(_mark(record))


def migrate(record: Record, migrate_checkout: Callable[[Checkout], None]) -> None:
    """Only for whoever holds the worker's lock, so never under a keeper of the release that stored it."""
    spec, status = files.load(record.spec_path, Spec), record.stored_status()
    if spec is None or status is None or spec.format > events.FORMAT:
        return
    _move_message_to_inbox(record, spec)
    flags = _rank_flags(record)
    updated = _with_new_fields(record, spec, status, flags)
    if updated != status:
        files.save(record.status_path, updated)
    files.remove_empty([f"{record.private}/gate"])  # 0.1.0 mounted the gate where a link to it now goes
    if spec.checkout:
        migrate_checkout(spec.checkout)
    open(_mark(record), "wb").close()


def latest_outcome(record: Record, status: Status) -> Outcome | None:
    """How the latest turn ended, from the journal. It also serves for a status that was damaged."""
    if status.state == "done" or status.check in ("passed", "failed", "running"):
        return "succeeded"
    launched = turn_ended = False
    for event in _newest_first(record.journal):
        match event:
            case events.TurnEnded(result, error) if result or error:
                return "errored" if error else "succeeded"
            case events.TurnEnded():
                turn_ended = True
            case events.Notice("Interrupted") if turn_ended:
                return "interrupted"
            case events.TurnStarted():
                return "succeeded" if turn_ended else "cut_off"
            case events.Launched() if status.engine == "command":
                return "errored" if status.exit_code else "cut_off"
            case events.Launched():  # a resume with nothing to say wrote the end of a turn that never began
                launched, turn_ended = True, False
    return "cut_off" if launched else None


def _move_message_to_inbox(record: Record, spec: Spec) -> None:
    old = files.load(record.spec_path, _OldSpec)
    if old and old.message and record.inbox() is None and spec.engine != "command" and not spec.argv:
        files.save(record.inbox_path, [Message(new_session_id(), old.message, is_task=not spec.launched)])


def _rank_flags(record: Record) -> list[Flag]:
    stored = record.flags()
    ranked = [flag if flag.about else _ranked(flag) for flag in stored]
    if ranked != stored:
        files.save(record.flags_path, ranked)
    return ranked


def _ranked(flag: Flag) -> Flag:
    """Release 0.1.0 stored no rank. Its only low flags were for hosts, nesting and plain read-only places."""
    is_plain = (
        flag.source == "sandbox" and flag.operation != "read" and flag.allowable and "would run" not in flag.reason
    )
    return structs.replace(flag, severity="low" if is_plain or flag.routine else "high", about=flag.reason)


def _with_new_fields(record: Record, spec: Spec, status: Status, flags: list[Flag]) -> Status:
    status = structs.replace(status)
    if not status.runs and not status.held:
        status.runs, status.outcome = 1, status.outcome or latest_outcome(record, status)
        status.foreground, status.caps, status.permission_mode = bool(spec.argv), spec.caps, spec.permission_mode
    if status.cost_usd and not status.day:
        status.day, status.day_cost = time.strftime("%F", time.localtime(status.created)), status.cost_usd
    if status.branch and spec.checkout:
        status.repository = spec.checkout.repository
    status.count_flags(flags)
    return status


def _newest_first(path: str) -> Iterator[events.Event]:
    end = journal.line_start(path, journal.size(path))
    while end:
        entries, end = journal.read_backward(path, end)
        yield from (event for _, event in reversed(entries))


def _mark(record: Record) -> str:
    return f"{record.folder}/migrated"
