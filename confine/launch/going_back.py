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
from confine.model.spec import Checkout
from confine.model.turns import Said, Turn, WentBack, has_first_task, lineage
from confine.no_links import entered
from confine.store.records import Record
from confine.workspace import summary
from confine.workspace.checkpoints import restoring
from confine.workspace.checkpoints.git_folder import State
from confine.workspace.checkpoints.store import TOP, Checkpoint, Store
from confine.workspace.checkpoints.timeline import Timeline
from confine.workspace.git import entries
from confine.workspace.git.checkout_paths import read_text
from confine.workspace.git.shadow import Shadow
from confine.workspace.make.checkout import Start
from confine.workspace.workspace import Workspace

Given = dict[str, dict[str, str]]
"""For each repository of a checkout, the user's refs as it last got them."""


def rewind(record: Record, timeline: Timeline, number: int, said: Said | None, begun: Callable[[], object]) -> WentBack:
    """As `Timeline.rewind`. `begun` is called before the first file changes."""
    spec = record.spec()
    with ExitStack() as stack:
        given: Given = {}
        rules = None
        if spec.checkout:
            shadow = stack.enter_context(checkout.workspace_of(record.places, record).shadow(spec.checkout))
            given, rules = _given_to(shadow), _work_rules(shadow)
            shadow.notes.updating = None  # whatever an update that was cut off has left is about to go
            summary.mark_stale(record.private)
            stack.callback(summary.mark_stale, record.private)
        result = timeline.rewind(number, said, partial(_with_users_refs, given), begun, rules)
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


def note_rewind(workspace: Workspace, own: Checkout, turns: list[Turn], number: int) -> None:
    """Where the work lands from, so that no commit is titled with a task that is gone and no merge undoes unasked."""
    with workspace.shadow(own) as shadow:
        notes = shadow.notes
        notes.was_rewound, notes.has_lost_task, notes.undoing = True, not has_first_task(turns, number), ""
        shadow.save()
    landed = [turn.number for turn in turns if turn.began < notes.landed_at]
    if landed and lineage(turns, number)[0] in lineage(turns, landed[-1]):
        with workspace.read(own) as work:
            work.shadow.notes.undoing = work.snapshot.whole_tree
            work.shadow.save()


def check_can_fork(timeline: Timeline, goal: Turn) -> None:
    states = (timeline.store.load(turn.end).repositories.get(TOP, State()) for turn in (timeline.turns[0], goal))
    if not all(state.commit for state in states):
        reason = f"A fork gets a checkout, and {timeline.store.folder} had no commit in git to make that from."
        raise CrewError(reason, suggest("rewind", timeline.name, "Go back in the folder itself", str(goal.number)))


def make_fork(source: Record, timeline: Timeline, goal: Turn, record: Record) -> WentBack:
    """Give a new worker its checkout, with only that turn's objects."""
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
    branch = spec.checkout.branch
    if not has_first_task(timeline.turns, goal.number):
        spec = structs.replace(spec, checkout=structs.replace(spec.checkout, title=""))
    files.save(record.spec_path, spec)
    with checkpoints.timeline_of(record) as own:
        store = own.store
        now = store.take()
        if theirs.checkout:
            wanted = _on_branch(kept, theirs.checkout.branch, branch)
            wanted = _with_own_refs(now, wanted)
        else:
            wanted = _as_checkout(timeline.store, store, kept, now, plan.profile)
        tips = {tip for state in wanted.repositories.values() for tip in state.tips}
        store.copy_from(timeline.store.reading(store.objects), {wanted.tree, *tips}, store.notes.shared)
        for path in wanted.repositories.keys() - store.notes.git_folders.keys():
            store.notes.git_folders = store.notes.git_folders | {path: (f"{store.folder}/{path}/.git",) * 2}
        skipped = restoring.restore(store, now, wanted)
        _make_start_folder(store, spec.folder)
    summary.mark_stale(record.private)
    files.save(record.spec_path, structs.replace(spec, launched=True))
    return WentBack(turn=goal.number, skipped=tuple(skipped), missing=tuple(kept.left_out))


def _given_to(shadow: Shadow, path: str = TOP) -> Given:
    given = {path: shadow.notes.given}
    for name, inner in shadow.submodules.items():
        given |= _given_to(inner, os.path.normpath(f"{path}/{name}"))
    return given


def _work_rules(shadow: Shadow) -> str:
    """The user's own rules for ignoring. What only the worker's git ignores is work."""
    everywhere = shadow.in_folder(shadow.paths.folder, shadow.index).maybe("config", "core.excludesFile")
    return "\n".join(map(read_text, (everywhere or "", f"{shadow.paths.shadow}/info/exclude")))


def _with_users_refs(given: Given, now: Checkpoint, goal: Checkpoint) -> Checkpoint:
    """A checkout's copies of the user's branches stay where the user's are, unless the worker has moved them."""
    states = dict(goal.repositories)
    for path in given.keys() & now.repositories.keys() & states.keys():
        following = {name: tip for name, tip in now.repositories[path].refs.items() if given[path].get(name) == tip}
        following.pop(states[path].head.removeprefix("ref: "), None)
        states[path] = structs.replace(states[path], refs=states[path].refs | following)
    return structs.replace(goal, repositories=states)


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
    return structs.replace(kept, repositories=states)


def _with_own_refs(now: Checkpoint, wanted: Checkpoint) -> Checkpoint:
    """A new checkout has the user's refs as they are today."""
    given = {
        path: {name: tip for name, tip in fresh.refs.items() if f"ref: {name}" != fresh.head}
        for path, fresh in now.repositories.items()
    }
    return _with_users_refs(given, now, wanted)


def _as_checkout(theirs: Store, store: Store, kept: Checkpoint, now: Checkpoint, profile: Profile) -> Checkpoint:
    """From a worker in place: its commit and its folder's files, without the user's stashes or what is closed to it."""
    above = theirs.notes.subfolder
    git = theirs.reading(store.objects)
    old = (git.maybe("rev-parse", f"{now.tree}:{above}") if above else now.tree) or store.notes.empty_tree
    changes = [
        structs.replace(entry, path=above + entry.path)
        for entry in entries.between(git, old, kept.tree)
        if profile.decide(f"{theirs.folder}/{entry.path}").access is not Access.CLOSED
    ]
    store.copy_from(git, {entry.blob for entry in changes if entry.mode != entries.ABSENT})
    states = {}
    for path, state in kept.repositories.items():
        own_path = path if path == TOP else above + path
        if state.commit and (fresh := now.repositories.get(own_path)):
            refs = fresh.refs | {fresh.head.removeprefix("ref: "): state.commit}
            states[own_path] = State(fresh.head, refs, staged=git("rev-parse", f"{state.commit}^{{tree}}"))
    modes = {above + path: bits for path, bits in kept.modes.items()}
    return Checkpoint(store.changed(now.tree, changes), states, modes)


def _copy_sent_files(source: str | None, target: str | None) -> None:
    if source and target and os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)


def _make_start_folder(store: Store, folder: str) -> None:
    """A tree has no empty folders."""
    with suppress(OSError), entered(folder, make_below=store.folder):
        pass
