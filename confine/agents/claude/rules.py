"""Claude's config folder as a worker sees it: what is closed, what is shared and what is its own."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import partial

from confine.agents.claude import settings
from confine.agents.claude.references import References
from confine.model.paths import within
from confine.model.profile import Access, Rule
from confine.policy.closing import closed
from confine.policy.places import Places
from confine.policy.session import Session

SHARED = (
    "settings.json", "settings.local.json", "CLAUDE.md", "rules", "agents", "commands", "skills", "plugins", "hooks",
    "output-styles", "workflows", "local",
)  # fmt: skip
_KEEP_STATE = ("plugins", "hooks")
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


def own(places: Places, session: Session, private: str) -> Iterator[Rule]:
    """What a Claude worker has in place of the closed config folder."""
    config, copy = places.config, f"{private}/config"
    named = partial(Rule, by_name=True)
    yield named(config, Access.PRIVATE, "the rest of Claude's state is the worker's own", copy, locked=True)
    if not within(places.claude_json, config):
        yield Rule(places.claude_json, Access.PRIVATE, "a copy without other projects", f"{copy}.json", locked=True)
    yield named(session.transcript, Access.WRITE, "the worker's own transcript", busy=True)
    yield named(session.side_folder, Access.WRITE, "its subagents' transcripts and large results")
    for name in SHARED:
        yield _shared(f"{config}/{name}", is_program=name in _KEEP_STATE)
    for name in PER_CONVERSATION:
        reason = "other conversations' edits, plans and tasks"
        yield named(f"{config}/{name}", Access.OWN, reason, f"{copy}/{name}", own_mark=session.id)
    for name in LEAD_STATE:  # not by name: nothing in them is refused, and each of Claude's commands reads from one
        yield Rule(f"{config}/{name}", Access.PRIVATE, "the lead's live state is out of reach", f"{copy}/{name}")


def referred_to(places: Places, references: References) -> Iterator[Rule]:
    """The rest of the config folder is hidden, except for what the settings name."""
    hidden = ("projects", "history", ".", *PER_CONVERSATION, *LEAD_STATE)
    for path in sorted(references.programs | references.documents):
        name = os.path.relpath(path, places.config).partition("/")[0]
        top = f"{places.config}/{name}"
        if not within(path, places.config) or name.startswith(hidden):
            continue
        if name not in SHARED:
            is_whole = path in references.programs or os.path.islink(top)
            yield _shared(top if is_whole else path, is_program=path in references.programs)
        is_in_a_copy = _is_plain_folder(top) and (name == "hooks" or name not in SHARED)
        if is_in_a_copy and path in references.programs and os.path.isfile(path):
            yield Rule(path, Access.READ, "the lead's Claude would run what is written here", about=_SETTINGS)


def linked_settings(places: Places, rules: Iterable[Rule]) -> Iterator[str]:
    for rule in rules:
        if within(rule.path, places.config) and rule.access in (Access.READ, Access.COPY):
            yield from filter(os.path.islink, (rule.path, *_entries(rule.path)))


def _shared(path: str, *, is_program: bool) -> Rule:
    if is_program and _is_plain_folder(path):
        return Rule(path, Access.COPY, "the lead's hooks and plugins run, and what they write stays the worker's own")
    return Rule(path, Access.READ, "the lead's settings are shared, read-only", about=_SETTINGS, by_name=True)


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _entries(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError:
        return []
