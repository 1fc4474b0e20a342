"""The work in a checkout at one moment, and what would become of it."""

import os
import re
import shlex
import shutil
import stat
from collections.abc import Iterable
from functools import cached_property

from msgspec import structs

from confine import files
from confine.model.changes import Changes, Receipt, name_some, spell_out_name
from confine.model.errors import CrewError, Mendable, suggest
from confine.model.events import Flag
from confine.model.text import has_controls
from confine.policy.mentions import words_of
from confine.workspace.git.checkout_paths import write_text
from confine.workspace.git.entries import SUBMODULE, Entry, between
from confine.workspace.git.filters import filter_failed
from confine.workspace.git.shadow import Shadow
from confine.workspace.hooks.running import Hooks
from confine.workspace.hooks.stage import Sandbox
from confine.workspace.make import project
from confine.workspace.make.checkout import write_files
from confine.workspace.read import diffs
from confine.workspace.read.diffs import Merge, try_merge
from confine.workspace.read.losses import Loss, Losses
from confine.workspace.read.runnable import runnable_among
from confine.workspace.read.snapshot import pointers_in, seal, seal_alone, take_snapshot

_OF_TESTS = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata|e2e|__snapshots__)/|(^|/)test[_-][^/]*$|[._-](tests?|spec)\.\w+$|Tests?\.\w+$"
    r"|(^|/)(conftest\.py|pytest\.ini|tox\.ini|noxfile\.py|Makefile|justfile|(jest|vitest|playwright)\.config\.\w+)$"
)


class NeedsMending(Mendable):
    """Its fix is for a person to do. A worker that takes messages can be sent `request` instead."""

    def __init__(self, reason: str, request: str, folder: str) -> None:
        super().__init__(reason, f"{request}, in {spell_out_name(folder)}.", request)


class Work:
    def __init__(self, shadow: Shadow, sandbox: Sandbox | None = None) -> None:
        """The user's hooks judge the commits that are made of it, if there is a `sandbox` for them."""
        self.shadow = shadow
        self._sandbox = sandbox
        self.hooks = Hooks(shadow, sandbox)
        self.name = shadow.checkout.worker or shadow.checkout.branch.removeprefix("crew/")
        self.snapshot = take_snapshot(shadow)

    @cached_property
    def merge(self) -> Merge:
        return try_merge(self.shadow, self.snapshot.tip, self.shadow.target())

    @cached_property
    def entries(self) -> list[Entry]:
        """What a merge would change."""
        return between(self.shadow.git, *diffs.span(self.shadow, self.merge))

    @cached_property
    def guarded(self) -> set[str]:
        tree = diffs.span(self.shadow, self.merge)[1]
        return runnable_among(self.shadow, [entry.path for entry in self.entries], tree)

    @cached_property
    def submodules(self) -> "dict[str, Work]":
        return {path: Work(shadow, self._sandbox) for path, shadow in self.shadow.submodules.items()}

    def sealed_tip(self) -> str:
        self.snapshot = seal(self.shadow, self.snapshot, self.hooks)
        return self.snapshot.tip

    def tip_for_a_branch(self) -> str:
        """The tip may follow commits that were squashed and then rewritten. A push must not publish those."""
        snapshot = self.snapshot
        followed = self.shadow.git.commits([snapshot.tip], [snapshot.head, self.shadow.target()])
        handed = {tip for tip, carrier in self.shadow.notes.handed if tip != carrier}
        if set(followed) - {snapshot.tip} or snapshot.tip in handed.intersection(followed):
            return seal_alone(self.shadow, snapshot, self.hooks)
        return self.sealed_tip()

    def own_commits(self) -> list[str]:
        """The worker's commits that the target lacks, oldest first, each as its short name and subject."""
        return self._log("%h %s")

    def commit_with_controls(self) -> str | None:
        """One of them whose message or author would reach the terminal of whoever reads the log as commands."""
        return next((text.split()[0] for text in self._log("%h %an %ae %cn %ce %B") if has_controls(text)), None)

    def receipt(self, checks: Iterable[str | None], flags: Iterable[Flag]) -> Receipt:
        subjects = [line.partition(" ")[2] for line in self.own_commits()]
        shown = [flag for flag in flags if not flag.routine]
        high = [flag.path for flag in shown if flag.severity == "high"]
        tests = self.tests_changed(filter(None, checks))
        return Receipt(subjects, self.has_uncommitted(), tests, high, len(shown) - len(high))

    def _log(self, form: str) -> list[str]:
        known = [f"^{commit}" for commit in (self.merge.target, *self.merge.settled)]
        return self.shadow.git.fields("log", "-z", "--reverse", f"--format={form}", self.snapshot.head, *known)

    def changes(self, *, with_patches: bool = True) -> Changes:
        shadow, merge = self.shadow, self.merge
        self._read_submodules()
        patches = diffs.patches(shadow, self.snapshot, merge) if with_patches else ("", "", "")
        return Changes(
            shadow.checkout.branch,
            self.only_copy(search=False) is None,
            self.own_commits(),
            *patches,
            files=diffs.count_lines(shadow, merge, self.guarded),
            conflicts=list(merge.conflicts),
            notes=self.notes(),
        )

    def tests_changed(self, check_lines: Iterable[str]) -> list[str]:
        """Work that changes these may have passed by changing what is asked of it."""
        named = {os.path.normpath(word) for line in check_lines for word in words_of(line)}
        start = self.shadow.checkout.subfolder
        named |= {os.path.normpath(f"{start or '.'}/{word}") for word in named}
        return [entry.path for entry in self.entries if entry.path in named or _OF_TESTS.search(entry.path)]

    def notes(self) -> list[str]:
        """What a reader of the diff has to know, and can't see in it."""
        obstacle = self.obstacle()
        elsewhere = [] if self.entries else self.elsewhere()
        return [*([obstacle.reason] if obstacle else []), *self.left_behind(), *elsewhere]

    def _read_submodules(self) -> None:
        """Reading one brings its commits into its shadow, where the diff looks for them."""
        for inner in self.submodules.values():
            inner._read_submodules()

    def check_is_whole(self) -> None:
        obstacle = self.obstacle()
        if obstacle:
            raise obstacle

    def obstacle(self) -> CrewError | None:
        """Why the work can't leave its checkout as it is."""
        snapshot, folder = self.snapshot, self.shadow.paths.folder
        if self.half_updated():
            return CrewError(f"An update of {self.name}'s checkout was cut off.", suggest("update", self.name))
        if snapshot.unfinished:
            reason = f"{self.name}'s checkout is in the middle of a git {snapshot.unfinished}."
            if snapshot.unfinished == "bisect":
                return NeedsMending(reason, "Run git bisect reset", folder)
            return NeedsMending(reason, f"Finish or abort the {snapshot.unfinished}", folder)
        if snapshot.unresolved:
            reason = f"{self.name}'s checkout has unresolved conflicts in {name_some(snapshot.unresolved)}."
            return NeedsMending(reason, "Resolve the conflicts and git add those files", folder)
        if snapshot.unfiltered:
            changed = {entry.path for entry in self.entries}
            if failed := [path for path in snapshot.unfiltered if path in changed]:
                return filter_failed(failed)
        for path, inner in self.submodules.items():
            if obstacle := inner.obstacle():
                if isinstance(obstacle, NeedsMending):
                    reason = f"In the submodule {spell_out_name(path)}: {obstacle.reason}"
                    return NeedsMending(reason, f"{obstacle.request} within {spell_out_name(path)}", folder)
                return obstacle
            if inner.has_uncommitted():
                reason = f"The submodule {spell_out_name(path)} has work that is not committed there."
                return NeedsMending(reason, f"Commit the work in the submodule {spell_out_name(path)}", folder)
        for path, recorded in snapshot.bypassed:
            moved = self.submodules.get(path)
            if moved and not moved.shadow.git.contains(moved.snapshot.head, recorded):
                name, word = spell_out_name(path), spell_out_name(shlex.quote(path))
                reason = f"The submodule {name} was moved from an outdated commit, which would undo {recorded[:12]}."
                request = f"Run git -C {word} merge {recorded[:12]} (or git add {word}, to drop that commit)"
                return NeedsMending(reason, request, folder)
        return None

    def half_updated(self) -> list[Entry]:
        """What an update that was cut off was to change, and may have. That is not the worker's work."""
        git, begun = self.shadow.git, self.shadow.notes.updating
        if begun is None or self.snapshot.head not in (begun.head, begun.tip):
            return []
        changed = {entry.path for entry in between(git, begun.tip, self.snapshot.whole_tree)}
        return [entry for entry in between(git, begun.tip, begun.result) if entry.path in changed]

    def has_uncommitted(self) -> bool:
        return self.shadow.git("rev-parse", f"{self.snapshot.head}^{{tree}}") != self.snapshot.whole_tree

    def left_behind(self) -> list[str]:
        linked = [entry.path for entry in self.entries if entry.mode == SUBMODULE]
        paths = [path for path in (*self.snapshot.nested, *linked) if path not in self.submodules]
        if not self.shadow.notes.told:
            paths = [path for path in paths if os.path.lexists(f"{self.shadow.paths.folder}/{path}/.git")]
        said = [f"{spell_out_name(path)} is a repository of its own: its files stay in the checkout." for path in paths]
        if brought := self.shadow.notes.brought:
            dropped = between(self.shadow.git, self.snapshot.head, self.snapshot.whole_tree)
            if copies := sorted({entry.path for entry in dropped if entry.status == "D"}.intersection(brought)):
                said.append(f"{name_some(copies)} came from your folder, and is left out although it was committed.")
        return said

    def only_copy(self, *, search: bool = True) -> Loss | None:
        """What would be lost with the checkout. With `search`, ignored folders are looked through for repositories."""
        losses = Losses(self.shadow, self.snapshot)
        if loss := losses.of_the_work() or losses.of_other_refs():
            return loss
        for path, inner in self.submodules.items():
            if loss := inner.only_copy(search=False):
                return structs.replace(loss, what=f"the submodule {spell_out_name(path)}")
        return losses.of_repositories(search=search)

    def elsewhere(self, known_as: str | None = None) -> list[str]:
        """For when there is nothing to merge: the work may be on a branch that the worker has left."""
        loss = Losses(self.shadow, self.snapshot).of_other_refs()
        remedy = loss and loss.remedy(known_as or self.name)
        return [f"The checkout also has {loss.what}, which is not merged. {remedy}."] if loss else []


def export(work: Work, folder: str, tree: str) -> None:
    """Makes a fresh copy of a tree of the work, with none of the worker's ignored files.

    The worker must have ended. Files that were copied into the checkout are copied again from the user's folder.
    """
    _write(work, folder, tree)
    start = os.path.normpath(f"{folder}/{work.shadow.checkout.subfolder}")
    if os.path.realpath(start) == start and not os.path.lexists(start):
        os.makedirs(start)
    theirs = work.shadow.paths.git_folder
    shutil.copytree(theirs, f"{folder}/.git", symlinks=True, ignore=_not_files)


def _write(work: Work, folder: str, tree: str) -> None:
    shadow = work.shadow
    index = f"{shadow.index}.copy"
    for leftover in (index, f"{index}.lock"):
        files.remove(leftover)
    os.makedirs(folder, exist_ok=True)
    write_files(shadow, tree, folder, index)
    project.bring(shadow.checkout.sent_files or shadow.checkout.repository, shadow.notes.brought, folder)
    ours, merged = (
        pointers_in(shadow.git, each) if work.submodules else {} for each in (work.snapshot.whole_tree, tree)
    )
    for path, inner in work.submodules.items():
        place = f"{folder}/{path}"
        if os.path.realpath(place) == place and os.path.isdir(place) and not os.listdir(place):
            # The user's branch may have moved the submodule.
            _write(inner, place, inner.snapshot.whole_tree if ours.get(path) == merged.get(path) else merged[path])
            paths = inner.shadow.paths
            write_text(f"{place}/.git", f"gitdir: {os.path.relpath(paths.git_folder, paths.folder)}\n")


def _not_files(folder: str, names: list[str]) -> list[str]:
    kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return [name for name in names if stat.S_IFMT(os.lstat(f"{folder}/{name}").st_mode) not in kinds]
