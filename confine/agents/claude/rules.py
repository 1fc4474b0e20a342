"""What a Claude worker may touch in Claude's config folder and in a project's `.claude`."""

import glob
import os
import re
from collections.abc import Container, Iterable, Iterator
from functools import partial

from msgspec import structs

from confine.agents import instructions
from confine.agents.base import Setting
from confine.agents.claude import settings
from confine.model.denial import Denial
from confine.model.paths import parents, within
from confine.model.profile import Access, Rule
from confine.policy import mentions
from confine.policy.conversations import Session, is_session_id
from confine.policy.needs import closed
from confine.policy.places import Places

_SHARED = ("CLAUDE.md", *settings.PROSE_FOLDERS, "workflows", "local")
PER_CONVERSATION = ("file-history", "plans", "tasks", "todos", "session-env", "paste-cache", "image-cache")
LEAD_STATE = ("sessions", "shell-snapshots", "backups", "debug", "jobs", "teams")
_PROMPTS = "every prompt that you have typed into Claude"
_SETTINGS = "your Claude's own settings and instructions"
_CLAUDE_ONLY = "Claude's sign-in and state are for Claude workers only"
_REASON = "the lead's Claude would run what is written here"
_NOTES = ("agent-memory", "agent-memory-local", "plans")
_HOOKS_STATE = ("logs", "data", "cache", "state", "tmp")
_MADE_IN_PASSING = ("/.cache", "/.config", "/.config/anthropic", "/.config/git", "/.claude/.cc-writes")
_BESIDE_PROJECTS = re.compile(r"/(x{100,}|[A-Za-z0-9-]+\.[0-9a-f]{16}(/connector-downloads)?)")
"""It tries how long a name may be, and looks for files that connectors downloaded. No project's name has a dot."""


def closed_to_all(places: Places, folder: str) -> Iterator[Rule]:
    yield Rule(places.projects, Access.CLOSED, "other conversations and their memory", locked=True, conversations=True)
    yield Rule(places.history, Access.CLOSED, "workers are kept from the lead's prompts", locked=True, about=_PROMPTS)
    yield Rule(places.config, Access.CLOSED, _CLAUDE_ONLY, locked=True, about="your Claude sign-in and state")
    if not within(places.claude_json, places.config):
        yield Rule(places.claude_json, Access.CLOSED, _CLAUDE_ONLY, locked=True, about="your Claude sign-in and state")
    for found in settings.in_force(places, folder):
        memory = found.get("autoMemoryDirectory")
        if isinstance(memory, str) and memory.startswith(("/", "~/")) and "\0" not in memory:
            about = "what your Claude remembers about your projects"
            yield from closed(places.expand(memory, "/"), "the lead's auto memory", about=about, locked=True)
    usual = f"{places.home}/.claude"
    if os.path.realpath(usual) != places.config:
        yield from closed(
            usual,
            "another Claude config folder, with its conversations",
            about="your other Claude conversations",
            locked=True,
        )
    for copy in glob.glob(glob.escape(f"{usual}.json") + "*"):
        if copy != places.claude_json and not copy.endswith(".lock"):
            yield from closed(
                copy, "a copy of Claude's record of the lead's projects", about="a list of your projects", locked=True
            )


def own(places: Places, session: Session, private: str, copied: Container[str]) -> Iterator[Rule]:
    """What a Claude worker has in place of the closed config folder. Of the `copied` files it has private versions."""
    config, copy = places.config, f"{private}/config"
    named = partial(Rule, by_name=True)
    yield named(config, Access.PRIVATE, "the rest of Claude's state is the worker's own", copy, locked=True)
    if not within(places.claude_json, config):
        yield Rule(places.claude_json, Access.PRIVATE, "a copy without other projects", f"{copy}.json", locked=True)
    yield named(session.transcript, Access.WRITE, "the worker's own transcript", busy=True)
    yield named(session.side_folder, Access.WRITE, "its subagents' transcripts and large results")
    for name in (*_SHARED, *settings.USERS_FILES):
        if f"{config}/{name}" not in copied:
            yield _shared(f"{config}/{name}")
    for name in PER_CONVERSATION:
        reason = "other conversations' edits, plans and tasks"
        yield named(f"{config}/{name}", Access.OWN, reason, f"{copy}/{name}", own_mark=session.id)
    for name in LEAD_STATE:  # not by name: nothing in them is refused, and each of Claude's commands reads from one
        yield Rule(f"{config}/{name}", Access.PRIVATE, "the lead's live state is out of reach", f"{copy}/{name}")


def own_config(setting: Setting) -> str:
    """The name under which the worker finds its private config folder."""
    return setting.seen_as(setting.places.config, f"{setting.private}/config")


def can_give(places: Places, path: str) -> bool:
    """Whether a path is in the config folder, in a part that holds no conversations and is not shared anyway."""
    top = os.path.relpath(path, places.config).partition("/")[0]
    is_kept = top.startswith((".", "projects", "history")) or top in (*PER_CONVERSATION, *LEAD_STATE)
    is_data = within(path, f"{places.config}/plugins/data") or within(path, f"{places.config}/plugins/store")
    return within(path, places.config) and not (is_kept or is_data or top in (*_SHARED, *settings.USERS_FILES))


def referred_to(places: Places, paths: Iterable[str]) -> Iterator[Rule]:
    """The rest of the config folder is hidden, except for what the settings name."""
    given = {path for path in paths if can_give(places, path)}
    for path in sorted(given):
        if given.isdisjoint(parents(path)):
            # A folder is mounted, so that its many files are read at full speed.
            yield structs.replace(_shared(path), by_name=not os.path.isdir(path))


def linked_settings(places: Places, copied: Container[str]) -> Iterator[str]:
    """The links in the config folder that really are settings. A link to any other place opens nothing."""
    for path in (f"{places.config}/{name}" for name in (*_SHARED, *settings.USERS_FILES)):
        if os.path.islink(path) and path not in copied and not within(places.home, os.path.realpath(path)):
            yield path
        yield from instructions.links_in(path)


def _shared(path: str) -> Rule:
    return Rule(path, Access.READ, "the lead's settings are shared, read-only", about=_SETTINGS, by_name=True)


def guard_rules(places: Places, folder: str) -> Iterator[Rule]:
    """What the user's Claude would run from a folder, and from the packages in it that have settings of their own."""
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
    for name in _NOTES:
        if not os.path.islink(f"{own}/{name}"):
            yield Rule(f"{own}/{name}", Access.WRITE, "its plans and its subagents' notes, of which Claude runs none")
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


class Routine:
    """The blocked probes that are Claude's own housekeeping."""

    def __init__(self, places: Places, session: Session, *, attached: bool = False) -> None:
        self._cleared_in = session.project if attached else None
        self._projects = places.projects
        self._exact = {places.projects, places.history, f"{places.projects}/.cloud-memory-backups", session.project}
        self._exact.add(f"{session.project}/.session-aliases")
        self._trees = [f"{places.config}/plugins", f"{session.project}/memory", *places.in_home(".config/anthropic")]
        self._trees += places.in_home("Library/Caches/claude-cli-nodejs")  # its logs on macOS, which no variable moves
        self._trees.append(f"{places.home}/.claude/state")  # it looks there even if its config folder is elsewhere
        self._write_prefixes = (f"{places.claude_json}.", f"{places.config}.lock", f"{places.config}/settings.json")
        """It moves old choices into the settings by itself, and saves there what a person picks in its interface."""

    def covers(self, denial: Denial) -> bool:
        path = denial.path
        return (
            path in self._exact
            or _BESIDE_PROJECTS.fullmatch(path.removeprefix(self._projects)) is not None
            or any(within(path, tree) for tree in self._trees)
            or (denial.operation == "mkdir" and path.endswith(_MADE_IN_PASSING))
            or (denial.operation in ("write", "mkdir") and path.startswith(self._write_prefixes))
            or self._is_after_clear(denial.stopped_at or path)
        )

    def _is_after_clear(self, path: str) -> bool:
        """A person has typed /clear, and Claude looks for the files of a conversation that never comes to be."""
        folder, name = os.path.split(path.removesuffix(".jsonl"))
        exists = any(os.path.lexists(f"{folder}/{name}{ending}") for ending in ("", ".jsonl"))
        return folder == self._cleared_in and is_session_id(name) and not exists
