"""What the lead's Claude would run from a worker's folder, and the parts of `.claude` that are only prose."""

import glob
import os
from collections.abc import Iterator

from confine.agents.claude import settings
from confine.model.profile import Access, Rule
from confine.policy import mentions
from confine.policy.places import Places

_REASON = "the lead's Claude would run what is written here"
_HOOKS_STATE = ("logs", "data", "cache", "state", "tmp")


def guard_rules(places: Places, folder: str) -> Iterator[Rule]:
    """For the folder, and for the packages in it that have Claude settings of their own."""
    pattern = glob.escape(folder)
    inner = [path for depth in ("*", "*/*") for path in glob.glob(f"{pattern}/{depth}/.claude")]
    for project in (folder, *(os.path.dirname(path) for path in inner if "/node_modules/" not in path)):
        yield from _of_project(places, project)
    for command in settings.commands(settings.of_user(places)):
        yield from _scripts(places, command, folder)
    # The user's settings may be links into a repository of dotfiles, and that may be the folder.
    for name in (*settings.USERS_FILES, "CLAUDE.md", "hooks", "plugins", "workflows", *settings.PROSE_FOLDERS):
        top = f"{places.config}/{name}"
        for path in filter(os.path.islink, (top, *glob.glob(f"{glob.escape(top)}/*"))):
            if os.path.exists(path) and os.path.realpath(path) != folder:
                yield _guard(path, "a file that your agent's settings link to")


def _of_project(places: Places, folder: str) -> Iterator[Rule]:
    own = f"{folder}/.claude"
    yield _guard(f"{folder}/.mcp.json", "the list of MCP servers that your Claude starts")
    # A name that is missing can't be mounted. In a read-only folder it can't be made either.
    yield _guard(own, "your project's Claude settings and hooks", watched=not os.path.isdir(own))
    if not os.path.isdir(own):
        return
    for name in settings.PROSE_FOLDERS:
        reason = "the worker may edit this, and the lead's Claude will follow it"
        yield Rule(f"{own}/{name}", Access.WRITE, reason, about=f"your project's Claude {name}", watched=True)
    yield Rule(f"{own}/worktrees", Access.WRITE, "its subagents' worktrees")
    for path in (*(f"{own}/{name}" for name in _HOOKS_STATE), *glob.glob(f"{glob.escape(own)}/*.log")):
        if not os.path.islink(path):
            yield Rule(path, Access.WRITE, "hooks keep their logs and state here, and Claude runs none of it")
    for path in (*glob.glob(f"{glob.escape(own)}/*"), *glob.glob(f"{glob.escape(own)}/hooks/*")):
        if os.path.islink(path) and os.path.basename(path) not in settings.PROSE_FOLDERS:
            yield _guard(path, "a file that your project's Claude settings link to")
    for command in settings.commands(settings.of_project(folder)):
        yield from _scripts(places, command, folder)


def _scripts(places: Places, command: str, folder: str) -> Iterator[Rule]:
    for script in mentions.scripts_in(command, folder, settings.variables(places, folder)):
        if not {"node_modules", ".venv", "venv"}.intersection(script.split("/")):  # installing must go on working
            yield _guard(script, "a script that your Claude runs as a hook")


def _guard(path: str, about: str, *, watched: bool = False) -> Rule:
    return Rule(path, Access.READ, _REASON, guard=True, about=about, watched=watched)
