"""A throwaway repository that looks to a hook as the user's own would in the middle of a commit or a push.

crew makes it empty. git fills it inside the sandbox, since a hook may run the worker's code, which can then change all
of it. Afterwards crew reads only a few plain files there, through no link.
"""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec import Struct

from confine import files
from confine.model.paths import within
from confine.policy.git import listing
from confine.policy.git_config import render
from confine.workspace.git import objects, settings
from confine.workspace.git.checkout_paths import CheckoutPaths, read_text, ref_files, write_text
from confine.workspace.git.shadow import Shadow, init_repository
from confine.workspace.hooks.installed import InstalledHooks
from confine.workspace.make import following, project

_SWITCHES = ("SKIP", "HUSKY", "LEFTHOOK", "LEFTHOOK_EXCLUDE")
"""With these a person turns some of their hooks off for one command."""
_FUNCTIONS = r"""
set -eu
export GIT_LFS_SKIP_SMUDGE=1 GIT_LFS_SKIP_PUSH=1 GIT_EDITOR=:
exec </dev/null

quiet_git() { git -c core.hooksPath=/dev/null "$@"; }

# enter PARENT TREE: the tree is staged on top of the parent. The hooks' own files are the user's, which git is told
# to overlook, or a hook that sets unstaged changes aside would bring the worker's back.
enter() {
    rm -f .git/MERGE_HEAD .git/MERGE_MSG .git/crew/hook
    if [ -n "$1" ]; then quiet_git update-ref HEAD "$1"; else quiet_git update-ref -d HEAD; fi
    quiet_git read-tree --reset -u "$2"
    xargs -0 rm -rf -- <"$lent/replaced"
    cp -RPp "$lent/files/." .
    link_tools
    quiet_git update-index -q --refresh >/dev/null || :
    git diff-files -z --name-only --ignore-submodules | quiet_git update-index -z --assume-unchanged --stdin
}

# On a back end with mounts, the folder is there already.
link() {
    [ "$1" -ef "$2" ] || { rm -rf "$1"; mkdir -p "${1%/*}"; ln -s "$2" "$1"; }
}

# hook NAME COMMAND...: only the words of one that refuses are kept.
hook() {
    echo "$1" >.git/crew/hook
    shift
    "$@" >.git/crew/said 2>&1 || { tail -c 65536 .git/crew/said; exit 1; }
    rm .git/crew/hook
}

# git fails if it can't find the hook, as when the sandbox keeps it from that folder.
commit_hook() {
    name=$1
    shift
    hook "$name" env GIT_INDEX_FILE=.git/index git hook run "$name" -- "$@"
}
"""


class Job(Struct, frozen=True, kw_only=True):
    """What a sandbox is asked to run."""

    line: str
    scratch: str
    """A folder for the sandbox's own use. It is the same for each run, so that one can clear up after another."""
    copy: str
    """The throwaway work tree. It stands in for the user's, at `top`."""
    top: str
    readable: tuple[str, ...]
    scripts: tuple[str, ...]
    """The hooks' files outside the repository. They are given unless something closes them by name."""
    env: dict[str, str]


class Ran(Struct, frozen=True):
    code: int
    output: str
    withheld: tuple[str, ...] = ()
    """The files that it tried to read, and that nothing gives it."""


class Sandbox(Protocol):
    def hidden(self) -> Collection[str]:
        """The files that hold hidden checks."""

    def run(self, shadow: Shadow, job: Job) -> Ran: ...


class Stage:
    def __init__(self, shadow: Shadow, installed: InstalledHooks, branch: str) -> None:
        """`branch` is the one that hooks will find checked out."""
        self._shadow, self._installed, self._branch = shadow, installed, branch
        self._repository = shadow.need_repository()
        self._scratch = f"{shadow.paths.shadow}/hook-stage"
        self._lent = f"{self._scratch}/lent"
        nesting = project.nesting(shadow.checkout.repository, shadow.checkout.beside)
        copy = os.path.normpath(f"{self._scratch}/copy/{nesting}")
        self._paths = CheckoutPaths(copy, f"{copy}/.git", self._lent, "")

    def __enter__(self) -> "Stage":
        files.remove(self._scratch)
        return self

    def __exit__(self, *_: object) -> None:
        files.remove(self._scratch)

    def lend(self, name: str, text: str) -> str:
        """Put a file where the script can read it. Returns its path, quoted for the shell."""
        write_text(f"{self._lent}/{name}", text)
        return shlex.quote(f"{self._lent}/{name}")

    def result(self, name: str) -> str:
        """A file that the script has left in the git folder."""
        return self._paths.read(name)

    def run(self, sandbox: Sandbox, wanted: Sequence[str], steps: Sequence[str]) -> Ran:
        """`wanted` are the commits and trees that the steps need, the last being the newest."""
        top, tools = self._repository.top, self._installed.tools()
        self._make_git_folder(tools)
        self._lend_objects(wanted, sandbox.hidden())
        self._lend_files(wanted, tools)
        links = "".join(f"link {shlex.join([f'./{tool}', f'{top}/{tool}'])}; " for tool in tools)
        script = [f"lent={shlex.quote(self._lent)}", _FUNCTIONS, f"link_tools() {{ {links}:; }}", *steps, ""]
        env = self._repository.places.env
        job = Job(
            line="exec sh " + self.lend("script", "\n".join(script)),
            scratch=f"{self._scratch}-private",
            copy=self._paths.folder,
            top=top,
            readable=(self._lent, *(f"{top}/{tool}" for tool in tools)),
            scripts=tuple(self._installed.outside()),
            env={name: env[name] for name in _SWITCHES if name in env},
        )
        return sandbox.run(self._shadow, job)

    def _make_git_folder(self, tools: list[str]) -> None:
        shadow, repository, paths = self._shadow, self._repository, self._paths
        init_repository(shadow.git, paths.git_folder, shadow.checkout.base)
        project.link_neighbours(paths.folder, shadow.checkout.beside)
        settings.write_settings(repository, paths)
        os.mkdir(f"{paths.git_folder}/crew")
        own, config = f"refs/heads/{self._branch}", f"{paths.git_folder}/config"
        last = [("include.path", paths.worker_settings), ("core.hooksPath", self._place_hooks())]
        untracked = (re.sub(r"([*?[\\])", r"\\\1", path) for path in (*tools, *shadow.notes.brought))
        contents = {
            "config": read_text(config) + render([*self._installed.settings(), *last]),
            "objects/info/alternates": f"{self._lent}/objects\n",
            **ref_files(repository.refs_beside(self._branch)),
            "HEAD": f"ref: {own}\n",
            "shallow": shadow.shallow_commits(),
            "info/exclude": read_text(f"{paths.git_folder}/info/exclude") + "".join(f"\n/{path}" for path in untracked),
            "info/sparse-checkout": read_text(f"{repository.git_folder}/info/sparse-checkout"),
        }
        for name, text in contents.items():
            if text:
                write_text(f"{paths.git_folder}/{name}", text)

    def _place_hooks(self) -> str:
        """Returns the hooks' folder, spelled so that it holds wherever the sandbox shows the copy."""
        repository, folder = self._repository, self._installed.folder
        if not within(folder, repository.common):
            return os.path.relpath(folder, repository.top) if within(folder, repository.top) else folder
        if os.path.isdir(folder):
            shutil.copytree(folder, f"{self._paths.git_folder}/hooks", symlinks=True, dirs_exist_ok=True)
        # A link that would lead nowhere from the copy would make git pass over its hook in silence.
        for name in os.listdir(f"{self._paths.git_folder}/hooks"):
            copy, real = f"{self._paths.git_folder}/hooks/{name}", os.path.realpath(f"{folder}/{name}")
            if os.path.islink(copy) and not within(real, folder):
                os.unlink(copy)
                if within(real, repository.common) and os.path.isfile(real):
                    shutil.copy2(real, copy)
                else:
                    in_copy = os.path.relpath(real, f"{repository.top}/.git/hooks")
                    os.symlink(in_copy if within(real, repository.top) else real, copy)
        return ".git/hooks"

    def _lend_objects(self, wanted: Sequence[str], hidden: Collection[str]) -> None:
        shadow, repository = self._shadow, self._repository
        os.makedirs(f"{self._lent}/objects/pack")
        known = repository.tips()
        if following.could_hold(repository, hidden):
            refs = [value for value in repository.refs().values() if not value.startswith("ref: ")]
            wanted, known = [*wanted, *refs], []
        else:
            objects.link_objects(repository, self._lent)
        receiver = shadow.git.using(GIT_OBJECT_DIRECTORY=f"{self._lent}/objects")
        objects.send(shadow.git, receiver, wanted, known, shadow.paths.shadow)

    def _lend_files(self, wanted: Sequence[str], tools: list[str]) -> None:
        """The user's own versions of the hooks' files, and the files that a checkout is given."""
        git, top = self._shadow.git, self._repository.top
        replaced = self._installed.in_work_tree(git.fields("ls-tree", "-z", "--name-only", wanted[-1]))
        if self._installed.is_changed_by(git.run("cat-file", "blob", f"{wanted[-1]}:package.json").stdout):
            replaced.append("package.json")

        def apart_from_tools(paths: list[str]) -> list[str]:
            return [path for path in paths if not any(within(path, tool) for tool in tools)]

        replaced = apart_from_tools(replaced)
        folders = [path for path in replaced if not os.path.islink(f"{top}/{path}")]
        inner = [f"{path}/{name}" for path in folders for name in project.files_in(f"{top}/{path}")]
        os.mkdir(f"{self._lent}/files")
        project.bring(top, [*replaced, *inner, *apart_from_tools(self._shadow.notes.brought)], f"{self._lent}/files")
        self.lend("replaced", listing(replaced))
