"""What stands for the user's repository on a host. It has the history that was sent, and no files."""

import hashlib
import os
import re

import tomli_w

from confine import files
from confine.locks import turn
from confine.policy.git import Git, Stream
from confine.policy.places import Places
from confine.remote.wire import Place, Push
from confine.workspace.git import objects
from confine.workspace.git.checkout_paths import read_text, write_text
from confine.workspace.git.shadow import init_repository
from confine.workspace.make.project import PROJECT_FILE

_MOST_TIPS = 2000


class Mirror:
    """The user's work trees share its objects, and each has a folder and a HEAD of its own."""

    def __init__(self, places: Places, place: Place) -> None:
        self._place = place
        self._root = f"{places.mirrors}/{_folder_name(place.repository.removesuffix('/.git'))}"
        self._common = f"{self._root}/objects.git"
        self.top = f"{self._root}/{_folder_name(place.work_tree)}"
        self._own = f"{self._common}/worktrees/{os.path.basename(self.top)}"
        self._git = Git(places, self._common, GIT_DIR=self._common)

    def tips(self) -> list[str]:
        if not os.path.exists(f"{self._common}/HEAD"):
            return []
        options = ("--sort=-creatordate", f"--count={_MOST_TIPS}", "--format=%(objectname)")
        return self._git("for-each-ref", *options).split()

    def take(self, push: Push, pack: Stream | None) -> None:
        """Safe to do again."""
        git = self._git
        with turn(f"{self._root}/lock"):
            init_repository(git, self._common, "0" * (64 if self._place.hash == "sha256" else 40))
            ends = {*read_text(f"{self._common}/shallow").split(), *push.shallow.split()}
            if ends:
                write_text(f"{self._common}/shallow", "".join(f"{commit}\n" for commit in sorted(ends)))
            if pack:
                objects.receive(git, pack)
            self._make_way(push.refs)
            git("update-ref", "--stdin", stdin="".join(f"update {name} {value}\n" for name, value in push.refs.items()))
            for key, value in push.identity.items():
                git("config", key, value)
            self._lay_out(push)

    def _make_way(self, refs: dict[str, str]) -> None:
        """The user may have renamed the branch `fix` to `fix/one`, and git can't hold both."""
        for old in self._git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags").split("\n"):
            if old not in refs and any(new.startswith(f"{old}/") or old.startswith(f"{new}/") for new in refs):
                self._git("update-ref", "-d", old)

    def _lay_out(self, push: Push) -> None:
        given = {"setup": push.setup, "run": push.run, "teardown": push.teardown}
        lines = {key: line for key, line in given.items() if line}
        contents = {
            f"{self._common}/info/exclude": push.excludes,
            f"{self._common}/info/attributes": push.attributes,
            f"{self._own}/commondir": "../..\n",
            f"{self._own}/gitdir": f"{self.top}/.git\n",
            f"{self._own}/HEAD": f"ref: {push.head}\n" if push.head.startswith("refs/") else f"{push.head}\n",
            f"{self.top}/.git": f"gitdir: {self._own}\n",
            f"{self.top}/{PROJECT_FILE}": tomli_w.dumps(lines),
        }
        files.make_private_folder(self.top)
        for path, text in contents.items():
            write_text(path, text)


def _folder_name(origin: str) -> str:
    """For a person to know it by, and for no other machine's or folder's to be taken for it."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", os.path.basename(origin))[:40]
    return f"{readable}-{hashlib.sha256(os.fsencode(origin)).hexdigest()[:12]}"
