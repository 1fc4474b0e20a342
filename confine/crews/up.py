"""Brings a machine's workers into line with a crew file. All is planned first, so that a refusal starts nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from msgspec import structs

from confine.host import client
from confine.host.host import Host
from confine.host.starting import NameTaken
from confine.keeper import liveness
from confine.keeper.control import Request
from confine.keeper.lifecycle.stored import ending_for
from confine.keeper.limits import Limits
from confine.launch import checkpoints, hidden_checks
from confine.launch.plan import load_profile_spec
from confine.launch.worker_plan import preview
from confine.model.errors import CrewError, Refused, suggest
from confine.model.shown import Move, Worker
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy.places import Places
from confine.store import tally


def check_file_is_hidden(places: Places, specs: list[Spec]) -> None:
    """Raises Refused if a worker that is already running can read the crew's checks."""
    crew = specs[0].crew
    if crew and crew.has_checks:
        hidden_checks.check_none_can_read(places, [crew.file])


def plan(
    host: Host, file: str, specs: list[Spec], *, again: bool, try_out: Callable[[Spec], None] | None = None
) -> list[Move]:
    """What `bring_up` would do. Changes nothing. `try_out` raises what a new worker's start would run into.

    With `again`, the crew's removed workers will have been forgotten by then.
    """
    moves, check_fits = [], cache(partial(checkpoints.check_fits, host.places))
    for spec in _with_scripts_hidden(host.places, specs):
        move, stored = _move_for(host, spec), _stored(host, spec.name)
        move = Move(spec.name, "start") if again and stored is None else move
        try:
            if move.action == "start" and stored and stored.launched:
                preview(host.places, stored)
            elif move.action != "leave" and not (stored and stored.checkout):
                known = spec.with_sources([source for source in spec.sources if source not in spec.after])
                (try_out or host.starting.check_plan)(known)
                if folder := _folder_to_keep(host.places, spec):
                    check_fits(folder)
        except Refused as error:
            move = structs.replace(move, refusal=ending_for(spec.name, error).refusal)
        moves.append(move)
    if not again and any(move.action == "start" for move in moves):
        _check_cap_is_left(host, specs[0])
    return [*moves, *_drops(host, file, specs)]


def record_refusals(host: Host, specs: list[Spec], moves: list[Move]) -> None:
    """Those of this machine, so that they can be reviewed as any other."""
    refusals = {move.name: move.refusal for move in moves if move.refusal}
    for spec in _with_scripts_hidden(host.places, [spec for spec in specs if not spec.host]):
        if found := refusals.get(spec.name):
            with suppress(NameTaken):  # it stays as it was
                host.starting.refuse(spec, found)


def bring_up(host: Host, file: str, specs: list[Spec]) -> Iterator[tuple[Worker, Move]]:
    specs = _with_scripts_hidden(host.places, specs)
    moves = {spec.name: _move_for(host, spec) for spec in specs}
    for drop in _drops(host, file, specs):
        dropped = host.workers.kill(drop.name)
        host.workers.remove(drop.name)  # so that it starts afresh if the file gets it back
        yield dropped, drop
    to_amend = {name for name, move in moves.items() if move.action != "leave" and host.workers.look(name)}
    for spec in specs:  # before anything starts, and so sets off those that wait for it
        _pass_on_caps(host, spec)
        if spec.name in to_amend and all(map(host.workers.look, spec.after)):
            to_amend.remove(spec.name)
            _amend(host, spec)
    for spec in specs:
        move, worker = moves[spec.name], None
        if spec.name in to_amend:  # it now comes after a worker that is new
            _amend(host, spec)
        if move.action == "start":
            with suppress(NameTaken):  # by another `crew up`
                worker = _start(host, spec)
            move = move if worker else Move(spec.name, "leave")
        if stored := _stored(host, spec.name):
            worker = worker or host.workers.wait_until(spec.name, 60, lambda worker: worker.state != "starting")
            move = move if move.action == "start" else structs.replace(move, unapplied=_differences(stored, spec))
        yield worker or Worker.done_and_removed(spec), move


def _folder_to_keep(places: Places, spec: Spec) -> str | None:
    """The user's own, if the worker is to have checkpoints of it."""
    if spec.wants_checkout:
        return None
    folder = os.path.realpath(spec.folder)
    profile_spec = spec.profile_spec or load_profile_spec(places, spec.profile, folder)
    return folder if checkpoints.are_kept(structs.replace(spec, profile_spec=profile_spec)) else None


def _check_cap_is_left(host: Host, member: Spec) -> None:
    newcomer = Spec(folder="", crew=member.crew)
    if used_up := Limits(host.workers.store, newcomer, Status.of(newcomer, "done", 0)).exceeded():
        fix = "Raise it in the file. If removed workers have spent it: crew up --again"
        raise CrewError(f"No worker can start. {used_up}", fix)


def _stored(host: Host, name: str) -> Spec | None:
    return host.workers.store.record(name).spec() if host.workers.look(name) else None


def _move_for(host: Host, spec: Spec) -> Move:
    name, worker, stored = spec.name, host.workers.look(spec.name), _stored(host, spec.name)
    if worker is None or stored is None:
        return Move(name, "leave" if tally.was_done_and_removed(host.workers.store, spec) else "start")
    if spec.crew and worker.crew != spec.crew.file:
        reason = f"There is already a worker named {name}, which is not from this crew file."
        raise CrewError(reason, suggest("rm", name, "Rename it in the file, or run"))
    differences = _differences(stored, spec)
    if stored.launched:
        # An agent goes on where it was. A command would start over, and may have done half its work.
        return Move(name, "start" if worker.state == "lost" and worker.converses else "leave", differences)
    unapplied = tuple(key for key in differences if stored.checkout and key in ("folder", "checkout", "from", "after"))
    if worker.state in ("refused", "failed", "lost"):
        return Move(name, "start", unapplied)
    if worker.state == "starting":
        return Move(name, "leave", differences)
    return Move(name, "amend" if differences != unapplied or stored.crew != spec.crew else "leave", unapplied)


def _differences(stored: Spec, asked: Spec) -> tuple[str, ...]:
    def keys_of(spec: Spec) -> dict[str, object]:
        same_names = ("task", "check", "engine", "agent", "model", "profile", "permission_mode", "retries", "feedback")
        keys = {key: getattr(spec, key) for key in same_names} | {"checkout": spec.wants_checkout}
        keys |= {"max_cost": spec.caps.cost_usd, "max_time": spec.caps.seconds, "max_tokens": spec.caps.tokens}
        keys["after"] = set(spec.after) - set(spec.sources)
        if stored.ticket and stored.wants_checkout:  # sent by another machine, which has turned branches into commits
            return keys | {"from": set(spec.after) & set(spec.sources)}
        return keys | {"from": spec.sources, "folder": os.path.realpath(spec.source_folder)}

    was, now = keys_of(stored), keys_of(asked)
    if asked.permission_mode is None and stored.launched:  # an approved plan changes it
        del now["permission_mode"]
    return tuple(key for key in now if was[key] != now[key])


def _drops(host: Host, file: str, specs: list[Spec]) -> list[Move]:
    """Newest first, so that none is left to fail for want of the one before it."""
    names, store = {spec.name for spec in specs}, host.workers.store
    others = [status for status in liveness.statuses(store) if status.crew == file and status.name not in names]
    others.sort(key=lambda status: -status.created)
    # A fork is of the crew too, and was never in its file. It has its checkout from the start.
    waiting = [status.name for status in others if (status.state == "queued" or status.blocked) and not status.branch]
    return [Move(name, "drop") for name in waiting if not store.record(name).spec().launched]


def _with_scripts_hidden(places: Places, specs: list[Spec]) -> list[Spec]:
    specs = [hidden_checks.with_check_files(places, spec) for spec in specs]
    scripts = tuple(dict.fromkeys(path for spec in specs if spec.check_files for path in spec.check_files.hidden))
    hidden_checks.check_none_can_read(places, scripts)
    return [structs.replace(spec, crew=spec.crew and structs.replace(spec.crew, hidden=scripts)) for spec in specs]


def _pass_on_caps(host: Host, spec: Spec) -> None:
    """The crew's caps also change for the workers that are running."""
    stored = _stored(host, spec.name)
    if stored and stored.crew and spec.crew and stored.crew.caps != spec.crew.caps:
        client.request(host.workers.store, Request("caps", spec.name, crew_caps=spec.crew.caps))


def _amend(host: Host, spec: Spec) -> None:
    with suppress(CrewError):  # as by the queue of an earlier release. What is left unapplied is then named
        host.starting.amend(spec)


def _start(host: Host, spec: Spec) -> Worker:
    stored = _stored(host, spec.name)
    if stored is None:
        return host.starting.start(spec)
    if stored.checkout or stored.launched:
        return host.workers.resume(spec.name)
    return host.starting.put_on_record(spec, held=False, again=True)
