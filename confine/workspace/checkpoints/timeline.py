"""One worker's turns, each with a checkpoint from before it and one from after it.

What differs between the end of one turn and the start of the next is the user's doing. A rewind is listed like a turn,
so going back to the one before it takes it back.
"""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from msgspec import structs

from confine import files
from confine.model.changes import Size, spell_out
from confine.model.errors import CrewError, suggest
from confine.model.paths import parents
from confine.model.status import Outcome
from confine.model.text import clip
from confine.model.turns import Kind, Said, Turn
from confine.no_links import entered
from confine.workspace.checkpoints import restoring
from confine.workspace.checkpoints.git_folder import State
from confine.workspace.checkpoints.replaying import Replay
from confine.workspace.checkpoints.store import TOP, Checkpoint, Store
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
        self.turns = files.load(path, list[Turn]) or []

    # Turns

    def start(self, said: Said | None, outcome: Outcome | None = None) -> None:
        """Turn 0."""
        store = self.store
        first = store.take()
        if self.in_place:
            store.link_pushed()
        store.notes.first_size = store.notes.settled = packing.size_of(store.objects)
        store.save()
        name, commit = store.keep(first), first.repositories.get(TOP, State()).commit
        self._add("start", start=name, end=name, size=_NO_CHANGE, commit=commit, said=said, outcome=outcome)

    def begin(self, prompt: str, said: Said | None, under_way_since: float | None = None) -> int:
        """Returns the turn's number. What has changed since the turn got under way is left to its end."""
        store = self.store
        if self.turns:
            now = store.take()
            self.close_cut_off(now, said)
            if under_way_since:
                earlier = store.load(self.turns[-1].end)
                now = structs.replace(now, tree=self._as_of(under_way_since, earlier, now, deletions=True))
            start = store.keep(now)
        else:
            self.start(said)
            start = self.turns[0].end
        beat(self.store.path)
        return self._add("turn", prompt=clip(prompt, _LONGEST_PROMPT), start=start).number

    def end(self, prompt: str, outcome: Outcome | None, said: Said | None) -> None:
        if self.turns and not self.turns[-1].end:
            self._close(self.store.take(), prompt=clip(prompt, _LONGEST_PROMPT), outcome=outcome, said=said)

    def close_cut_off(self, now: Checkpoint, said: Said | None) -> None:
        """For a turn whose keeper died, or a rewind that did. In place, what changed after that is the user's."""
        last, store = self.turns[-1], self.store
        if last.end:
            return
        if self.in_place:
            start, died = store.load(last.start), _last_beat(store.path) + 2 * HEARTBEAT
            moved = [path for path in start.repositories if store.git_folder(path).changed_since(died)]
            repositories = now.repositories | {path: start.repositories[path] for path in moved}
            now = Checkpoint(self._as_of(died, start, now, deletions=False), repositories)
        self._close(now, outcome="cut_off", said=said)

    def _as_of(self, moment: float, earlier: Checkpoint, now: Checkpoint, *, deletions: bool) -> str:
        """The files, less what changed after that moment. A deletion is dated by its folder."""
        store = self.store
        changes = between(store.git, now.tree, earlier.tree) if now.tree != earlier.tree else []
        dated = (one for one in changes if deletions or one.old_mode != ABSENT)
        return store.changed(now.tree, [one for one in dated if _changed_at(f"{store.folder}/{one.path}") > moment])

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
    ) -> tuple[list[str], list[str]]:
        """Returns what stays as the user has it, and what could not be written. `finish_rewind` has to follow.

        `said` is the conversation now. `adjust` gets how the folder stands and the goal, and may change the goal.
        `begun` is called before the first file changes.
        """
        store = self.store
        now = store.take()
        self.close_cut_off(now, said)
        goal, kept = self._with_users_changes(number, now)
        goal = adjust(now, goal)
        if ignored := restoring.in_the_way(store, now, goal):
            now = store.take(ignored)
            goal, kept = self._with_users_changes(number, now)
            goal = adjust(now, goal)
        self._clear_locks()
        last = self.turns[-1]
        if not self.in_place and adjust(now, store.load(last.end)) != now:
            self._add("edits", start=last.end)
            self._close(now, outcome=last.outcome, said=last.said)
        beat(store.path)
        self._add("rewind", to=number, start=store.keep(now))
        begun()
        return kept, restoring.restore(store, now, goal)

    def finish_rewind(self, outcome: Outcome | None, said: Said | None) -> None:
        self._close(self.store.take(), outcome=outcome, said=said)

    def _with_users_changes(self, number: int, now: Checkpoint) -> tuple[Checkpoint, list[str]]:
        store = self.store
        replay = Replay(store, store.load(self.find(number).end))
        if self.in_place:
            for earlier, later in pairwise(self.turns[number:]):
                if not (earlier.dropped or later.dropped) and earlier.end != later.start:
                    replay.add(store.load(earlier.end), store.load(later.start))
            replay.add(store.load(self.turns[-1].end), now)
        return replay.result, sorted(replay.kept)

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

    def _close(self, end: Checkpoint, **fields: object) -> None:
        store, last = self.store, self.turns[-1]
        size = store.size(store.load(last.start).tree, end.tree)
        commit = end.repositories.get(TOP, State()).commit
        self._save([*self.turns[:-1], structs.replace(last, end=store.keep(end), size=size, commit=commit, **fields)])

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
