"""git's lists of changed paths, as values."""

from collections.abc import Iterable

from msgspec import Struct

from confine.policy.git import Git, listing, revisions

ABSENT, LINK, SUBMODULE = "000000", "120000", "160000"


class Entry(Struct, frozen=True):
    path: str
    old_mode: str
    mode: str
    old_blob: str
    blob: str
    status: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


def read_entries(git: Git, command: str, *arguments: str, stdin: str = "") -> list[Entry]:
    """`command` is one of git's diff commands. None of them may look into a nested repository, under its config."""
    fields = git.fields(command, "--raw", "-z", "--no-renames", "--ignore-submodules=dirty", *arguments, stdin=stdin)
    entries = []
    for summary, path in zip(fields[::2], fields[1::2], strict=True):
        words = summary.lstrip(":").split()
        parents = len(summary) - len(summary.lstrip(":"))  # a merge lists a mode and a blob for each parent
        modes, blobs = words[: parents + 1], words[parents + 1 : -1]
        entries.append(Entry(path, modes[0], modes[-1], blobs[0], blobs[-1], words[-1]))
    return entries


def between(git: Git, old: str, new: str) -> list[Entry]:
    return read_entries(git, "diff-tree", "-r", old, new)


def of_each(git: Git, commits: Iterable[str], *paths: str) -> list[Entry]:
    """What each of these commits changes. For a merge, that is what differs from all of its parents."""
    options = ("-r", "-c", "--root", "--no-commit-id", "--stdin")
    return read_entries(git, "diff-tree", *options, "--", *paths, stdin=revisions(commits, ()))


def staged(git: Git) -> list[Entry]:
    """Everything in the index that is meant to be on disk, which in a sparse checkout is not all of it."""
    entries = []
    for line in git.fields("ls-files", "-z", "--stage", "-t"):
        summary, _, path = line.partition("\t")
        tag, mode, blob, _ = summary.split()
        if tag != "S":
            entries.append(Entry(path, ABSENT, mode, "", blob, "A"))
    return entries


def stage(git: Git, entries: list[Entry]) -> None:
    """Put entries in the index with no file times, so that git will compare their contents."""
    if entries:
        lines = (f"{entry.mode} {entry.blob}\t{entry.path}" for entry in entries)
        git("update-index", "--add", "--replace", "-z", "--index-info", stdin=listing(lines))
