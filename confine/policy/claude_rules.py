"""Claude's config folder as a worker sees it: what is closed, what is shared and what is its own."""

import os
from collections.abc import Iterator
from typing import Any

from confine import files
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.policy.places import Places
from confine.policy.session import Session

SHARED = (
    "settings.json", "settings.local.json", "CLAUDE.md", "rules", "agents", "commands", "skills", "plugins", "hooks",
    "output-styles", "workflows", "local",
)  # fmt: skip
SIGN_IN = (".credentials.json", ".storage-write.lock", ".oauth_refresh.lock")
PER_CONVERSATION = ("file-history", "plans", "tasks", "todos", "session-env", "paste-cache", "image-cache")
LEAD_STATE = ("sessions", "shell-snapshots", "backups", "debug", "jobs", "teams")
_MANAGED_SETTINGS = "/etc/claude-code/managed-settings.json"


def config_rules(places: Places, session: Session | None, private: str) -> Iterator[Rule]:
    """Without a session, the worker is not Claude, and gets nothing of Claude's."""
    config, own = places.config, f"{private}/config"
    yield Rule(places.projects, Access.CLOSED, "other conversations and their memory", locked=True)
    yield Rule(places.history, Access.CLOSED, "every prompt that the lead has typed", locked=True)
    if session is None:
        for path in (config, places.claude_json):
            yield Rule(path, Access.CLOSED, "Claude's sign-in and state are for Claude workers only", locked=True)
        return
    yield Rule(config, Access.PRIVATE, "the rest of Claude's state is the worker's own", own, locked=True)
    if not within(places.claude_json, config):
        yield Rule(places.claude_json, Access.PRIVATE, "a copy without other projects", f"{own}.json", locked=True)
    yield Rule(session.transcript, Access.WRITE, "the worker's own transcript")
    yield Rule(session.side_folder, Access.WRITE, "its subagents' transcripts and large results")
    for name in SHARED:
        yield Rule(f"{config}/{name}", Access.READ, "the lead's settings are shared, read-only")
    for name in SIGN_IN:
        yield Rule(f"{config}/{name}", Access.WRITE, "shared, so that a token refresh reaches everyone", prefix=True)
    for name in PER_CONVERSATION:
        yield Rule(f"{config}/{name}", Access.OWN, "other conversations' edits, plans and tasks", f"{own}/{name}")
    for name in LEAD_STATE:
        yield Rule(f"{config}/{name}", Access.PRIVATE, "the lead's live state is out of reach", f"{own}/{name}")


def linked_settings(profile: Profile) -> Iterator[Rule]:
    """Keep settings that are linked from a dotfiles repository in view, and read-only even if that is the folder."""
    for shared in profile.rules:
        if shared.access is not Access.READ or os.path.dirname(shared.path) != profile.config:
            continue
        for link in filter(os.path.islink, (shared.path, *_entries(shared.path))):
            target = os.path.realpath(link)
            rule = profile.decide(target)
            exposed = rule.access is Access.PRIVATE and rule.path != target and not profile.is_locked(target)
            if os.path.exists(target) and (exposed or rule.access is Access.WRITE):
                yield Rule(target, Access.READ, "the lead's settings link here", guard=not exposed)


def uses_own_sandbox(places: Places, folder: str) -> bool:
    """Whether settings turn on Claude's Bash sandbox. If that can't nest, every command fails."""
    project = (f"{folder}/.claude/{name}" for name in ("settings.local.json", "settings.json"))
    for path in filter(os.path.isfile, (_MANAGED_SETTINGS, *project, f"{places.config}/settings.json")):
        sandbox = (files.load(path, dict[str, Any]) or {}).get("sandbox")
        if isinstance(sandbox, dict) and "enabled" in sandbox:
            return sandbox["enabled"] is True
    return False


def _entries(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError:
        return []
