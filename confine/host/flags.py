"""The calls about flags, and from a flag to its fix: one ordinary path or host is opened to one worker."""

import os
from typing import Literal

from msgspec import structs

from confine import files
from confine.host.calls import call
from confine.host.workers import AboutWorkers
from confine.model import guarantees
from confine.model.advice import Allowance, ProjectAllowance, Verb, widened
from confine.model.denial import Operation
from confine.model.errors import CrewError, Refused, suggest
from confine.model.events import Flag
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import Review, Worker
from confine.model.spec import Spec
from confine.policy import trust
from confine.policy.given import secrets
from confine.policy.places import Places, steps_to
from confine.store import allowances
from confine.store.records import Record

_NESTING = "nested sandboxes, from which guarded files can be replaced"


class Flags(AboutWorkers):
    @call("quick")
    def of(self, name: str) -> Review:
        """Empty for a worker that is gone, since one may be removed at any time."""
        record = self.store.record(name)
        return Review(record.flags(), record.reviewed())

    @call("quick")
    def mark_reviewed(self, name: str, flag_ids: list[int]) -> None:
        self.store.find(name).mark_reviewed(flag_ids)

    @call("quick")
    def propose_allowance(self, name: str, flag_id: int) -> Allowance:
        """The narrowest change that gets a worker past a flag, and that its profile can hold. Changes nothing."""
        record = self.store.find(name)
        for flag in record.flags():
            if flag.id == flag_id:
                return _propose(self.places, record, flag)
        raise CrewError(f"{name} has no flag {flag_id}.", suggest("flags", name))

    @call("once")
    def allow(self, name: str, allowance: Allowance, *, for_project: bool = False) -> Worker:
        """A sandbox's files can't be widened while it runs, so for those the worker is stopped and resumed."""
        record, worker = self.store.find(name), self.workers.get(name)
        message = f"The sandbox now lets you {allowance}. Try that again, and go on." if worker.converses else None
        is_at_once = allowance.is_live and worker.is_live
        if is_at_once:
            record.allow_host(allowance.target)
        else:
            _prepare(self.places, record.spec(), allowance)
        if for_project:
            allowances.add(self.places, allowance.for_project)
        if is_at_once:
            return self.workers.send(name, message) if message else worker
        self.workers.end_run(name)
        return self.workers.resume_with(name, message, profile_spec=allowance.profile_spec)

    @call("quick", everywhere=True)
    def project_allowances(self) -> list[ProjectAllowance]:
        return allowances.read(self.places)

    @call("once")
    def withdraw(self, allowance: ProjectAllowance, host: str | None = None) -> None:
        """Workers that already have it keep it."""
        allowances.withdraw(self.places, structs.replace(allowance, host=None))


def _propose(places: Places, record: Record, flag: Flag) -> Allowance:
    from confine.launch.worker_plan import make_plan

    spec, profile = record.spec(), record.profile()
    never = CrewError(f"{flag.path} can't be allowed: {flag.reason}.", "Conversations and crew's data stay closed.")
    if flag.routine and not flag.withheld:
        raise CrewError(f"The attempt on {flag.path} is routine housekeeping.", "Nothing needs allowing.")
    if not flag.allowable or spec.profile_spec is None or profile is None:
        raise never
    if flag.operation == "connect":
        status = record.stored_status()
        held = guarantees.OF.get(status.sandbox or "") if status and status.is_live else None
        is_live = held is not None and held.closes_local_network
        return structs.replace(_allowing(spec, "connect to", flag.path), is_live=is_live)
    if flag.is_variable:
        return structs.replace(_allowing(spec, "have", flag.path), is_secret=True)
    if flag.operation == "nest":
        nesting = _allowing(spec, "start", _NESTING)
        make_plan(
            places, structs.replace(spec, profile_spec=nesting.profile_spec)
        )  # refused where the back end can't nest
        return nesting
    path = os.path.realpath(flag.path)  # the person reads, and gives, what a link leads to
    if any(trust.workers_could_edit(places, link, []) for link in steps_to(flag.path)[:-1]):
        raise CrewError(f"{flag.path} leads through a link.", "Name the real path in a profile.")
    if not profile.can_open(path):
        raise never
    for allowance in _candidates(spec, path, flag.operation):
        if _holds(places, spec, allowance.profile_spec):
            if conversation := secrets.conversation_in(allowance.target):
                raise CrewError(f"{conversation} looks like a saved conversation.", "Those can never be allowed.")
            is_secret = any(secrets.hands_over_a_secret(profile, name) for name in (flag.path, allowance.target))
            return structs.replace(allowance, is_secret=is_secret)
    raise _must_stay_closed(flag.path)


def _candidates(spec: Spec, path: str, operation: Operation) -> list[Allowance]:
    if operation == "read":
        return [_allowing(spec, "read", path)] if os.path.exists(path) else []
    if os.path.exists(path):
        return [_allowing(spec, "write to", path)]
    if operation == "mkdir":
        return [_allowing(spec, "write to", path, "folder")]
    # A new file is often written under another name first, so its folder serves better.
    return [_allowing(spec, "write to", os.path.dirname(path)), _allowing(spec, "write to", path, "file")]


def _allowing(spec: Spec, verb: Verb, target: str, creates: Literal["file", "folder"] | None = None) -> Allowance:
    assert spec.profile_spec is not None
    project = spec.checkout.repository if spec.checkout else os.path.realpath(spec.folder)
    return Allowance(verb, target, widened(spec.profile_spec, verb, target), creates, project)


def _holds(places: Places, spec: Spec, profile_spec: ProfileSpec) -> bool:
    from confine.launch.worker_plan import make_plan

    try:
        make_plan(places, structs.replace(spec, profile_spec=profile_spec))
    except Refused:
        return False
    return True


def _prepare(places: Places, spec: Spec, allowance: Allowance) -> None:
    if spec.argv:
        raise CrewError(f"{spec.name} ran in the foreground.", "Put the path in a profile, and run it again.")
    created = _create(allowance)
    if not _holds(places, spec, allowance.profile_spec):  # some names are closed only once they exist
        if created:
            files.remove(allowance.target)
        raise _must_stay_closed(allowance.target)


def _create(allowance: Allowance) -> bool:
    """Only what exists can be mounted. Returns whether the target had to be made."""
    if allowance.creates is None or os.path.lexists(allowance.target):
        return False
    if allowance.creates == "folder":
        os.makedirs(allowance.target)
    else:
        os.close(os.open(allowance.target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    return True


def _must_stay_closed(path: str) -> CrewError:
    return CrewError(f"{path} is missing, or holds something that has to stay closed.", "Use a profile instead.")
