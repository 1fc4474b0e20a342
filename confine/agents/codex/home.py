"""A worker's own Codex home. Codex keeps all conversations in shared databases, so none of the user's can be shown."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from confine import files
from confine.agents import hook_code, instructions, mcp_servers
from confine.agents.base import Setting
from confine.agents.codex.sign_in import API, CHATGPT_MODELS, SENT_WITH_CALLS, SignIn, chosen_provider
from confine.agents.reading import Json, assignments, listed, table
from confine.model.credentials import without_logins
from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.profile import Access, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy import mentions
from confine.policy.given.environment import looks_secret, passed_on
from confine.policy.needs import closed
from confine.policy.places import Places

STAND_IN = "CODEX_STAND_IN_KEY"
_WHAT = "Codex conversations and sign-in"
_COPIED = ("AGENTS.md", "AGENTS.override.md", "agents", "prompts", "rules", "skills", "hooks.json")
_LEFT_OUT = (
    "projects", "profile", "profiles", "model_providers", "openai_base_url", "sqlite_home", "log_dir", "notify",
    "forced_login_method", "forced_chatgpt_workspace_id", "default_permissions", "permissions", "approvals_reviewer",
    "otel", "mcp_servers", "hooks",
)  # fmt: skip
"""They name other projects, hold keys, lead out of the home, or take decisions that are crew's.

The last two are put back as far as the worker gets them.
"""
_FIXED = {
    "sandbox_mode": "danger-full-access",  # crew's sandbox holds it, and Codex's own can't start inside that
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "file",
    "mcp_oauth_credentials_store": "file",
}
_TURNED_OFF = ("apps", "plugins", "daemon_auto_start")
"""The first two need the user's account, and would download a catalogue for each worker."""
_NAME_FILES = ("model_instructions_file", "model_catalog_json", "experimental_compact_prompt_file")
_NEVER = ("sessions/", "archived_sessions/", "memories/", "shell_snapshots/", "auth.json", "config.toml")


def of_user(places: Places) -> str:
    return os.path.realpath(places.env.get("CODEX_HOME") or f"{places.home}/.codex")


def of_worker(places: Places) -> str:
    """Under a name of its own, so that the user's stays closed and an attempt on it is flagged."""
    return f"{places.home}/.codex-worker"


def backing(private: str) -> str:
    return f"{private}/codex"


def closed_to_all(places: Places) -> Iterator[Rule]:
    moved = filter(None, map(places.env.get, ("CODEX_HOME", "CODEX_SQLITE_HOME")))
    for home in (f"{places.home}/.codex", *moved):
        yield from closed(os.path.abspath(home), _WHAT, about=f"your {_WHAT}", locked=True)
    with suppress(Refused):
        databases = read_config(places).get("sqlite_home")
        if isinstance(databases, str) and "\0" not in databases:
            yield from closed(places.expand(databases, of_user(places)), _WHAT, about=f"your {_WHAT}", locked=True)


def own_rules(places: Places, private: str) -> Iterator[Rule]:
    yield Rule(of_worker(places), Access.PRIVATE, "Codex's state, without other conversations", backing(private))
    installed = f"{of_user(places)}/packages"
    if os.path.isdir(installed) and not os.path.islink(installed):
        yield Rule(installed, Access.READ, "Codex's own installer puts the program here", by_name=True)


def guard_rules(folder: str) -> Iterator[Rule]:
    path, reason = f"{folder}/.codex", "the lead's Codex would run what is written here"
    about = "your project's Codex settings and hooks"
    yield Rule(path, Access.READ, reason, guard=True, about=about, watched=not os.path.isdir(path))


def read_config(places: Places) -> Json:
    path = f"{of_user(places)}/config.toml"
    if not os.path.isfile(path):
        return {}
    import tomllib

    try:
        with open(path, "rb") as file:
            config = tomllib.load(file)
    except (OSError, ValueError, RecursionError) as error:
        raise Refused("config_unusable", f"Can't read {path}: {error}.", "Mend it.", path) from None
    config |= table(config, "profiles", str(config.get("profile")))
    for key in _NAME_FILES:  # the worker's Codex would look for a relative one in its own home
        if isinstance(named := config.get(key), str) and "\0" not in named:
            config[key] = os.path.realpath(places.expand(named, of_user(places)))
    return config


def dotenv(places: Places) -> dict[str, str]:
    """The variables that the user's Codex sets for itself. It takes none of its own from there."""
    found = assignments(mentions.text_of(f"{of_user(places)}/.env"))
    return {name: value for name, value in found.items() if not name.upper().startswith("CODEX_")}


def config_for(
    users: Json, sign_in: SignIn | None, folder: str, profile_spec: ProfileSpec, env: Mapping[str, str]
) -> Json:
    config = _without_secrets({key: value for key, value in users.items() if key not in _LEFT_OUT}) | _FIXED
    config["mcp_servers"] = mcp_servers.given(table(users, "mcp_servers"), profile_spec)
    if "shell_environment_policy" in users:
        config["shell_environment_policy"] = table(config, "shell_environment_policy") | {
            "set": passed_on(variables_set(users), profile_spec)
        }
    config |= _provider_settings(users, sign_in, env)
    config["features"] = table(users, "features") | dict.fromkeys(_TURNED_OFF, False)
    config["projects"] = {folder: {"trust_level": "trusted"}}
    if not profile_spec.open_network:  # it would be blocked, and flagged
        config["analytics"] = {"enabled": False}
    return config


def _provider_settings(users: Json, sign_in: SignIn | None, env: Mapping[str, str]) -> Json:
    """The user's own provider, with stand-ins for its secrets."""
    name, own = chosen_provider(users)
    if sign_in:
        url = without_logins(sign_in.provider["base_url"])
        if name == "openai" and sign_in.stored:  # it is built in
            return {"model_provider": name} | ({} if url in (API, CHATGPT_MODELS) else {"openai_base_url": url})
        own = {key: value for key, value in sign_in.provider.items() if key not in SENT_WITH_CALLS}
        headers = dict.fromkeys(sign_in.headers(env), sign_in.header_stand_in)
        own |= {"base_url": url, "http_headers": headers}
        # A provider that takes no key needs a stand-in all the same, for the keeper to add its URL's login or query.
        if not sign_in.stored and (sign_in.secret() or not headers):
            own["env_key"] = STAND_IN
    return {"model_provider": name, "model_providers": {name: own} if own else {}}


def variables_set(users: Json) -> dict[str, str]:
    """Those that the user's config sets for Codex's commands."""
    return {name: str(value) for name, value in table(users, "shell_environment_policy", "set").items()}


def _without_secrets(config: Json) -> Json:
    """Codex gains settings with each release, so any text under a name like a secret's is left out."""
    kept: Json = {}
    for key, value in config.items():
        if isinstance(value, dict) and not key.endswith("headers"):
            kept[key] = _without_secrets(value)
        elif isinstance(value, str) and not looks_secret(key):
            kept[key] = value if " " in value else without_logins(value)
        elif not isinstance(value, dict | str):
            kept[key] = value
    return kept


def links(places: Places) -> Iterator[str]:
    return (link for name in _COPIED for link in instructions.links_in(f"{of_user(places)}/{name}"))


def populate(places: Places, private: str, config: Json, sign_in: SignIn | None) -> None:
    """An earlier launch could write here, so no link that is found is followed. What was copied then stays as it is."""
    import tomli_w

    home = backing(private)
    files.write_anew(f"{home}/config.toml", tomli_w.dumps(config).encode(errors="replace"))
    files.remove(f"{home}/auth.json")
    if sign_in and sign_in.stored:
        files.save(f"{home}/auth.json", sign_in.stored)
    for name in _COPIED:
        instructions.copy_once(f"{of_user(places)}/{name}", f"{home}/{name}")


class Hooks:
    """What the user's Codex hooks, instructions and given MCP servers need from outside the worker's Codex home."""

    def __init__(self, setting: Setting, users: Json, workers: Json) -> None:
        """`users` and `workers` are the two configs."""
        self._setting, places = setting, setting.places
        self._real = of_user(places)
        self._hooks = table(users, "hooks")
        servers = table(workers, "mcp_servers")
        lines = list(hook_code.commands([self._hooks, files.load(f"{self._real}/hooks.json", Json), servers]))
        self.variables = hook_code.variables_in(lines) | set(_variables_of(servers))
        """Those that its hooks and servers name."""
        self._code = hook_code.HookCode(
            places.home, self._real, {**places.env, "HOME": places.home, "CODEX_HOME": self._real}
        )
        self._code.add_folder(f"{self._real}/hooks")
        for key in _NAME_FILES:
            self._code.add_document(str(workers.get(key, "")))
        for line in lines:
            self._code.follow(line, setting.spec.source_folder)

    @property
    def config(self) -> Json:
        """Codex trusts a hook by the path of the file that lists it, and silently skips one that it does not trust."""
        setting = self._setting
        own = setting.seen_as(of_worker(setting.places), backing(setting.private))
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
        yield from self._code.private_logs(setting.private, (setting.folder, setting.spec.source_folder, self._real))


def _variables_of(servers: Json) -> Iterator[str]:
    for name in servers:
        entry = table(servers, name)
        yield from map(str, (*listed(entry.get("env_vars")), *table(entry, "env_http_headers").values()))
        yield str(entry.get("bearer_token_env_var"))
