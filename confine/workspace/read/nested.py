"""Finds the repositories that a worker has made inside its checkout, and makes them safe to look at.

The user's `git status` runs git in each one that the index names, and editors look for the rest. No sandbox can keep a
file read-only before it exists, so their settings and hooks are put aside once the worker stops. So is a named pipe
that any git would open, and wait on for ever.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from confine.model.paths import within
from confine.model.spec import Checkout
from confine.no_links import entered, open_plain
from confine.policy.git import Git
from confine.policy.git_config import render
from confine.policy.places import Places
from confine.workspace.git.checkout_paths import CheckoutPaths
from confine.workspace.git.settings import CONVERSIONS

_ASIDE = ".disarmed"
_READ_BY_GIT = (".gitignore", ".gitattributes", ".gitmodules")
_HARMLESS = (
    rf"{CONVERSIONS}|core\.(repositoryformatversion|bare|logallrefupdates|worktree|sparsecheckout(cone)?)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|(commit|tag)\.gpgsign|lfs\.repositoryformatversion"
    r"|remote\..*\.(url|fetch|tagopt)|branch\..*\.(remote|merge)|submodule\.(.*\.)?(url|active)"
)


def foreign_repositories(paths: CheckoutPaths, checkout: Checkout) -> list[str]:
    """Every work tree in the checkout that crew did not make, ignored or not."""
    made = {known.folder: known.git_folder for known in paths.with_submodules(checkout)}
    work_trees = (folder for folder, names in _walk(paths.folder) if _is_work_tree(names))
    found = [folder for folder in work_trees if made.get(folder) != _git_folder(folder)]
    return sorted(os.path.relpath(folder, paths.folder) for folder in found)


def disarm(places: Places, paths: CheckoutPaths, checkout: Checkout) -> list[str]:
    """Put aside whatever git would run in those repositories. Returns the paths. Nothing is deleted."""
    guarded = {known.git_folder for known in paths.with_submodules(checkout)}
    moved = []
    for folder, names in _walk(paths.folder):
        for path in (f"{folder}/{name}" for name in _READ_BY_GIT if name in names):
            moved += _put_aside(path) if stat.S_ISFIFO(os.lstat(path).st_mode) else []
        if not _is_work_tree(names):
            continue
        common = _common_folder(_git_folder(folder))
        if within(common, paths.folder) and common not in guarded:
            moved += _disarm_git_folder(places, common)
        elif common not in guarded:
            moved += _put_aside(f"{folder}/.git")
    if os.path.lexists(f"{paths.folder}/HEAD") and os.path.lexists(f"{paths.folder}/refs"):
        # With `.git` broken, git would take the checkout itself for a bare repository.
        common = _common_folder(paths.folder)
        moved += _disarm_git_folder(places, common) if common == paths.folder else _put_aside(f"{paths.folder}/HEAD")
    return moved


def _is_work_tree(names: list[str]) -> bool:
    return any(name.lower() == ".git" for name in names)


def _walk(top: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder outside a `.git`, with the names in it."""
    for parent, folders, names in os.walk(top):
        yield parent, [*folders, *names]
        for inner in (f"{parent}/{name}" for name in folders):
            if not os.access(inner, os.R_OK) and not os.path.islink(inner):  # git needs no listing to get in
                with suppress(OSError):
                    os.chmod(inner, os.lstat(inner).st_mode | 0o500)
        folders[:] = [name for name in folders if name.lower() != ".git"]


def _git_folder(folder: str) -> str:
    return _pointed_to(os.path.realpath(f"{folder}/.git"), folder, "gitdir: ") or os.path.realpath(f"{folder}/.git")


def _common_folder(git_folder: str) -> str:
    if os.path.islink(f"{git_folder}/commondir"):
        return "/"
    return _pointed_to(f"{git_folder}/commondir", git_folder, "") or git_folder


def _pointed_to(path: str, relative_to: str, prefix: str) -> str | None:
    try:
        with open_plain(path) as file:
            text = os.fsdecode(file.read(2**20).partition(b"\0")[0]).rstrip("\r\n").removeprefix(prefix)
    except OSError:
        return None
    return os.path.realpath(os.path.join(relative_to, text))


def _disarm_git_folder(places: Places, folder: str) -> list[str]:
    moved = []
    hooks, config = f"{folder}/hooks", f"{folder}/config"
    if os.path.islink(hooks) or (os.path.isdir(hooks) and any(name[-7:] != ".sample" for name in os.listdir(hooks))):
        moved += _put_aside(hooks)
    if not os.path.lexists(config):
        return moved
    listed = None
    with suppress(OSError), open_plain(config) as file:
        done = Git(places, "/").run("config", "--file", "-", "--no-includes", "--list", "-z", stdin=file)
        listed = None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]
    pairs = [(key, value) for key, _, value in (field.partition("\n") for field in listed or [])]
    harmless = [(key, value) for key, value in pairs if re.fullmatch(_HARMLESS, key) and "::" not in value]
    if listed is None or harmless != pairs:
        moved += _put_aside(config)
        CheckoutPaths(folder, folder, "", "").write("config", render(harmless))
    return moved


def _put_aside(path: str) -> list[str]:
    parent, name = os.path.split(path)
    aside = name + _ASIDE
    while os.path.lexists(f"{parent}/{aside}"):
        aside += "+"
    os.chmod(parent, os.stat(parent).st_mode | 0o700)
    with entered(parent) as folder:
        os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
    return [path]
