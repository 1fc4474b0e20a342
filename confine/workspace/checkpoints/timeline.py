"""One worker's turns, each with a checkpoint from before it and one from after it.

What differs between the end of one turn and the start of the next is the user's doing. A rewind is listed like a turn,
so going back to the one before it takes it back.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise

from msgspec import structs

from confine import files
from confine.model.changes import Size, spell_out
from confine.model.errors import CrewError, suggest
from confine.model.paths import parents
from confine.model.status import Outcome
from confine.model.text import clip
from confine.model.turns import Kind, Said, Turn, WentBack
from confine.no_links import entered
from confine.policy.git import GitFailed
from confine.workspace.checkpoints import aside, restoring
from confine.workspace.checkpoints.git_folder import State
from confine.workspace.checkpoints.replaying import Replay
from confine.workspace.checkpoints.store import TOP, Checkpoint, Store, version_of
from confine.workspace.git import packing
from confine.workspace.git.entries import ABSENT, between

MOST_GROWTH = 256 * 2**20
"""Beyond the first checkpoint. Past this, the oldest turns lose theirs."""
HEARTBEAT = 1.0
_LONGEST_PROMPT = 2000
_LONGEST_PATCH = 120_000
_NO_CHANGE = Size(0, 0, 0)


class Timeline:
    """Only for whoever holds the store's lock."""

    def __init__(self, name: str, store: Store, path: str, *, in_place: bool) -> None:
        self.name, self.store, self.in_place = name, store, in_place
        self._path = path
        store.finds_new_ignored = in_place  # there they may be the user's only copies
        self.turns = files.load(path, list[Turn]) or []

    # Turns

    def start(self, said: Said | None, outcome: Outcome | None = None) -> None:
        """Turn 0."""
        store, began = self.store, time.time()
        first = store.take(whole=self.in_place)
        if self.in_place:
            store.link_pushed()
        store.notes.first_size = store.notes.settled = packing.size_of(store.objects)
        store.save()
        name, commit = store.keep(first), first.repositories.get(TOP, State()).commit
        times = {"began": began, "ended": time.time()}
        self._add("start", start=name, end=name, size=_NO_CHANGE, commit=commit, said=said, outcome=outcome, **times)

    def begin(self, prompt: str, said: Said | None, under_way_since: float | None = None) -> int:
        """Returns the turn's number. What has changed since the turn got under way is left to its end."""
        store, began = self.store, time.time()
        if self.turns:
            now = store.take(whole=self.in_place)
            self.close_cut_off(now, said)
            if under_way_since:
                earlier = store.load(self.turns[-1].end)
                now = self._as_of(under_way_since, earlier, now, deletions=True)
            start = store.keep(now)
        else:
            self.start(said)
            start, began = self.turns[0].end, self.turns[0].began
        beat(self.store.path)
        return self._add("turn", prompt=clip(prompt, _LONGEST_PROMPT), start=start, began=began).number

    def end(self, prompt: str, outcome: Outcome | None, said: Said | None) -> None:
        if self.turns and not self.turns[-1].end:
            self._close(
                time.time(), self.store.take(), prompt=clip(prompt, _LONGEST_PROMPT), outcome=outcome, said=said
            )

    def close_cut_off(self, now: Checkpoint, said: Said | None) -> None:
        """For a turn whose keeper died, or a rewind that did. In place, what changed after that is the user's."""
        last, store = self.turns[-1], self.store
        if last.end:
            return
        died = min(_last_beat(store.path) + 2 * HEARTBEAT, time.time())
        if self.in_place:
            start = store.load(last.start)
            moved = [path for path in start.repositories if store.git_folder(path).changed_since(died)]
            repositories = now.repositories | {path: start.repositories[path] for path in moved}
            now = structs.replace(self._as_of(died, start, now, deletions=False), repositories=repositories)
        self._close(died, now, outcome="cut_off", said=said)

    def _as_of(self, moment: float, earlier: Checkpoint, now: Checkpoint, *, deletions: bool) -> Checkpoint:
        """`now`, less the files that changed after that moment. A deletion is dated by its folder."""
        store = self.store

        def as_of(old: str, new: str) -> str:
            changes = between(store.git, new, old) if new != old else []
            dated = (one for one in changes if deletions or one.old_mode != ABSENT)
            return store.changed(new, [one for one in dated if _changed_at(f"{store.folder}/{one.path}") > moment])

        return structs.replace(now, tree=as_of(earlier.tree, now.tree), ignored=as_of(earlier.ignored, now.ignored))

    def tidy(self) -> None:
        """The start and the last two turns always stay."""
        store, notes = self.store, self.store.notes
        if not packing.has_outgrown(store.objects, min(notes.settled, (notes.first_size + MOST_GROWTH) * 2 // 3)):
            return
        self._compact()
        limit = notes.first_size + MOST_GROWTH
        is_over = notes.settled > limit
        while is_over and (older := [turn for turn in self.turns[1:-2] if not turn.dropped]):
            for turn in older[: max(len(older) // 4, 1)]:
                self._drop(turn.number)
            self._compact()
            is_over = notes.settled > limit - MOST_GROWTH // 4  # or each further turn would have to drop one

    def patch(self, number: int) -> str:
        turn = self.find(number)
        old, new = (self.store.load(name).tree for name in (turn.start, turn.end))
        with tempfile.TemporaryFile(dir=self.store.path) as patch:
            self.store.git("diff-tree", "-p", "-r", "-M", "--no-ext-diff", "--no-textconv", old, new, stdout=patch)
            patch.seek(0)
            text = spell_out(os.fsdecode(patch.read(_LONGEST_PATCH + 1)))
            return text[:_LONGEST_PATCH] + "\nTHE REST IS NOT SHOWN." * (max(patch.tell(), len(text)) > _LONGEST_PATCH)

    def find(self, number: int) -> Turn:
        """One that has its checkpoints."""
        if not 0 <= number < len(self.turns):
            reason = f"{self.name} has no turn {number}: they go from 0 to {len(self.turns) - 1}."
            raise CrewError(reason, suggest("turns", self.name))
        turn = self.turns[number]
        if turn.dropped or not turn.end:
            why = "has made room for newer ones" if turn.dropped else "comes once that turn has ended"
            raise CrewError(f"The checkpoint of turn {number} {why}.", suggest("turns", self.name, "Choose another"))
        return turn

    # Going back

    def rewind(
        self,
        number: int,
        said: Said | None,
        adjust: Callable[[Checkpoint, Checkpoint], Checkpoint],
        begun: Callable[[], object],
        work_rules: str | None = None,
    ) -> WentBack:
        """`finish_rewind` has to follow.

        `said` is the conversation now. `adjust` gets how the folder stands and the goal, and may change the goal.
        `begun` is called before the first file changes. `work_rules` say what a merge of a checkout would ignore.
        """
        store = self.store
        now = store.take()
        self.close_cut_off(now, said)
        replay = self._with_users_changes(number, now)
        if ignored := restoring.in_the_way(store, now, replay.result):
            now = store.take(ignored)
            replay = self._with_users_changes(number, now)
        goal, to_clear = self._around_left_out(now, adjust(now, replay.result), replay.kept)
        self._clear_locks()
        last = self.turns[-1]
        if not self.in_place and adjust(now, store.load(last.end)) != now:
            self._add("edits", start=last.end)
            self._close(time.time(), now, outcome=last.outcome, said=last.said)
        beat(store.path)
        left = self._add("rewind", to=number, start=store.keep(now)).number - 1
        begun()
        moved = aside.put(store, left, to_clear)
        if stuck := to_clear.difference(moved):  # to write over one would lose its only copy
            goal = self._without(stuck, now, goal)
        skipped = restoring.restore(store, now, goal)
        strays = self._strays(number, goal, work_rules) if number != left else set()
        moved += aside.put(store, left, strays)
        missing = aside.bring_back(store, number, goal.left_out, left)
        skipped += restoring.restore_ignored(store, now, goal)
        return WentBack(
            turn=number,
            undo=left,
            kept=tuple(sorted(replay.kept)),
            skipped=tuple(sorted({*skipped, *stuck, *strays.difference(moved)})),
            missing=tuple(missing),
            unstaged=tuple(sorted(replay.unstaged)),
            pushed=tuple(self._pushed(now, goal)) if self.in_place else (),
            set_aside=tuple(moved),
            aside=aside.folder_of(store, left) if moved else "",
        )

    def finish_rewind(self, outcome: Outcome | None, said: Said | None) -> None:
        self._close(time.time(), self.store.take(), outcome=outcome, said=said)

    def _around_left_out(self, now: Checkpoint, goal: Checkpoint, kept: set[str]) -> tuple[Checkpoint, set[str]]:
        """The goal, less the large files that are the user's. And the worker's that are in the way of it."""
        if not now.left_out:
            return goal, set()
        written = {entry.path for entry in between(self.store.git, now.tree, goal.tree) if entry.mode != ABSENT}
        needed = written.union(*map(restoring.folders_above, written))
        in_the_way = needed.intersection(now.left_out)
        in_the_way |= {path for path in now.left_out if written.intersection(restoring.folders_above(path))}
        folder = self.store.folder
        users = {path for path in in_the_way if self.in_place and not self._is_in_turn(_changed_at(f"{folder}/{path}"))}
        kept |= users
        return self._without(users, now, goal), in_the_way - users

    def _without(self, paths: set[str], now: Checkpoint, goal: Checkpoint) -> Checkpoint:
        unwritten = [entry for entry in between(self.store.git, goal.tree, now.tree) if entry.path in paths]
        return structs.replace(goal, tree=self.store.changed(goal.tree, unwritten))

    def _strays(self, number: int, goal: Checkpoint, work_rules: str | None) -> set[str]:
        """After a restore: the files of later turns that no checkpoint has, and that nothing ignores any longer."""
        store, since = self.store, self.turns[number].ended
        found = store.others(goal.tree)
        if self.in_place:
            times = {path: (aside.made_at(place := f"{store.folder}/{path}"), _changed_at(place)) for path in found}
            found = {path for path in found if all(self._is_in_turn(moment, number) for moment in times[path])}
        elif work_rules is not None:
            found |= {
                path for path in store.others(goal.tree, work_rules) if aside.made_at(f"{store.folder}/{path}") > since
            }
        return {path for path in found if goal.left_out.get(path) != version_of(f"{store.folder}/{path}")}

    def _is_in_turn(self, moment: float, after: int = 0) -> bool:
        return any(turn.began <= moment <= turn.ended for turn in self.turns[after + 1 :])

    def _pushed(self, now: Checkpoint, goal: Checkpoint) -> Iterator[str]:
        git = self.store.git
        for path, state in now.repositories.items():
            remote = [tip for name, tip in state.refs.items() if name.startswith("refs/remotes/")]
            for name, tip in goal.repositories.get(path, State()).refs.items():
                if remote and name.startswith("refs/heads/") and (old := state.refs.get(name, tip)) != tip:
                    with suppress(GitFailed):  # the worker may have damaged the history
                        if len(git.commits([old], [tip, *remote])) < len(git.commits([old], [tip])):
                            yield name.removeprefix("refs/heads/") + ("" if path == TOP else f" of {path}")

    def _with_users_changes(self, number: int, now: Checkpoint) -> Replay:
        store = self.store
        replay = Replay(store, store.load(self.find(number).end))
        if self.in_place:
            for earlier, later in pairwise(self.turns[number:]):
                if not (earlier.dropped or later.dropped) and earlier.end != later.start:
                    replay.add(store.load(earlier.end), store.load(later.start))
            replay.add(store.load(self.turns[-1].end), now)
        return replay

    def _clear_locks(self) -> None:
        """In a checkout they are those of a git that was killed with the worker."""
        for lock in restoring.git_locks(self.store):
            if self.in_place:
                raise CrewError(f"git is at work in that folder: {lock} exists.", "Wait for it, or remove that file.")
            with entered(os.path.dirname(lock)) as folder:
                os.unlink(os.path.basename(lock), dir_fd=folder)

    # The list

    def _add(self, kind: Kind, **fields: object) -> Turn:
        turn = structs.replace(Turn(number=len(self.turns), kind=kind, began=time.time()), **fields)
        self._save([*self.turns, turn])
        return turn

    def _close(self, ended: float, end: Checkpoint, **fields: object) -> None:
        store, last = self.store, self.turns[-1]
        start = store.load(last.start)
        size = store.size(start.tree, end.tree)
        commit = end.repositories.get(TOP, State()).commit
        size = structs.replace(size, files=size.files + len(end.left_out.keys() - start.left_out.keys()))
        closed = structs.replace(last, end=store.keep(end), ended=ended, size=size, commit=commit, **fields)
        self._save([*self.turns[:-1], closed])

    def _drop(self, number: int) -> None:
        """In place, what the user did before and after that turn becomes part of the start, so that it is not lost."""
        store, turns = self.store, list(self.turns)
        replay = Replay(store, store.load(turns[0].end))
        for earlier, later in pairwise(turns[number - 1 : number + 2]) if self.in_place else ():
            if not earlier.dropped:
                replay.add(store.load(earlier.end), store.load(later.start))
        first = store.keep(replay.result)
        turns[0] = structs.replace(turns[0], start=first, end=first)
        turns[number] = structs.replace(turns[number], dropped=True)
        self._save(turns)

    def _compact(self) -> None:
        self.store.compact({name for turn in self.turns if not turn.dropped for name in (turn.start, turn.end) if name})

    def _save(self, turns: list[Turn]) -> None:
        files.save(self._path, turns)
        self.turns = turns


def beat(store: str) -> None:
    """Says that the turn under way still has its keeper."""
    with suppress(OSError):
        open(f"{store}/alive", "ab").close()
        os.utime(f"{store}/alive")


def _last_beat(store: str) -> float:
    with suppress(OSError):
        return os.path.getmtime(f"{store}/alive")
    return time.time()


def _changed_at(path: str) -> float:
    for place in (path, *parents(path)):
        with suppress(OSError):
            return os.lstat(place).st_ctime
    return 0.0
