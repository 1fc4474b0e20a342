"""A worker's copy of `.claude.json`: the user's account without its keys, and only this project's choices."""

import os
from collections.abc import Collection, Iterable

from confine import files
from confine.agents.reading import Json, listed, table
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
