"""A worker's copy of `.claude.json`: the lead's account and servers, and of its projects only this one's choices."""

import os

from confine import files
from confine.agents.claude.settings import Json, table
from confine.policy.guards import find_repository
from confine.policy.places import Places

_ABOUT_OTHER_PROJECTS = ("projects", "githubRepoPaths")
_CHOICES = ("allowedTools", "mcp", "enabledMcp", "disabledMcp", "has")
_ABOUT_KEYS = ("primaryApiKey", "customApiKeyResponses")
"""A key from signing in to the Console, and the ends of the keys that the user has approved."""


def without_keys(copy: Json) -> Json:
    return {name: value for name, value in copy.items() if name not in _ABOUT_KEYS}


class Account:
    def __init__(self, places: Places, users_folder: str) -> None:
        self._places = places
        self._real = files.load(places.claude_json, Json) or {}
        projects = table(self._real, "projects")
        entries = [table(projects, key) for key in self._keys(users_folder)] if projects else []
        self._project = {key: value for entry in entries for key, value in entry.items() if key.startswith(_CHOICES)}
        servers = {name: server for entry in entries for name, server in table(entry, "mcpServers").items()}
        self._project |= {"mcpServers": servers} if servers else {}

    @property
    def servers(self) -> Json:
        return table(self._real, "mcpServers") | table(self._project, "mcpServers")

    def copy_for(self, folder: str) -> Json:
        copy = {key: value for key, value in self._real.items() if key not in _ABOUT_OTHER_PROJECTS}
        return copy | ({"projects": dict.fromkeys(self._keys(folder), self._project)} if self._project else {})

    def past_first_run(self, copy: Json, folder: str, api_key: str | None) -> Json:
        """With Claude's opening questions answered as starting the worker answered them: it asks none when headless."""
        trusted = self._project | {"hasTrustDialogAccepted": True, "hasCompletedProjectOnboarding": True}
        answers: Json = {"hasCompletedOnboarding": True, "projects": dict.fromkeys(self._keys(folder), trusted)}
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
