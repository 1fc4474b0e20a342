"""What merging the work would give: the tree, the conflicts, the patches and the line counts.

Nothing of the user's is changed. For a patch no attribute is read, so a worker can't hide a file by calling it binary.
"""

import os
import re
import tempfile

from msgspec import Struct

from confine.model.changes import FileChange, WorkState, spell_out_name
from confine.policy.git import Git
from confine.workspace.git.entries import SUBMODULE, between
from confine.workspace.git.filters import Drivers
from confine.workspace.git.shadow import Shadow, Snapshot
from confine.workspace.read import stand_ins
from confine.workspace.read.stand_ins import is_data

OPTIONS = ("-r", "-M", "--text", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_MOST_SHOWN = 64 * 2**20
_FILE_START = re.compile(r"(?<![^\n])(?=diff --git )")


class Merge(Struct, frozen=True):
    target: str
    tip: str
    tree: str
    """With conflict markers, if there are conflicts."""
    conflicts: tuple[str, ...]
    bases: tuple[str, ...]
    """None, if the two share no history."""
    settled: tuple[str, ...]
    """Commits of the work that the target lacks and must not get: the user has squashed, amended or dropped them."""
    changes_files: bool

    @property
    def is_contained(self) -> bool:
        return self.bases == (self.tip,)


def try_merge(shadow: Shadow, tip: str, target: str) -> Merge:
    git = shadow.git
    settled = _settled(shadow, tip, target)
    tree = git("rev-parse", f"{target}^{{tree}}")
    ours = git.commit(tree, [target, *settled], "The target, as if it had what is settled") if settled else target
    bases = tuple((git.maybe("merge-base", "--all", ours, tip) or "").split())
    merged, conflicts = tree, tuple[str, ...]()
    if bases == (target,):
        merged = git("rev-parse", f"{tip}^{{tree}}")
    elif bases != (tip,):
        merged, conflicts = Drivers(shadow, target).merge(ours, tip, "--allow-unrelated-histories")
    return Merge(target, tip, merged, conflicts, bases, settled, changes_files=merged != tree)


def work_state(shadow: Shadow, merge: Merge) -> WorkState:
    if merge.conflicts:
        return "conflicts"
    if merge.changes_files:
        return "ready"
    notes = shadow.notes
    the_users = [shadow.checkout.base, *notes.seen, *notes.given_commits]
    return "landed" if notes.handed or shadow.git.commits([merge.tip], the_users) else "none"


def _settled(shadow: Shadow, tip: str, target: str) -> tuple[str, ...]:
    git, notes, repository = shadow.git, shadow.notes, shadow.repository
    found = set(shadow.carried_to([target]))
    if repository and notes.seen != [target]:
        branch = shadow.checkout.target and repository.resolve(f"refs/heads/{shadow.checkout.target}")
        holders = [branch] if branch else repository.tips()
        # A merge that the user has undone is not settled: they may want it again.
        found |= set(git.commits(notes.seen, [target, *holders])) - set(notes.own)
    found |= {commit for commit, stood_for in notes.stand_ins if git.contains(target, stood_for)}
    if not found:
        return ()
    in_the_work = [commit for commit in git.commits([tip], [target]) if commit in found]
    return tuple(git("merge-base", "--independent", *in_the_work[:1000]).split()) if in_the_work else ()


def span(shadow: Shadow, merge: Merge) -> tuple[str, str]:
    """The trees between which the work lies. While it conflicts there is no result, so it is shown as it stands."""
    if merge.conflicts:
        return merge.bases[0] if merge.bases else shadow.checkout.base, merge.tip
    return merge.target, merge.tree


def patches(shadow: Shadow, snapshot: Snapshot, merge: Merge) -> tuple[str, str, str]:
    """What is committed, what is uncommitted and what is untracked."""
    git, (old, new) = shadow.git, span(shadow, merge)
    paths = _paths(git, old, new)
    if not paths:
        return "", "", ""
    head, tracked, whole = snapshot.head, snapshot.tracked_tree, snapshot.whole_tree
    base = merge.bases[0] if len(merge.bases) == 1 else None
    if base and git.contains(head, base) and _paths(git, base, whole) == paths:
        return _patch(shadow, base, head), _patch(shadow, head, tracked), _patch(shadow, tracked, whole)
    # The target already has a part of it. Each file then goes, whole, under the last stage that changed it.
    untracked = _paths(git, tracked, whole) & paths
    uncommitted = (_paths(git, head, tracked) & paths) - untracked
    committed = paths - untracked - uncommitted
    return _only(shadow, old, new, committed), _only(shadow, old, new, uncommitted), _only(shadow, old, new, untracked)


def count_lines(shadow: Shadow, merge: Merge, guarded: set[str]) -> list[FileChange]:
    """A renamed file is listed under both names, and a submodule's files after the submodule."""
    return _count(shadow, *span(shadow, merge), guarded)


def _count(shadow: Shadow, old: str, new: str, guarded: set[str], above: str = "") -> list[FileChange]:
    counts, moved = [], moved_submodules(shadow, old, new)
    git, data = stand_ins.for_diff(shadow, old, new)
    for field in git.fields("diff-tree", "-r", "-z", "--numstat", "--no-renames", old, new):
        added, removed, path = field.split("\t", 2)
        if path in data:
            added = removed = "0"
        elif added == "-":  # git counts no lines in a file with a NUL
            lines = _patch(shadow, old, new, path).partition("\n@@")[2].split("\n")
            added, removed = (str(sum(line.startswith(sign) for line in lines)) for sign in "+-")
        counts.append(FileChange(above + path, int(added), int(removed), above + path in guarded))
        if inner := moved.get(path):
            counts += _count(shadow.submodules[path], *inner, guarded, f"{above}{path}/")
    return counts


def moved_submodules(shadow: Shadow, old: str, new: str) -> dict[str, tuple[str, str] | None]:
    """The two commits of each, or None if crew lacks one. It has none of a submodule that it did not check out."""
    moved: dict[str, tuple[str, str] | None] = {}
    for entry in between(shadow.git, old, new) if shadow.submodules else []:
        inner = shadow.submodules.get(entry.path)
        if inner and entry.mode == SUBMODULE:
            before = (
                entry.old_blob if entry.old_mode == SUBMODULE else inner.git("hash-object", "-t", "tree", "--stdin")
            )
            has_both = all(inner.git.maybe("rev-parse", f"{name}^{{tree}}") for name in (before, entry.blob))
            moved[entry.path] = (before, entry.blob) if has_both else None
    return moved


def _paths(git: Git, old: str, new: str) -> set[str]:
    return {entry.path for entry in between(git, old, new)}


def _only(shadow: Shadow, old: str, new: str, paths: set[str]) -> str:
    ordered = sorted(paths)
    batches = (ordered[start : start + 500] for start in range(0, len(ordered), 500))
    return "\n".join(_patch(shadow, old, new, *batch) for batch in batches)


def _patch(shadow: Shadow, old: str, new: str, *paths: str, above: str = "") -> str:
    """`above` is the path of the submodule that this is, with a slash."""
    git, _ = stand_ins.for_diff(shadow, old, new, *paths)
    prefixes = (f"--src-prefix=a/{above}", f"--dst-prefix=b/{above}")
    with tempfile.TemporaryFile(dir=shadow.paths.shadow) as output:
        git("diff-tree", "-p", *OPTIONS, *prefixes, old, new, "--", *paths, stdout=output)
        output.seek(0)
        text = os.fsdecode(output.read(_MOST_SHOWN))
        is_cut = bool(output.read(1))
    shown = "".join(map(_fold_binary, _FILE_START.split(text))).removesuffix("\n")
    if is_cut:
        shown += f"\nTHE REST IS NOT SHOWN: it is past {_MOST_SHOWN >> 20} MiB. `crew diff --stat` lists every file."
    parts = [shown]
    for path, inner in moved_submodules(shadow, old, new).items():
        if paths and path not in paths:
            continue
        if inner:
            parts.append(_patch(shadow.submodules[path], *inner, above=f"{above}{path}/"))
        else:
            parts.append(f"THE FILES OF {spell_out_name(above + path)} ARE NOT SHOWN: one of its commits is missing.")
    return "\n".join(filter(None, parts))


def _fold_binary(patch: str) -> str:
    """git calls a file binary for a single NUL, and a shell still runs such a file. So only real data is folded."""
    header, _, hunks = patch.partition("\n@@")
    if "\0" not in hunks:
        return patch
    lines = hunks.split("\n")[1:]
    sides = ["\n".join(line[1:] for line in lines if line.startswith((sign, " "))) for sign in "-+"]
    if not is_data(header.rpartition("\n")[2].rstrip('"\t'), sides):
        return patch
    header, old, new = header.rsplit("\n", 2)
    return f"{header}\nBinary files {old[4:].rstrip()} and {new[4:].rstrip()} differ\n"
