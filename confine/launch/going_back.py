"""Puts a checkpoint into a worker's folder: its own for a rewind, or a new checkout for a fork. It all blocks."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from msgspec import structs

from confine import files
from confine.launch import checkout, checkpoints
from confine.launch.worker_plan import make_plan
from confine.model.errors import CrewError, suggest
from confine.model.profile import Access, Profile
from confine.model.turns import Said, Turn
from confine.no_links import entered
from confine.store.records import Record
from confine.workspace import summary
from confine.workspace.checkpoints import restoring
from confine.workspace.checkpoints.git_folder import State
from confine.workspace.checkpoints.store import TOP, Checkpoint, Store
from confine.workspace.checkpoints.timeline import Timeline
from confine.workspace.git import entries
from confine.workspace.git.shadow import Shadow
from confine.workspace.make.checkout import Start


def rewind(
    record: Record, timeline: Timeline, number: int, said: Said | None, begun: Callable[[], object]
) -> tuple[list[str], list[str]]:
    """As `Timeline.rewind`. `begun` is called before the first file changes."""
    spec = record.spec()
    with ExitStack() as stack:
        given: dict[str, str] = {}
        if spec.checkout:
            shadow = stack.enter_context(checkout.workspace_of(record.places, record).shadow(spec.checkout))
            given = shadow.notes.given
            shadow.notes.updating = None  # whatever an update that was cut off has left is about to go
            summary.mark_stale(record.private)
            stack.callback(summary.mark_stale, record.private)
        result = timeline.rewind(number, said, partial(_with_users_refs, given), begun)
        if spec.checkout:
            shadow.save()
        _make_start_folder(timeline.store, spec.folder)
    return result


def check_undoes_nothing_of_users(shadow: Shadow, name: str, number: int, commit: str) -> None:
    """Work follows what has landed of it. So the next merge would take out all that this has and the turn lacks."""
    git, notes = shadow.git, shadow.notes
    landed = shadow.carried_to([shadow.target()])
    since = set(git.commits(landed[-1:], [commit, shadow.checkout.base])) if landed else set()
    if since.intersection(notes.seen) - {tip for tip, _ in notes.handed}:
        reason = f"After turn {number}, {name} took in your commits and was merged. Its next merge would undo them."
        raise CrewError(reason, suggest("fork", name, "Go on from there in a new worker", str(number)))


def check_can_fork(timeline: Timeline, goal: Turn) -> None:
    states = (timeline.store.load(turn.end).repositories.get(TOP, State()) for turn in (timeline.turns[0], goal))
    if not all(state.commit for state in states):
        reason = f"A fork gets a checkout, and {timeline.store.folder} had no commit in git to make that from."
        raise CrewError(reason, suggest("rewind", timeline.name, "Go back in the folder itself", str(goal.number)))


def make_fork(source: Record, timeline: Timeline, goal: Turn, record: Record) -> list[str]:
    """Give a new worker its checkout, with only that turn's objects. Returns the files that could not be written."""
    places, spec, theirs = record.places, record.spec(), source.spec()
    plan, kept = make_plan(places, spec), timeline.store.load(goal.end)
    with ExitStack() as stack:
        if theirs.checkout:
            shadow = stack.enter_context(checkout.workspace_of(places, source).shadow(theirs.checkout))
            _copy_sent_files(theirs.checkout.sent_files, record.sent_files(spec))
            start: str | Start = Start(source.name, theirs.checkout.base, shadow)
        else:
            start = timeline.store.load(timeline.turns[0].end).repositories[TOP].commit or ""
        spec = checkout.create(places, record, spec, plan, start)
    assert spec.checkout is not None
    files.save(record.spec_path, spec)
    with checkpoints.timeline_of(record) as own:
        store = own.store
        now = store.take()
        if theirs.checkout:
            wanted = _on_branch(kept, theirs.checkout.branch, spec.checkout.branch)
            wanted = _with_own_refs(now, wanted)
        else:
            wanted = _as_checkout(timeline.store, store, kept, now, plan.profile)
        tips = {tip for state in wanted.repositories.values() for tip in state.tips}
        store.copy_from(timeline.store.reading(store.objects), {wanted.tree, *tips}, store.notes.shared)
        for path in wanted.repositories.keys() - store.notes.git_folders.keys():
            store.notes.git_folders = store.notes.git_folders | {path: (f"{store.folder}/{path}/.git",) * 2}
        store.notes.private = [timeline.store.notes.subfolder + path for path in timeline.store.notes.private]
        skipped = restoring.restore(store, now, wanted)
        _make_start_folder(store, spec.folder)
    summary.mark_stale(record.private)
    files.save(record.spec_path, structs.replace(spec, launched=True))
    return skipped


def _with_users_refs(given: dict[str, str], now: Checkpoint, goal: Checkpoint) -> Checkpoint:
    """A checkout's copies of the user's branches stay where the user's are, unless the worker has moved them."""
    current, wanted = (checkpoint.repositories.get(TOP, State()) for checkpoint in (now, goal))
    following = {name: tip for name, tip in current.refs.items() if given.get(name) == tip}
    following = {name: tip for name, tip in following.items() if f"ref: {name}" != wanted.head}
    if not following:
        return goal
    return Checkpoint(goal.tree, goal.repositories | {TOP: structs.replace(wanted, refs=wanted.refs | following)})


def _on_branch(kept: Checkpoint, old: str, new: str) -> Checkpoint:
    old, new = f"refs/heads/{old}", f"refs/heads/{new}"
    states = {
        path: structs.replace(
            state,
            head=f"ref: {new}" if state.head == f"ref: {old}" else state.head,
            refs={new if name == old else name: tip for name, tip in state.refs.items()},
            progress={name: new if text == old else text for name, text in state.progress.items()},
        )
        for path, state in kept.repositories.items()
    }
    return Checkpoint(kept.tree, states)


def _with_own_refs(now: Checkpoint, wanted: Checkpoint) -> Checkpoint:
    """A new checkout has the user's refs as they are today."""
    fresh = now.repositories[TOP]
    given = {name: tip for name, tip in fresh.refs.items() if f"ref: {name}" != fresh.head}
    return _with_users_refs(given, now, wanted)


def _as_checkout(theirs: Store, store: Store, kept: Checkpoint, now: Checkpoint, profile: Profile) -> Checkpoint:
    """From a worker in place: its commit and its folder's files, without the user's stashes or what is closed to it."""
    state, fresh, above = kept.repositories[TOP], now.repositories[TOP], theirs.notes.subfolder
    git = theirs.reading(store.objects)
    old = (git.maybe("rev-parse", f"{now.tree}:{above}") if above else now.tree) or store.notes.empty_tree
    changes = [
        structs.replace(entry, path=above + entry.path)
        for entry in entries.between(git, old, kept.tree)
        if profile.decide(f"{theirs.folder}/{entry.path}").access is not Access.CLOSED
    ]
    store.copy_from(git, {entry.blob for entry in changes if entry.mode != entries.ABSENT})
    refs = fresh.refs | {fresh.head.removeprefix("ref: "): state.commit or ""}
    staged = git("rev-parse", f"{state.commit}^{{tree}}")
    return Checkpoint(store.changed(now.tree, changes), {TOP: State(fresh.head, refs, staged=staged)})


def _copy_sent_files(source: str | None, target: str | None) -> None:
    if source and target and os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)


def _make_start_folder(store: Store, folder: str) -> None:
    """A tree has no empty folders."""
    with suppress(OSError), entered(folder, make_below=store.folder):
        pass
