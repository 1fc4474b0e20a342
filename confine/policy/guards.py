"""The files in a start folder that the lead would later run, unconfined, without looking."""

import glob
import os
import re
from collections.abc import Iterator

from confine.model.paths import parents, within
from confine.model.profile import Access, Rule

_GIT = "the lead's git would run what is written here"
_CLAUDE = "the lead's Claude would run what is written here"
_IN_GIT_FOLDER = ("config", "hooks", "config.worktree", "commondir")


def guard_rules(folder: str, *, borrows: bool) -> Iterator[Rule]:
    for path, reason in _guarded(folder, borrows):
        yield Rule(path, Access.READ, reason, guard=True)
        if (target := os.path.realpath(path)) != path and within(target, folder):
            yield Rule(target, Access.READ, reason, guard=True)


def _guarded(folder: str, borrows: bool) -> Iterator[tuple[str, str]]:
    git = f"{folder}/.git"
    if os.path.isfile(git):  # a linked worktree: this file says where the config and hooks are
        yield git, _GIT
    else:
        yield from ((f"{git}/{name}", _GIT) for name in _IN_GIT_FOLDER)
        for module in glob.glob(glob.escape(git) + "/modules/*/config"):
            yield from ((f"{os.path.dirname(module)}/{name}", _GIT) for name in ("config", "hooks"))
        if hooks := _hooks_folder(folder):
            yield hooks, _GIT
    if borrows:
        yield f"{git}/objects/info", "says which repository the checkout borrows objects from"
    if os.path.isdir(f"{folder}/.claude"):
        yield f"{folder}/.claude", _CLAUDE
    else:
        yield from ((f"{folder}/.claude/{name}", _CLAUDE) for name in ("settings.json", "settings.local.json"))
    yield f"{folder}/.mcp.json", _CLAUDE


def _hooks_folder(folder: str) -> str | None:
    """The top of the `core.hooksPath` folder, if that is in the work tree. Husky's `.husky/_` runs its parent."""
    try:
        with open(os.open(f"{folder}/.git/config", os.O_RDONLY | os.O_NONBLOCK), errors="replace") as file:
            found = re.search(r'(?im)^\s*hookspath\s*=\s*"?([^"\n#;]+)', file.read(1 << 20))
    except (OSError, TypeError):
        return None
    path = os.path.normpath(os.path.join(folder, found.group(1).strip())) if found else folder
    if folder not in parents(path):
        return None
    return path.removesuffix("/_") if path.endswith("/.husky/_") else path
