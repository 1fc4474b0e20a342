"""Claude's config folder as a worker sees it: what is closed, what is shared and what is its own."""

import glob
import os
from collections.abc import Container, Iterable, Iterator
from functools import partial

from msgspec import structs

from confine.agents import instructions
from confine.agents.base import Setting
from confine.agents.claude import settings
from confine.model.paths import parents, within
from confine.model.profile import Access, Rule
from confine.policy.closing import closed
from confine.policy.places import Places
from confine.policy.session import Session

_SHARED = ("CLAUDE.md", *settings.PROSE_FOLDERS, "workflows", "local")
PER_CONVERSATION = ("file-history", "plans", "tasks", "todos", "session-env", "paste-cache", "image-cache")
LEAD_STATE = ("sessions", "shell-snapshots", "backups", "debug", "jobs", "teams")
_PROMPTS = "every prompt that you have typed into Claude"
_SETTINGS = "your Claude's own settings and instructions"
_CLAUDE_ONLY = "Claude's sign-in and state are for Claude workers only"


def closed_to_all(places: Places, folder: str) -> Iterator[Rule]:
    yield Rule(places.projects, Access.CLOSED, "other conversations and their memory", locked=True, conversations=True)
    yield Rule(places.history, Access.CLOSED, "every prompt that the lead has typed", locked=True, about=_PROMPTS)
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
    return setting.places.config if setting.held.private_names else f"{setting.private}/config"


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
