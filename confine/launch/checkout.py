"""What is done for a worker's checkout around a launch: making it, setting it up, and settling it. It all blocks."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import structs

from confine import files
from confine.agents import engines
from confine.launch import hidden_checks
from confine.model.changes import name_some
from confine.model.errors import CrewError, Refused, suggest
from confine.model.events import Finding
from confine.model.profile import Access
from confine.model.spec import Spec
from confine.policy.given import checkouts
from confine.policy.places import Places
from confine.store import tally
from confine.store.records import Record, Store
from confine.workspace import summary

if TYPE_CHECKING:
    from confine.launch.plan import Plan
    from confine.workspace.make.checkout import Start
    from confine.workspace.workspace import Source, Workspace

_KEEPING_IGNORED = """kept=$(mktemp) || exit
git ls-files -z --others --ignored --exclude-standard | tar -cf "$kept" --null -T - || exit
/bin/sh -c "$1"; code=$?
tar -xf "$kept" && rm "$kept" && exit $code"""
_DISARMED = "your git would have run what this names, or hung on it, so it was renamed to end in .disarmed"


def workspace_of(places: Places, record: Record) -> "Workspace":
    from confine.launch.hook_sandbox import HookSandbox
    from confine.workspace.workspace import Workspace  # large, and a worker with no checkout needs none of it

    return Workspace(places, record.name, record.private, HookSandbox(places, record.name))


def create(places: Places, record: Record, spec: Spec, plan: "Plan", start: "str | Start | None" = None) -> Spec:
    """Returns the spec of a worker that starts in its new checkout. `start` takes the place of the spec's sources."""
    from confine.workspace.make.checkout import Limits  # git

    def may_read(path: str) -> bool:
        return plan.profile.decide(path).access is not Access.CLOSED

    workspace = workspace_of(places, record)
    limits = Limits(hidden_checks.files_in_use(places, spec), may_read, record.sent_files(spec))
    starts = [start] if start else [_start_of(places, name) for name in sources_of(places, spec)]
    checkout = workspace.create(plan.folder, starts[0] if starts else None, limits, starts[1:])
    can_resolve = engines.converses(spec.engine, foreground=False) and plan.profile_spec.writes_folder
    if checkout.unmerged and not can_resolve:
        workspace.remove(checkout)
        left = checkout.unmerged[0]
        reason = f"{left.name} conflicts with the rest in {name_some(left.conflicts)}, and {spec.name} can't mend that."
        raise Refused("checkout_failed", reason, "Start an agent that may write from them, and this one from that.")
    checkout = structs.replace(checkout, title=spec.title)
    return structs.replace(spec, checkout=checkout, folder=workspace.start_folder(checkout))


def sources_of(places: Places, spec: Spec) -> list[str]:
    """What its checkout starts from. A commit stands in for each worker that has been removed. Raises Refused."""
    sources = []
    for name in spec.sources:
        removed = tally.removed_predecessor(Store(places), spec, name)
        if removed and removed.commit is None:
            reason = f"{spec.name} starts from {name}, which was removed with work that is not merged."
            raise Refused("checkout_failed", reason, suggest("restore", name, "Bring that back"))
        sources.append((removed and removed.commit) or name)
    return sources


def _start_of(places: Places, name: str) -> "str | Source":
    """One thing that a checkout starts from. A worker with a checkout goes before a branch of the same name."""
    store = Store(places)
    if name not in store.names():
        return name
    record = store.record(name)
    other, status = files.load(record.spec_path, Spec), record.stored_status()
    if other is None or other.checkout is None:
        return name
    if status and status.is_busy:
        raise Refused("checkout_failed", f"{name} is still {status.state}.", suggest("wait", name, "Wait for it"))
    return workspace_of(places, record), other.checkout


def follow(places: Places, record: Record) -> None:
    """Brings the checkout's branches up to the user's. A failure is no reason to stop the worker, so it is ignored."""
    spec = record.spec()
    if spec.checkout:
        with suppress(CrewError, OSError):
            workspace_of(places, record).follow(spec.checkout, hidden_checks.files_in_use(places, spec))


def settle(places: Places, record: Record) -> list[Finding]:
    """After a turn: make the checkout safe to look at, and note how its work stands."""
    checkout, workspace = record.spec().checkout, workspace_of(places, record)
    assert checkout is not None
    findings = [
        Finding(path, _DISARMED, about="a git file that the worker made") for path in workspace.disarm(checkout)
    ]
    with suppress(CrewError, OSError):  # `crew diff` says what is wrong
        workspace.state(checkout)
    return findings


def settle_unwatched(record: Record) -> None:
    """After a shell or the dev server, which have no keeper to flag what is found."""
    summary.mark_stale(record.private)
    settle(record.places, record)


def users_refs(record: Record) -> str:
    """Changes when the user moves a branch."""
    known = summary.read_summary(record.private)
    return summary.refs_version(known.git_folders) if known else ""


def setup_owed(record: Record, spec: Spec) -> str | None:
    """The set-up line, until it has once succeeded."""
    return spec.checkout.setup if spec.checkout and not os.path.exists(_setup_mark(record)) else None


def note_set_up(record: Record) -> None:
    files.save(_setup_mark(record), True)


def owe_setup(record: Record) -> None:
    files.remove(_setup_mark(record))


def plan_setup(record: Record, worker: "Plan", line: str) -> "Plan":
    """In a restored checkout, a line such as `cp .env.example .env` must not overwrite what the archive has kept."""
    plan = plan_at_top(record, worker, line, worker.private)
    if record.spec().launched:
        return structs.replace(plan, command=[*plan.command[:2], _KEEPING_IGNORED, "sh", line])
    return plan


def plan_at_top(record: Record, worker: "Plan", line: str, private: str) -> "Plan":
    """For a line that runs at the top of the checkout. It may write there, whatever the worker's profile is."""
    from confine.launch.plan import plan_line

    needs = structs.replace(worker.needs, folder=checkouts.folder_of(record.places, record.name), private=private)
    return plan_line(record.places, record.name, line, structs.replace(worker.profile_spec, writes_folder=True), needs)


def _setup_mark(record: Record) -> str:
    return f"{record.private}/set-up"
