"""What the user's Codex hooks, instructions and given MCP servers need from outside a worker's own Codex home."""

import os
from collections.abc import Iterator

from confine import files
from confine.agents import hook_code, instructions
from confine.agents.base import Setting
from confine.agents.codex import home
from confine.agents.codex.sign_in import Json, table
from confine.model.paths import within
from confine.model.profile import Access, Rule

_NEVER = ("sessions/", "archived_sessions/", "memories/", "shell_snapshots/", "auth.json", "config.toml")


class Hooks:
    def __init__(self, setting: Setting, users: Json, workers: Json) -> None:
        """`users` and `workers` are the two configs."""
        self._setting, places = setting, setting.places
        self._real = home.of_user(places)
        self._hooks = table(users, "hooks")
        servers = table(workers, "mcp_servers")
        lines = list(hook_code.commands([self._hooks, files.load(f"{self._real}/hooks.json", Json), servers]))
        self.variables = hook_code.variables_in(lines) | set(_variables_of(servers))
        """Those that its hooks and servers name."""
        self._code = hook_code.HookCode(
            places.home, self._real, {**places.env, "HOME": places.home, "CODEX_HOME": self._real}
        )
        self._code.add_folder(f"{self._real}/hooks")
        for line in (*lines, f'"{workers.get("model_instructions_file", "")}"'):
            self._code.follow(line, setting.spec.source_folder)

    @property
    def config(self) -> Json:
        """Codex trusts a hook by the path of the file that lists it, and silently skips one that it does not trust."""
        setting = self._setting
        own = home.of_worker(setting.places) if setting.held.private_names else home.backing(setting.private)
        state = table(self._hooks, "state")
        moved = {own + key.removeprefix(self._real): state[key] for key in state if within(key, self._real)}
        return self._hooks | {"state": state | moved}

    @property
    def outside(self) -> list[str]:
        setting = self._setting
        skills = filter(os.path.isdir, [f"{setting.places.home}/.agents/skills"])
        paths = map(os.path.realpath, self._code.files)
        named = {path for path in (*self._code.files, *paths) if not within(path, self._real)}
        return sorted({*named, *skills, *instructions.above(setting, ("AGENTS.md", "AGENTS.override.md"))})

    def rules(self) -> Iterator[Rule]:
        """The user's folder of hooks is the worker's own, with only their code in it."""
        setting, hooks = self._setting, f"{self._real}/hooks"
        if os.path.isdir(hooks) and not os.path.islink(hooks):
            reason = "hooks' logs may hold your conversations, so the worker has its own"
            yield Rule(hooks, Access.PRIVATE, reason, f"{setting.private}/codex-hooks", by_name=True)
        for path in sorted(self._code.files):
            if within(path, self._real) and not os.path.relpath(path, self._real).startswith(_NEVER):
                yield Rule(path, Access.READ, "your Codex runs this", about="one of your Codex hooks", by_name=True)
        if os.path.islink(hooks):
            yield Rule(hooks, Access.READ, "a link to your Codex hooks", by_name=True)
        logs = self._code.private_logs(setting.private, (setting.folder, setting.spec.source_folder, self._real))
        yield from logs


def _variables_of(servers: Json) -> Iterator[str]:
    for name in servers:
        entry = table(servers, name)
        listed = entry["env_vars"] if isinstance(entry.get("env_vars"), list) else []
        yield from map(str, (*listed, entry.get("bearer_token_env_var"), *table(entry, "env_http_headers").values()))
