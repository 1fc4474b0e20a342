"""Tells a submodule that the worker has moved from one that git has left behind.

A merge, rebase or switch changes the commit that is recorded for a submodule, and leaves its work tree where it was.
`git status` shows both cases alike, and to commit the second would undo the change.
"""

from confine.policy.git import Git, revisions
from confine.workspace.entries import SUBMODULE, read_entries
from confine.workspace.shadow import Shadow


class Pointer:
    """One submodule, whose work tree is not at the commit `recorded` that the index has for it."""

    def __init__(self, shadow: Shadow, git: Git, path: str, recorded: str) -> None:
        self._shadow, self._path, self._recorded = shadow, path, recorded
        self._git = git.using(GIT_LITERAL_PATHSPECS="1")
        self._first = self._git.maybe("rev-parse", "-q", "--verify", f"{shadow.checkout.base}:{path}")

    def was_reached(self) -> bool:
        """Whether the work tree has ever been at the recorded commit."""
        site = self._shadow.site.nested(self._path)
        moves = [line.partition("\t") for line in site.read("logs/HEAD").split("\n")] if site else []
        reached = [move.split()[1:2] for move, _, why in moves if not why.startswith("clone:")]
        return self._recorded == self._first or [self._recorded] in reached

    def is_left_behind(self, actual: str, head: str) -> bool:
        """Whether the work tree is at `actual` only because that was recorded before."""
        if not self.was_reached():
            return actual in self._history([head, *self._shadow.notes.seen])
        # It has moved away from the recorded commit. That is not the worker's change if the record went there and back.
        history = self._history([head])
        return actual in history and self._recorded in history[: history.index(actual)]

    def _history(self, tips: list[str]) -> list[str | None]:
        """What was recorded at the checkout's start and since, oldest first."""
        options = ("--ignore-missing", "--full-history", "--topo-order", "--reverse", "--stdin")
        commits = self._git("rev-list", *options, "--", self._path, stdin=revisions(tips, [self._shadow.checkout.base]))
        each_commit = ("-r", "-c", "--root", "--no-commit-id", "--stdin", "--", self._path)
        changes = read_entries(self._git, "diff-tree", *each_commit, stdin=revisions(commits.split(), ()))
        return [self._first, *(entry.blob for entry in changes if entry.mode == SUBMODULE)]


def pointers_in(git: Git, tree: str) -> dict[str, str]:
    """The commit that a tree records for each submodule."""
    lines = (line.partition("\t") for line in git.fields("ls-tree", "-r", "-d", "-z", tree))
    return {path: summary.split()[2] for summary, _, path in lines if summary.startswith(SUBMODULE)}
