"""Who may open Claude's stored sign-in. crew itself never opens it: a subscription's token must not pass through it."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator

from confine.agents.base import Setting
from confine.agents.claude.rules import own_config
from confine.model.profile import Access, Rule
from confine.model.shape import Shape

_FILE = ".credentials.json"
_LOCKS = (".storage-write.lock", ".oauth_refresh.lock")
_FOLDER_VARIABLE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
_ABOUT = "your Claude sign-in"
_SHARED = "shared, so that a token refresh reaches everyone"
_ENGINE_ONLY = "only Claude's own process may open its sign-in, and none of its tools"
_CLOSED = "only a Claude that crew starts gets your sign-in, unless the profile has sign_in = true"


def is_claude(program: str, setting: Setting) -> bool:
    """Whether a command runs the `claude` on PATH. Another file of that name may be a script that a worker wrote."""
    if "/" not in program:
        return program == "claude"
    installed = shutil.which("claude", path=setting.places.env.get("PATH"))
    named = os.path.join(setting.folder, program)
    return installed is not None and os.path.realpath(installed) == os.path.realpath(named)


class SignIn:
    def __init__(self, setting: Setting, shape: Shape, *, runs_claude: bool) -> None:
        self._setting = setting
        self._config = setting.places.config
        self.is_given = runs_claude or shape.sign_in
        self.is_kept_from_tools = runs_claude and not shape.sign_in

    def rules(self) -> Iterator[Rule]:
        """They cover names by their start, because Claude saves through a temp file beside the real one."""
        for path in (f"{self._config}/{name}" for name in (_FILE, *_LOCKS)):
            if self.is_kept_from_tools:
                yield Rule(path, Access.WRITE, _ENGINE_ONLY, prefix=True, by_name=True, about=_ABOUT, engine_only=True)
            elif self.is_given:
                yield Rule(path, Access.WRITE, _SHARED, prefix=True, by_name=True)
            else:
                yield Rule(path, Access.CLOSED, _CLOSED, prefix=True, by_name=True, about=_ABOUT, locked=True)

    def denied_tools(self) -> list[str]:
        """Claude's file tools run in its own process, where the sandbox can't tell them from its sign-in code.

        Claude applies a Read rule to every tool that reads and an Edit rule to every tool that writes, through links
        too. A character that means something in a rule is replaced by a wildcard.
        """
        if not self.is_kept_from_tools:
            return []
        patterns = (re.sub(r"[^A-Za-z0-9/._-]+", "*", f"{self._config}/{name}") for name in (_FILE, *_LOCKS))
        return [f"{tool}(/{pattern}*)" for pattern in patterns for tool in ("Read", "Edit")]

    def before_commands(self, secrets: Iterable[str], *, has_key: bool) -> bytes:
        """The lines that Claude's shell runs before each command. Claude drops only a subscription's token itself."""
        lines = [f"unset {name}" for name in secrets]
        if has_key:  # a Claude that a command starts would look for the sign-in, and be flagged
            lines.append(f'export {_FOLDER_VARIABLE}="${{TMPDIR:-/tmp}}/claude-sign-in"')
        return "".join(f"{line}\n" for line in lines).encode() if self.is_kept_from_tools else b""

    def variables(self, *, has_key: bool, is_relayed: bool) -> dict[str, str]:
        """Says where Claude looks for its sign-in, when that is not its config folder.

        If its calls to Anthropic are relayed, it finds none, or the subscription's token could pass through the keeper.
        """
        places, private_names = self._setting.places, self._setting.held.private_names
        if is_relayed or (not self.is_given and (has_key or not os.path.exists(f"{self._config}/{_FILE}"))):
            # Claude looks even when it has a key. A script that runs it with one must not be flagged for that.
            return {_FOLDER_VARIABLE: f"{own_config(self._setting)}/own-sign-in"}
        if private_names:
            return {}
        # The config folder has been moved, and the sign-in stays. Empty, this picks the usual Keychain item.
        usual = places.env.get("CLAUDE_CONFIG_DIR", "") if sys.platform == "darwin" else self._config
        return {_FOLDER_VARIABLE: places.env.get(_FOLDER_VARIABLE, usual)}
