"""A checkout in the archive. It keeps all that exists nowhere else, and little more.

Two kinds of thing are left out: folders that a tool can make again, and files that are byte for byte what git has.
No worker runs in such a checkout, but one wrote it, so no link in it is followed.
"""

import os
import stat
import tempfile
from contextlib import suppress
from typing import IO

from msgspec import Struct, structs

from confine import files
from confine.model.changes import Changes
from confine.model.spec import Checkout
from confine.no_links import entered, open_plain
from confine.policy.git import Git
from confine.policy.given import checkouts
from confine.policy.places import Places
from confine.workspace.git import blobs, objects
from confine.workspace.git.checkout_paths import CheckoutPaths, read_text, write_text
from confine.workspace.make import project
from confine.workspace.read import diffs
from confine.workspace.read.work import Work

_REBUILDABLE = frozenset((
    "node_modules", "bower_components", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox",
    ".gradle", ".next", ".nuxt", ".turbo", ".parcel-cache", ".svelte-kit",
))  # fmt: skip
_OF_A_VENV = frozenset((
    "pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man", ".gitignore", ".lock", "CACHEDIR.TAG",
))  # fmt: skip
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"
_AT_ONCE = 2000


class _LeftOut(Struct, frozen=True, array_like=True):
    path: str
    blob: str
    mode: int
    modified: int


class ArchivedCheckout:
    def __init__(self, places: Places, folder: str, private: str, checkout: Checkout) -> None:
        """`folder` is where `Workspace.put_away` has put it, and `private` where its shadow repository is now."""
        self._places, self._folder, self._checkout = places, folder, checkout
        nesting = project.nesting(checkout.repository, checkout.beside)
        top = os.path.normpath(f"{folder}/files/{nesting}")
        self._paths = CheckoutPaths(top, f"{top}/.git", f"{folder}/lent", f"{private}/git")
        self._list = f"{folder}/left-out.json"
        # Only the objects that the checkout borrows. They are its own links, so the user's `git gc` can't take them.
        shadow = self._paths.shadow
        self._git = Git(places, shadow, GIT_DIR=shadow, GIT_OBJECT_DIRECTORY=f"{folder}/lent/objects")

    def drop(self, folders: list[str]) -> None:
        for folder in folders:
            files.remove(f"{self._paths.folder}/{folder}")

    def thin_out(self) -> None:
        """Delete the files that are as the first commit has them. Each is read, since the worker's index may lie."""
        lines = (line.partition("\t") for line in self._git.fields("ls-tree", "-r", "-z", self._checkout.base))
        tracked = {path: summary.split()[2] for summary, _, path in lines if summary.startswith("100")}
        present = set(objects.present(self._git, tracked.values()))
        same = list(filter(None, (self._if_same(path, blob) for path, blob in tracked.items() if blob in present)))
        files.save(self._list, same)
        for file in same:
            with suppress(OSError):
                os.unlink(f"{self._paths.folder}/{file.path}")

    def fill_in(self) -> None:
        """Put those files back. Safe to do again."""
        listed = files.load(self._list, list[_LeftOut]) or []
        missing = [file for file in listed if not os.path.lexists(f"{self._paths.folder}/{file.path}")]
        for start in range(0, len(missing), _AT_ONCE):
            batch = missing[start : start + _AT_ONCE]
            with tempfile.TemporaryFile(dir=self._folder) as contents:
                self._git("cat-file", "--batch", stdin="".join(f"{file.blob}\n" for file in batch), stdout=contents)
                contents.seek(0)
                for file in batch:
                    self._write(file, contents)
        files.remove(self._list)

    def rename(self, old: str, new: str) -> None:
        """Mend the paths that git has of it, before it goes to the folder of another name. Safe to do again."""
        if not os.path.isdir(self._paths.folder):
            return
        top = os.path.basename(self._places.checkouts)
        for paths in self._paths.with_submodules(self._checkout):
            if settings := read_text(paths.worker_settings):
                write_text(paths.worker_settings, settings.replace(f"{top}/{old}/", f"{top}/{new}/"))
            lent = checkouts.alternates_folder(self._places, new) + paths.alternates[len(self._paths.alternates) :]
            if paths.read("HEAD"):
                with suppress(OSError):  # the worker has broken its own git folder, and its files still come back
                    paths.write("objects/info/alternates", f"{lent}/objects\n")

    def _if_same(self, path: str, blob: str) -> _LeftOut | None:
        if ".." in path.split("/"):  # git stores such a tree, though it would not check it out
            return None
        with suppress(OSError), open_plain(f"{self._paths.folder}/{path}") as file:
            found = os.fstat(file.fileno())
            if found.st_nlink == 1 and blobs.name_of(file, blob) == blob:
                return _LeftOut(path, blob, stat.S_IMODE(found.st_mode), found.st_mtime_ns)
        return None

    def _write(self, file: _LeftOut, contents: IO[bytes]) -> None:
        size, draft = contents.readline().split()[-1], f"{self._folder}/draft"
        if not size.isdigit():
            raise OSError(f"The archive has lost git's copy of {file.path}")
        with open(draft, "wb") as copy:
            for done in range(0, int(size), 2**20):
                copy.write(contents.read(min(2**20, int(size) - done)))
        contents.read(1)
        os.chmod(draft, file.mode)
        os.utime(draft, ns=(file.modified, file.modified))
        parent, name = os.path.split(f"{self._paths.folder}/{file.path}")
        with entered(parent) as folder:
            os.rename(draft, name, dst_dir_fd=folder)


def last_changes(work: Work) -> Changes:
    """What a merge would bring. Once that is nothing, `work` is turned to what the worker had changed."""
    shadow, snapshot = work.shadow, work.snapshot
    if diffs.work_state(shadow, work.merge) != "landed":
        return work.changes()
    git, handed = shadow.git, [tip for tip, _ in shadow.notes.handed[:1]] or [snapshot.tip]
    before = (commit for commit in reversed(shadow.notes.seen) if not git.contains(commit, handed[0]))
    start = next((commit for commit in before if git.contains(snapshot.tip, commit)), shadow.checkout.base)
    work.merge = diffs.Merge(start, snapshot.tip, snapshot.whole_tree, (), (start,), (), changes_files=True)
    changes = work.changes()
    return structs.replace(changes, notes=["This work had been merged.", *changes.notes])


def rebuildable(work: Work) -> list[str]:
    """Ignored folders that a tool has made. One with any of the work, a copied file or a repository in it is not."""
    shadow, found = work.shadow, []
    top = shadow.paths.folder
    of_work = set(shadow.git.fields("ls-tree", "-r", "-d", "-z", "--name-only", work.snapshot.whole_tree))
    for parent, folders, names in os.walk(top):
        path = os.path.relpath(parent, top)
        if parent == top:
            folders[:] = [name for name in folders if name != ".git"]
        elif ".git" in (*folders, *names):  # what is ignored there is that repository's to say
            folders.clear()
        elif path not in of_work and _is_made_by_a_tool(parent, {*folders, *names}):
            folders.clear()
            has_copies = any(copied.startswith(f"{path}/") for copied in shadow.notes.brought)
            if not has_copies and not any(".git" in (*inner, *more) for _, inner, more in os.walk(parent)):
                found.append(path)
    return sorted(found)


def _is_made_by_a_tool(folder: str, names: set[str]) -> bool:
    if "pyvenv.cfg" in names:  # people also make one right in a folder of their own files
        return names <= _OF_A_VENV
    if "CACHEDIR.TAG" in names:
        with suppress(OSError), open_plain(f"{folder}/CACHEDIR.TAG") as tag:
            return tag.read(len(_CACHE_TAG)) == _CACHE_TAG
    return os.path.basename(folder) in _REBUILDABLE
