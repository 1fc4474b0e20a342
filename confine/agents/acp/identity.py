"""Works out which program an ACP command line runs, and refuses adapters for Claude Code and Codex."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence

from confine.model.errors import Refused
from confine.policy.refusals import codex_not_allowed

_CLAUDE_ADAPTER = re.compile(r"claude-(code|agent)-acp|acp-claude|(^|/)claude$")
_CODEX = re.compile(r"codex-acp|acp-extension-codex|@openai/codex|(^|/)codex(\.js|@[^/]*)?$")
_SHELLS = ("sh", "bash", "dash", "zsh")
_LAUNCHERS = ("env", "exec", "node", "npx", "npm", "pnpx", "pnpm", "dlx", "yarn", "bun", "bunx", "x", "uvx")
"""Words that only stand before the program."""


def split(line: str | None) -> list[str]:
    try:
        words = shlex.split(line or "")
        problem = "The acp engine needs an agent's command"
    except ValueError as error:
        words, problem = [], f"The agent's command can't be read ({error})"
    if not words:
        raise Refused("engine_missing", f"{problem}.", "Give one like this: --agent 'gemini --acp'")
    return words


def program_of(words: Sequence[str]) -> str:
    """The word that names the program or its package. Its own arguments, such as a model's name, never do."""
    for position, word in enumerate(words):
        name, rest = os.path.basename(word), words[position + 1 :]
        if name in _SHELLS and len(rest) > 1 and re.fullmatch(r"-\w*c", rest[0]):
            return program_of(_loosely_split(rest[1]))
        if name not in _LAUNCHERS and not word.startswith("-") and not re.match(r"\w+=", word):
            return word
    return ""


def real_path(word: str, path: str | None) -> str:
    """Where a program leads, since a link may give it another name."""
    found = shutil.which(word, path=path) or word
    return os.path.realpath(found) if os.path.isfile(found) else word


def check_command(words: Sequence[str], path: str | None) -> None:
    _check_words(words)
    if len(words) > 2 and words[1] == "-c":  # sh -c 'npx …'
        _check_words(_loosely_split(words[2]))
    for program in (words[0], *(word for word in words[1:] if "/" in word)):
        _check_words([real_path(program, path)])


def check_greeting(names: str, has_claude_extension: bool) -> None:
    """Recognise a refused engine from what it says in its handshake."""
    if "codex" in names.lower():
        raise codex_not_allowed()
    if "claude" in names.lower() or has_claude_extension:
        raise _wraps_claude(names.strip() or "The agent")


def _check_words(words: Iterable[str]) -> None:
    for position, word in enumerate(words):
        if position and word in ("claude", "codex"):  # later in the line, it may be a model's name
            continue
        if _CODEX.search(word.lower()):
            raise codex_not_allowed()
        if _CLAUDE_ADAPTER.search(word.lower()):
            raise _wraps_claude(word)


def _loosely_split(line: str) -> list[str]:
    return re.findall(r"""[^\s'"\\]+""", line)


def _wraps_claude(name: str) -> Refused:
    reason = f"{name} wraps Claude Code and can't take --session-id, so its transcript can't be told from the lead's."
    return Refused("adapter_wraps_claude", reason, "Use --engine claude.")
