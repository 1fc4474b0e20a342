"""What crew does for Gemini alone: its other secrets are kept from its commands, and its failing hooks are reported."""

import os
import shlex
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress

from confine import files
from confine.agents.instructions import copy_once
from confine.agents.protocol import Emit, Signal
from confine.agents.reading import Json, listed, table
from confine.agents.wording import FailureNotices
from confine.model import events

OTHER_SECRETS = ("GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN")
_OTHER_SIGN_INS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")
NOTES = "failed-hooks"
_MOST_BYTES = 2**20
_NOTING = """{{ crew_words=$( (
{command}
) 2>&1 >&3 ); crew_code=$?; }} 3>&1
printf %s "$crew_words" >&2
[ $crew_code = 0 ] || printf '%s %s (exit code %s)\\0' {event} "$crew_words" $crew_code >> {notes}
exit $crew_code"""
"""Gemini gets the hook's output and exit code as they are."""


def with_key_chosen(settings: Json, env: Mapping[str, str]) -> Json:
    """Left to itself, Gemini would take a base URL of the user's own for a gateway that needs no key."""
    if any(env.get(name) == "true" for name in _OTHER_SIGN_INS):
        return settings
    auth = {"selectedType": "gemini-api-key"} | table(settings, "security", "auth")
    return settings | {"security": table(settings, "security") | {"auth": auth}}


def give_login(real: str, own: str, settings: Json, env: Mapping[str, str]) -> None:
    """A worker's tools can read a Google login, so it has one only while its Gemini signs in with that.

    No rule can keep it to Gemini's own process, which saves each renewal in a new file and renames that.
    """
    chosen = table(settings, "security", "auth").get("selectedType")
    is_used = chosen == "oauth-personal" if chosen else env.get("GOOGLE_GENAI_USE_VERTEXAI") != "true"
    for name in ("oauth_creds.json", "google_accounts.json"):
        if is_used:
            copy_once(f"{real}/{name}", f"{own}/{name}")
        else:
            files.remove(f"{own}/{name}")


def instruction_files(settings: Json) -> list[str]:
    """The names that the user has chosen beside GEMINI.md."""
    chosen = table(settings, "context").get("fileName")
    names = [chosen] if isinstance(chosen, str) else listed(chosen, str)
    return [name for name in names if "/" not in name and name.endswith((".md", ".txt"))]


def with_secrets_hidden(settings: Json, secrets: Collection[str], others: Collection[str]) -> Json:
    """Once this is on, Gemini also hides every name that looks like a secret's, unless it is among the `others`."""
    own = table(settings, "security", "environmentVariableRedaction")
    blocked = listed(own.get("blocked"))
    allowed = [name for name in others if name not in blocked]
    redaction = {"enabled": True, "blocked": [*blocked, *secrets], "allowed": allowed}
    return settings | {"security": table(settings, "security") | {"environmentVariableRedaction": redaction}}


def noting_failures(settings: Json, notes: str) -> Json:
    """Gemini says nothing over ACP of a hook that fails, so each is wrapped to leave a note itself.

    `notes` is the file's path as the worker sees it.
    """
    for event, groups in table(settings, "hooks").items():
        for hook in (hook for group in listed(groups, dict) for hook in listed(group.get("hooks"), dict)):
            if isinstance(command := hook.get("command"), str):
                hook.setdefault("name", command)  # the user turns a hook off by its name, or else by its command
                hook["command"] = _NOTING.format(command=command, event=shlex.quote(event), notes=shlex.quote(notes))
    return settings


class HookReporter:
    """Passes Gemini's events on, with the new notes before the end of each tool call and turn."""

    def __init__(self, emit: Emit, notes: str) -> None:
        self._emit, self._notes = emit, notes
        self._offset = 0
        self._failures = FailureNotices()

    def emit(self, news: events.Event | Signal) -> None:
        if isinstance(news, events.ToolResult | events.TurnEnded):
            for note in filter(None, self._new_text().split("\0")):
                event, _, words = note.partition(" ")
                for notice in self._failures.of_hook(event, "failed", words):
                    self._emit(notice)
        self._emit(news)

    def _new_text(self) -> str:
        """The worker can put anything in the file's place."""
        with suppress(OSError), open(os.open(self._notes, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.seek(self._offset)
                text = file.read(_MOST_BYTES)
                self._offset += len(text)
                return text.decode(errors="replace")
        return ""
