"""What is done before a removal, while the worker is whole: the teardown line, and a last look at its work."""

import os
from contextlib import closing, suppress

from msgspec import Struct

from confine import files
from confine.agents import registry
from confine.launch.checkout import owe_setup, workspace_of
from confine.model import checks, events
from confine.model.changes import Changes, Receipt, name_some
from confine.model.errors import CrewError, suggest
from confine.model.spec import Checkout, Spec
from confine.model.status import Status
from confine.model.text import one_line
from confine.store import tally
from confine.store.journal import JournalWriter
from confine.store.records import Record, Store


class LastLook(Struct, frozen=True):
    receipt: Receipt | None = None
    rebuildable: list[str] = []


def tear_down(record: Record, checkout: Checkout, *, force: bool) -> list[str]:
    """Run the project's teardown line. A failure stops the removal, unless that is forced: it is then a warning."""
    warnings, earlier = [], {flag.id for flag in record.flags()}
    try:
        _run_teardown(record, checkout)
    except (CrewError, OSError) as error:
        problem = CrewError.of(error)
        if not force:
            with suppress(CrewError, OSError):
                files.save(_torn_down_path(record), _work_id(record, checkout))
            fix = suggest("rm --force", record.name, f"{problem.fix} Or remove it all the same")
            raise CrewError(problem.reason, fix) from None
        warnings.append(problem.reason)
    if blocked := [flag.path for flag in record.flags() if flag.id not in earlier and not flag.routine]:
        warnings.append(f"{record.name}'s teardown line was blocked from {name_some(blocked, 3)}.")
    return warnings


def is_as_teardown_left_it(record: Record, checkout: Checkout) -> bool:
    """What a failed teardown line has written is no work of the worker's."""
    left = files.load(_torn_down_path(record), str)
    return left is not None and left == _work_id(record, checkout)


def _work_id(record: Record, checkout: Checkout) -> str:
    with workspace_of(record.places, record).read(checkout, verify=False) as work:
        return work.snapshot.id


def _run_teardown(record: Record, checkout: Checkout) -> None:
    workspace = workspace_of(record.places, record)
    line = workspace.teardown_line(checkout)
    if line is None:
        return
    from confine.flags.ledger import Ledger
    from confine.launch.side_sandbox import run_line  # asyncio and the sandbox

    owe_setup(record)  # the line takes back what the set-up line did
    places = record.places
    ledger = Ledger(record.name, places, record.flags(), lambda path: registry.describe(places, path, lambda _: "a"))
    try:
        code, output = run_line(places, record, line, ledger)
    finally:
        workspace.disarm(checkout)
        _store_flags(record, ledger.flags)
    with suppress(OSError), closing(JournalWriter(record.journal)) as journal:
        journal.append(events.Notice(f"The teardown line ended with code {code}."))
        journal.append(events.Output(output))
    if code:
        reason = f"{record.name}'s teardown line failed with code {code}: {one_line(checks.last_line(output), 200)}"
        raise CrewError(reason, "Mend the line in .crew/project.toml.")


def _store_flags(record: Record, flags: list[events.Flag]) -> None:
    if (status := record.stored_status()) and flags != record.flags():
        status.count_flags(flags)
        status.flags_version += 1
        files.save(record.flags_path, flags)
        files.save(record.status_path, status)


def take_last_look(record: Record, spec: Spec, checkout: Checkout) -> None:
    """Store the diff and the receipt, which can't be worked out in the archive."""
    from confine.workspace import archiving  # git

    for path in (_changes_path(record), _look_path(record)):  # those of an earlier removal
        files.remove(path)
    # A checkout that can't be read is archived whole.
    with suppress(CrewError, OSError), workspace_of(record.places, record).read(checkout, verify=False) as work:
        files.save(_changes_path(record), archiving.last_changes(work))
        receipt = work.receipt((spec.open_check, spec.check), record.flags())
        files.save(_look_path(record), LastLook(receipt, archiving.rebuildable(work)))


def last_look(record: Record) -> LastLook:
    return files.load(_look_path(record), LastLook) or LastLook()


def last_changes(record: Record) -> Changes | None:
    return files.load(_changes_path(record), Changes)


def as_finished(record: Record, spec: Spec, status: Status) -> tally.Finished | None:
    """What those that come after it need of it, if it has passed."""
    ends_by_itself = status.crew or status.check
    has_passed = status.state == "done" or (status.state == "killed" and not (ends_by_itself or status.unfinished))
    if not has_passed or status.shortfall:
        return None
    waiting = successors(record)
    if spec.checkout and (spec.crew or waiting):
        is_awaited = any(spec.name in other.sources for other in waiting)
        with suppress(CrewError, OSError):  # a successor then says that it lacks this work
            # On a host, the repository is a mirror, to which nothing is ever merged.
            commit = workspace_of(record.places, record).leave_start(spec.checkout, is_awaited or bool(spec.ticket))
            return tally.Finished.of(spec, commit)
    return tally.Finished.of(spec)


def successors(record: Record) -> list[Spec]:
    """The workers that have yet to start, and that come after this one or start from it."""
    store = Store(record.places)
    specs = (files.load(store.record(name).spec_path, Spec) for name in store.names() if name != record.name)
    unstarted = (spec for spec in specs if spec and not (spec.launched or spec.checkout))
    return [spec for spec in unstarted if record.name in (*spec.after, *spec.sources)]


def has_files(record: Record) -> bool:
    return os.path.isdir(workspace_of(record.places, record).folder)


def _changes_path(record: Record) -> str:
    return f"{record.folder}/changes.json"


def _torn_down_path(record: Record) -> str:
    return f"{record.folder}/torn-down.json"


def _look_path(record: Record) -> str:
    return f"{record.folder}/last-look.json"
