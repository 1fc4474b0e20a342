"""The MCP servers of a Claude worker: the project's, and of the user's own only those that are named.

The user's come from `.claude.json`, from plugins, and from their account at claude.ai, which calls them connectors.
"""

import re
import shlex
from collections.abc import Iterable, Iterator

from confine.agents import mcp_servers
from confine.agents.claude import settings
from confine.agents.claude.account import Account
from confine.agents.claude.plugins import Plugin
from confine.agents.reading import Json, table
from confine.model.paths import parents
from confine.model.profile_spec import ProfileSpec

_CONNECTOR = "claude.ai "
_NOT_GIVEN = "crew has not given this MCP server to the worker. The user can name it under mcp_servers in a profile."


def of_user(account: Account, plugins: Iterable[Plugin]) -> Json:
    of_plugins = {name: entry for plugin in plugins for name, entry in plugin.servers.items()}
    return account.servers | of_plugins | {name: {} for name in account.connectors}


class Servers:
    def __init__(
        self, account: Account, plugins: Iterable[Plugin], profile_spec: ProfileSpec, folder: str, *, is_driven: bool
    ) -> None:
        """Only a Claude that `is_driven` by crew gets `settings`. Any other gets all connectors, or none."""
        self._profile_spec = profile_spec
        self._users = of_user(account, plugins)
        self.given = mcp_servers.given(self._users, profile_spec)
        listed: Json = {}
        for above in reversed((folder, *parents(folder))):
            listed |= table(settings.load(f"{above}/.mcp.json"), "mcpServers")
        self.of_project = {name: listed[name] for name in mcp_servers.offered(listed)}
        self._crews_own = sorted(listed.keys() - self.of_project.keys())
        self._connectors = [name for name in profile_spec.mcp_servers if name.startswith(_CONNECTOR) and is_driven]
        self._has_connectors = "*" in profile_spec.mcp_servers or bool(self._connectors)

    @property
    def turned_off(self) -> list[str]:
        """Those that Claude finds by itself, although they are not in the worker's `.claude.json`."""
        found = (name for name in self._users if name.startswith(("plugin:", _CONNECTOR)) and name not in self.given)
        return [*found, *self._crews_own]

    @property
    def variables(self) -> dict[str, str]:
        return {} if self._has_connectors else {"ENABLE_CLAUDEAI_MCP_SERVERS": "false"}

    def settings(self) -> Json:
        """Not every connector or plugin's server can be known beforehand, so a hook refuses the tools of the rest."""
        if "*" in self._profile_spec.mcp_servers:
            return {}
        # A tool is named mcp__SERVER__TOOL, with an underscore for each of the server's other characters.
        names = (*self.given, *self._connectors, *self.of_project)
        spared = "|".join(re.sub(r"[^A-Za-z0-9-]+", "_+", name).removesuffix("_+") + "_{2}" for name in names) or "$"
        refusal = {"type": "command", "command": f"echo {shlex.quote(_NOT_GIVEN)} >&2; exit 2"}
        guard = {"matcher": f"^mcp__(?!{spared})(claude_ai|plugin)_", "hooks": [refusal]}
        return {"hooks": {"PreToolUse": [guard]}} | (
            {} if self._has_connectors else {"disableClaudeAiConnectors": True}
        )

    def warnings(self) -> Iterator[str]:
        return mcp_servers.warnings(
            self._profile_spec.mcp_servers, {*mcp_servers.offered(self._users), *self._connectors}
        )
