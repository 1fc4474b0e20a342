"""Reads what Claude Code's settings say, and which commands they would have it run."""

import glob
import os
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

from confine import files
from confine.agents import hook_code
from confine.agents.reading import Json, table
from confine.model.credentials import without_logins
from confine.policy import mentions
from confine.policy.places import Places

USERS_FILES = ("settings.local.json", "settings.json")
PROSE_FOLDERS = ("commands", "agents", "skills", "rules", "output-styles")
_PROJECT_FILES = (".claude/settings.local.json", ".claude/settings.json")
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
_PREFERENCES = "/Library/Managed Preferences"
_HELPERS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper")
INTERFACE_VARIABLES = {"DISABLE_INSTALLATION_CHECKS": "1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1"}
"""Claude's interface would tend the user's installation, which the sandbox would block and flag."""
_MAKE_WORKTREE = (
    'made=$(mktemp -d "${TMPDIR:-/tmp}/agent-XXXXXXXX") && '
    'git worktree add -q -b "worktree-${made##*/}" "$made" >&2 && echo "$made"'
)
WORKTREE_HOOK = {"WorktreeCreate": [{"hooks": [{"type": "command", "command": _MAKE_WORKTREE}]}]}
"""Claude makes no worktree by itself where `.git/commondir` exists, and in a checkout that file is a guard."""


def load(path: str) -> Json:
    text = mentions.text_of(path).removeprefix("\ufeff")
    return files.decode(os.fsencode(text), Json) or {}


def is_garbled(path: str) -> bool:
    """Claude passes over such a file, and crew can't tell which parts of it are secret."""
    text = mentions.text_of(path).removeprefix("\ufeff")
    return bool(text.strip()) and files.decode(os.fsencode(text), Json) is None


def managed(places: Places) -> list[Json]:
    """The organisation's, strongest first."""
    drop_ins = sorted(glob.glob(f"{glob.escape(_MANAGED)}/managed-settings.d/*.json"), reverse=True)
    in_files = [load(path) for path in (*drop_ins, f"{_MANAGED}/managed-settings.json")]
    of_device = next(filter(None, map(_preferences, (f"{_PREFERENCES}/{places.env.get('USER')}", _PREFERENCES))), {})
    counts_files = not of_device or of_device.get("managedSourcesBehavior") == "merge"
    # The worker's Claude fetches these anew. The user's copy may be stale, so it sets nothing and displaces nothing.
    of_server = {key: value for key, value in load(f"{places.config}/remote-settings.json").items() if key != "env"}
    return [of_server, of_device, *(in_files if counts_files else ())]


def _preferences(folder: str) -> Json:
    """What a Mac's device management has set."""
    path = f"{folder}/com.anthropic.claudecode.plist"
    if not os.path.isfile(path):
        return {}
    import plistlib
    from xml.parsers.expat import ExpatError

    with suppress(OSError, ValueError, ExpatError), open(path, "rb") as file:
        return table(plistlib.load(file))
    return {}


def of_user(places: Places) -> list[Json]:
    """Those that no worker can change."""
    return [*managed(places), *_own(places)]


def _own(places: Places) -> list[Json]:
    return [load(f"{places.config}/{name}") for name in USERS_FILES]


def for_worker(users: Json, variables: Collection[str], *, signs_in: bool) -> Json:
    """One of the user's files without its secrets. `variables` are those that the worker gets as they are."""
    left_out = ("mcpServers", *(() if signs_in else _HELPERS))
    copy = {key: value for key, value in users.items() if key not in left_out}
    if "env" in copy:
        copy["env"] = {name: value for name, value in table(users, "env").items() if name in variables}
    if "extraKnownMarketplaces" in copy:
        copy["extraKnownMarketplaces"] = without_url_logins(table(users, "extraKnownMarketplaces"))
    return copy


def without_url_logins(found: Json) -> Json:
    def cleaned(value: object) -> object:
        if isinstance(value, dict):
            return without_url_logins(value)
        return without_logins(value) if isinstance(value, str) else value

    return {key: cleaned(value) for key, value in found.items()}


def of_project(folder: str) -> list[Json]:
    return [load(f"{folder}/{name}") for name in _PROJECT_FILES]


def in_force(places: Places, folder: str) -> list[Json]:
    """Strongest first."""
    return [*managed(places), *of_project(folder), *_own(places)]


def makes_worktrees(places: Places, folder: str) -> bool:
    """Whether a hook of the user's or the project's does."""
    return any(table(found, "hooks").get("WorktreeCreate") for found in in_force(places, folder))


def commands(settings: object) -> Iterator[str]:
    """The command lines of hooks, the status line, helpers and MCP servers, however deep they lie."""
    return hook_code.commands(settings, (*_HELPERS, "headersHelper"))


def variables(places: Places, folder: str) -> dict[str, str]:
    """What a command in the settings can use to spell a path."""
    return {**places.env, "HOME": places.home, "CLAUDE_CONFIG_DIR": places.config, "CLAUDE_PROJECT_DIR": folder}


def uses_own_sandbox(settings: list[Json]) -> bool:
    """Whether Claude's Bash sandbox is on. If that can't nest, every command fails."""
    switches = [table(found, "sandbox") for found in settings]
    return next((switch["enabled"] is True for switch in switches if "enabled" in switch), False)


def for_interface(worker: str, session_id: str) -> Json:
    """The settings under which Claude's own interface opens on a worker's conversation."""
    # /clear and /branch move to a new id, whose transcript the sandbox refuses. Claude would go on, and save nothing.
    advice = f"crew can't save this new conversation. Leave with /exit; to start afresh, run: crew send {worker} /clear"
    same_session = shlex.quote(f'"session_id" *: *"{session_id}"')
    guard = {"type": "command", "command": f"grep -q {same_session} || {{ echo {shlex.quote(advice)} >&2; exit 2; }}"}
    return {
        "skipDangerousModePermissionPrompt": True,  # it warns against running without a sandbox
        "disableAgentView": True,  # that would move the conversation to a process that crew does not keep
        "enableAllProjectMcpServers": True,  # as they are without the interface, unless the user has turned one off
        "hooks": {"UserPromptSubmit": [{"hooks": [guard]}]},
    }
