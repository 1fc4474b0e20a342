"""A worker's copy of `.claude.json`: the account without keys, this project's choices, and named MCP servers."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator

from confine import files
from confine.agents import mcp_servers
from confine.agents.claude import settings
from confine.agents.claude.plugins import Plugin
from confine.agents.reading import Json, listed, table
from confine.model.paths import parents
from confine.model.profile_spec import ProfileSpec
from confine.policy.guards import find_repository
from confine.policy.places import Places

_LEFT_OUT = ("projects", "githubRepoPaths", "mcpServers", "env", "primaryApiKey", "customApiKeyResponses")
"""The last two are a key from signing in to the Console, and the ends of the keys that the user has approved."""
_CHOICES = ("allowedTools", "mcp", "enabledMcp", "disabledMcp", "has")


class Account:
    def __init__(self, places: Places, users_folder: str) -> None:
        self._places = places
        self._real = files.load(places.claude_json, Json) or {}
        projects = table(self._real, "projects")
        entries = [table(projects, key) for key in self._keys(users_folder)] if projects else []
        self._project = {key: value for entry in entries for key, value in entry.items() if key.startswith(_CHOICES)}
        self._project.pop("mcpServers", None)
        servers = {name: server for entry in entries for name, server in table(entry, "mcpServers").items()}
        self._local_servers = servers

    @property
    def servers(self) -> Json:
        return table(self._real, "mcpServers") | self._local_servers

    @property
    def connectors(self) -> list[str]:
        """Those at claude.ai that the user's Claude has been connected to."""
        return listed(self._real.get("claudeAiMcpEverConnected"), str)

    @property
    def console_key(self) -> str | None:
        """None if the user has gone over to a subscription since, which Claude then prefers."""
        key, billing = self._real.get("primaryApiKey"), table(self._real, "oauthAccount").get("billingType")
        return key if isinstance(key, str) and "subscription" not in str(billing) else None

    @property
    def imports_approved(self) -> bool:
        return self._project.get("hasClaudeMdExternalIncludesApproved") is True

    def copy_for(self, folder: str, given: Collection[str], turned_off: Iterable[str]) -> Json:
        """Of the MCP servers in it, only those that are `given` stay."""

        def only_given(servers: Json) -> Json:
            return {"mcpServers": {name: entry for name, entry in servers.items() if name in given}}

        copy = {key: value for key, value in self._real.items() if key not in _LEFT_OUT}
        project = self._project | only_given(self._local_servers)
        project["disabledMcpServers"] = [*listed(project.get("disabledMcpServers"), str), *turned_off]
        return (
            copy
            | only_given(table(self._real, "mcpServers"))
            | {"projects": dict.fromkeys(self._keys(folder), project)}
        )

    @staticmethod
    def past_first_run(copy: Json, api_key: str | None) -> Json:
        """With Claude's opening questions answered as starting the worker answered them: it asks none when headless."""
        trusted = {"hasTrustDialogAccepted": True, "hasCompletedProjectOnboarding": True}
        projects = {key: project | trusted for key, project in copy["projects"].items()}
        answers: Json = {"hasCompletedOnboarding": True, "projects": projects}
        if api_key:
            answers["customApiKeyResponses"] = {"approved": [api_key.strip()[-20:]], "rejected": []}
        return copy | answers

    def _keys(self, folder: str) -> list[str]:
        """Claude files a project under its repository's main work tree, or else under the folder. The last counts."""
        repository = find_repository(self._places, folder)
        if repository is None:
            return [folder]
        main = (
            os.path.dirname(repository.common) if os.path.basename(repository.common) == ".git" else repository.common
        )
        return list(dict.fromkeys([folder, repository.top, main]))


# The MCP servers of a Claude worker: the project's, and of the user's own only those that are named.
#
# The user's come from `.claude.json`, from plugins, and from their account at claude.ai, which calls them connectors.

_CONNECTOR = "claude.ai "
_NOT_GIVEN = "crew has not given this MCP server to the worker. The user can name it under mcp_servers in a profile."


def servers_of_user(account: Account, plugins: Iterable[Plugin]) -> Json:
    of_plugins = {name: entry for plugin in plugins for name, entry in plugin.servers.items()}
    return account.servers | of_plugins | {name: {} for name in account.connectors}


class Servers:
    def __init__(
        self, account: Account, plugins: Iterable[Plugin], profile_spec: ProfileSpec, folder: str, *, is_driven: bool
    ) -> None:
        """Only a Claude that `is_driven` by crew gets `settings`. Any other gets all connectors, or none."""
        self._profile_spec = profile_spec
        self._users = servers_of_user(account, plugins)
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
