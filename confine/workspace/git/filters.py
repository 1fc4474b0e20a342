"""Runs the user's filters and merge drivers on a worker's files.

They run in a folder of crew's that holds only the attributes of the user's branch. So the worker's attributes can't
switch one off, and a command such as `./filter.sh` or `python -m tool` finds nothing of the worker's to run.
"""

import os
import re
from collections.abc import Iterable
from functools import cached_property

from confine import files
from confine.model.changes import name_some
from confine.model.errors import CrewError
from confine.no_links import open_plain
from confine.policy.git import Git, is_exposed, listing
from confine.workspace.git.checkout_paths import read_text, write_text
from confine.workspace.git.entries import Entry, stage
from confine.workspace.git.shadow import Shadow

LFS = "lfs"


class Drivers:
    def __init__(self, shadow: Shadow, commit: str) -> None:
        """The attributes are those of `commit`."""
        self._shadow = shadow
        self._commit = commit
        self._repository = shadow.repository
        self.large_files = f"{shadow.paths.shadow}/lfs/objects"

    @cached_property
    def _folder(self) -> str:
        folder = f"{self._shadow.paths.shadow}/attributes"
        if read_text(f"{folder}.of") != self._commit:
            files.remove(f"{folder}.of")
            files.remove(folder)
            os.mkdir(folder)
            git = self._shadow.git
            tree = git("ls-tree", "-r", "-z", self._commit)
            for blob, path in re.findall(r"(?<![^\0])100\d+ blob (\w+)\t((?:[^\0]*/)?\.gitattributes)\0", tree):
                if ".." not in path.split("/"):
                    write_text(f"{folder}/{path}", git.maybe("cat-file", "blob", blob) or "")
            write_text(f"{folder}.of", self._commit)
        return folder

    @cached_property
    def _merging(self) -> Git:
        """git with the user's attributes and merge drivers."""
        settings = {}
        if self._repository:
            chosen = self._repository.matching(r"merge\.(.*\.driver|default|renames|renamelimit|directoryrenames)")
            settings = {key: value for key, value in chosen.items() if not is_exposed(self._shadow.places, value)}
        git = self._shadow.in_folder(self._folder, f"{self._folder}.none")
        return git.using(settings, HOME=self._shadow.places.home)

    def merge(self, ours: str, theirs: str, *options: str) -> tuple[str, tuple[str, ...]]:
        """The tree that merging two commits gives, and the paths that conflict."""
        how = ("--write-tree", "-z", "--name-only", "--no-messages", *options)
        done = self._merging.run("merge-tree", *how, ours, theirs)
        if done.returncode not in (0, 1) or not done.stdout:
            raise self._shadow.git.failure("merge-tree", done.stderr)
        tree, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
        # Some conflicts name no file, such as that of a folder which was split in two.
        return tree, tuple(conflicts or (["."] if done.returncode else []))

    def filtered(self, paths: Iterable[str], also: Git | None = None) -> dict[str, str]:
        """The paths that have one of the user's filters, with its name. Through `also`, other attributes add some."""
        listed = listing(paths)
        if not listed or not self._repository or not self._repository.filters:
            return {}
        found: dict[str, str] = {}
        for git in filter(None, (also, self._merging)):
            fields = git.fields("check-attr", "-z", "--stdin", "filter", stdin=listed)
            pairs = zip(fields[::3], fields[2::3], strict=True)
            found |= {path: name for path, name in pairs if name in self._repository.filters}
        return found

    def clean(self, folder: str, path: str, name: str) -> str | None:
        """The blob that the user's git would store for a file, or None if the filter can't be run."""
        git = self._through(name)
        if git is None:
            return None
        git = git.using({"lfs.storage": os.path.dirname(self.large_files)})
        with open_plain(f"{folder}/{path}") as file:
            done = git.run("hash-object", "-w", "--stdin", f"--path={path}", stdin=file)
        return None if done.returncode else done.stdout.decode().strip()

    def smudge(self, entries: list[Entry], names: dict[str, str], folder: str) -> list[str]:
        """Write files as the user's git would, in a folder that no worker can reach. Returns the ones that failed."""
        failed = []
        for name in set(names.values()):
            group = [entry for entry in entries if names.get(entry.path) == name]
            git = self._through(name)
            if git is not None:
                index = f"{self._folder}.index"
                for leftover in (index, f"{index}.lock"):
                    files.remove(leftover)
                git = git.using({"lfs.skipDownloadErrors": "true"}, GIT_INDEX_FILE=index)
                stage(git, group)
            if git is None or git.run("checkout-index", "-a", "-f", f"--prefix={folder}/").returncode:
                failed += [entry.path for entry in group]
        return failed

    def _through(self, name: str) -> Git | None:
        repository = self._shadow.need_repository()
        commands = repository.matching(rf"filter\.{re.escape(name)}\.(clean|smudge|process)")
        started = list(commands.values())
        if name == LFS:  # it runs its own extensions, and downloads what is missing
            started += [*repository.matching(r"lfs\.extension\..*").values(), *repository.transports().values()]
        if any(is_exposed(repository.places, command) for command in started):
            return None
        write_text(f"{self._folder}.default", f"* filter={name}\n")
        settings = {"core.attributesFile": f"{self._folder}.default", "core.bare": "false"}
        settings |= {"core.sparseCheckout": "false", "core.splitIndex": "false"}
        git = self._shadow.as_user().using(settings, folder=self._folder, GIT_WORK_TREE=self._folder)
        # git passes a file through as it is when a filter fails, unless the filter is required.
        if not any(key.endswith(".process") for key in commands):
            git = git.using({f"filter.{name}.{side}": "cat" for side in ("clean", "smudge")})
        return git.using(commands | {f"filter.{name}.required": "true"}, GIT_INDEX_FILE=f"{self._folder}.none")


def filter_failed(paths: list[str] | tuple[str, ...]) -> CrewError:
    reason = f"Your git filter failed on {name_some(paths)}, or is a file that a worker could have written."
    return CrewError(reason, "Nothing was changed. Install the filter outside the repository, and check that it works.")
