"""Lays a change out for review whenever its checkout is read, so that opening the review has no git to wait for."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from msgspec import structs

from confine import files
from confine.model.changes import ChangedFile, Group, Overview, Size, spell_out_name
from confine.model.errors import CrewError
from confine.workspace.git.entries import between
from confine.workspace.git.shadow import Shadow
from confine.workspace.read import diffs, stand_ins
from confine.workspace.read.diffs import Merge
from confine.workspace.read.review_cache import Layout, Listed, PatchFile, ReviewCache, Section
from confine.workspace.read.runnable import runnable_among
from confine.workspace.read.snapshot import take_snapshot
from confine.workspace.read.work import Work

_MOST_CONFLICTS_SHOWN = 200
_ORDER: dict[Group, int] = {"conflict": 0, "guarded": 1, "changed": 2}


def prepare(shadow: Shadow, merge: Merge) -> Size | None:
    """Returns the size of the change. A failure is left for the review to report, since the work itself is sound."""
    with suppress(CrewError, OSError):
        return _lay_out(shadow, merge).size
    return None


def look_again(work: Work) -> Overview:
    """The overview, with the notes that only a fresh reading of the checkout can give."""
    return structs.replace(_lay_out(work.shadow, work.merge, work.guarded), notes=work.notes())


def since(work: Work, earlier: str) -> Overview:
    """What has changed since the version `earlier`, leaving out the files that only the user's branch has changed."""
    shadow, cache = work.shadow, ReviewCache(work.shadow.paths.shadow)
    whole = look_again(work)
    version = _digest(earlier, whole.version)
    overview = cache.overview(version)
    if overview is None:
        before, now = cache.layout(earlier), cache.layout(whole.version)
        theirs = before.paths() | now.paths()
        with cache.new_patch(version) as patch:
            changed = _write(shadow, patch, before.tree, now.tree, work.guarded)
            listed = _in_order([each for each in changed if each.file.path in theirs])
        overview = structs.replace(whole, version=version, size=_size(listed), listed=len(listed), notes=[])
        cache.store(overview, Layout.of(now.tree, listed))
    return structs.replace(overview, notes=whole.notes)


def check_is_as_reviewed(work: Work, version: str) -> None:
    if _lay_out(work.shadow, work.merge, work.guarded).version != version:
        raise CrewError(f"{work.name}'s work has changed since you read it.", "Nothing was merged. Read it again.")


def _lay_out(shadow: Shadow, merge: Merge, guarded: set[str] | None = None) -> Overview:
    cache, (old, new) = ReviewCache(shadow.paths.shadow), diffs.span(shadow, merge)
    entries = between(shadow.git, old, new) if merge.changes_files or merge.conflicts else []
    if guarded is None:
        guarded = runnable_among(shadow, [entry.path for entry in entries], new)
    version = _digest(entries, sorted(guarded), merge.conflicts and merge.tree)
    overview = cache.overview(version)
    if overview is None:
        with cache.new_patch(version) as patch:
            changed = list(_write(shadow, patch, old, new, guarded)) if entries else []
            listed = _in_order([*changed, *_conflicts(shadow, patch, merge)])
        conflicts, run = (list(map(spell_out_name, paths)) for paths in (merge.conflicts, sorted(guarded)))
        overview = Overview(version, _size(changed), len(listed), conflicts, run)
        cache.store(overview, Layout.of(new, listed))
    cache.make_current(version)
    return overview


def _conflicts(shadow: Shadow, patch: BinaryIO, merge: Merge) -> Iterator[Listed]:
    paths = [path for path in merge.conflicts[:_MOST_CONFLICTS_SHOWN] if path != "."]
    for listed in _write(shadow, patch, merge.target, merge.tree, set(), *paths) if paths else ():
        yield Listed(structs.replace(listed.file, group="conflict"), listed.section)


def _write(
    shadow: Shadow, patch: BinaryIO, old: str, new: str, guarded: set[str], *paths: str, above: str = ""
) -> Iterator[Listed]:
    """Add to the patch. `above` is the path of the submodule that this is, with a slash."""
    git, _ = stand_ins.for_diff(shadow, old, new, *paths)
    start = os.fstat(patch.fileno()).st_size
    git("diff-tree", "-p", *diffs.OPTIONS, old, new, "--", *paths, stdout=patch)
    sections = PatchFile(patch).index(start, os.fstat(patch.fileno()).st_size)
    fields = iter(git.fields("diff-tree", "--raw", "-z", *diffs.OPTIONS, old, new, "--", *paths))
    for summary, section in zip(fields, sections, strict=True):
        *_, blob, status = summary.split()
        names = [above + next(fields) for _ in range(2 if status.startswith("R") else 1)]
        yield _listed(names[-1], "guarded" if guarded.intersection(names) else "changed", status[0], blob, section)
    if shadow.submodules and not paths:
        yield from _write_submodules(shadow, patch, old, new, guarded, above)


def _write_submodules(
    shadow: Shadow, patch: BinaryIO, old: str, new: str, guarded: set[str], above: str
) -> Iterator[Listed]:
    for inner in shadow.submodules.values():
        take_snapshot(inner)  # brings its commits into its shadow
    for path, commits in diffs.moved_submodules(shadow, old, new).items():
        if commits:
            yield from _write(shadow.submodules[path], patch, *commits, guarded, above=f"{above}{path}/")
        else:
            section = Section()
            section.note("THE FILES OF THIS SUBMODULE ARE NOT SHOWN: one of its commits is missing.")
            yield _listed(f"{above}{path}/…", "changed", "M", "", section)


def _listed(path: str, group: Group, how: str, blob: str, section: Section) -> Listed:
    if not section.lines:
        section.note("An empty file.")
    file = ChangedFile(spell_out_name(path), group, how, blob[:12], section.added, section.removed, section.lines)
    return Listed(file, section)


def _in_order(listed: list[Listed]) -> list[Listed]:
    return sorted(listed, key=lambda each: (_ORDER[each.file.group], each.file.path))


def _size(listed: list[Listed]) -> Size:
    return Size(len(listed), sum(each.file.added for each in listed), sum(each.file.removed for each in listed))


def _digest(*values: object) -> str:
    return hashlib.sha256(files.encode(values)).hexdigest()[:32]
