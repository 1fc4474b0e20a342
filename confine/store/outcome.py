"""Works out how the latest turn ended, for a status that does not say: release 0.1.0's, or a damaged one."""

from collections.abc import Iterator

from confine.model import events
from confine.model.status import Outcome, Status
from confine.store import journal
from confine.store.records import Record


def recover_outcome(record: Record, status: Status) -> Outcome | None:
    if status.runs or status.outcome:
        return status.outcome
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


def _newest_first(path: str) -> Iterator[events.Event]:
    end = journal.line_start(path, journal.size(path))
    while end:
        entries, end = journal.read_backward(path, end)
        yield from (event for _, event in reversed(entries))
