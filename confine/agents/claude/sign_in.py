"""How a Claude worker signs in: with a stand-in for an API key, or with the user's stored sign-in."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator

from confine.agents import certificates
from confine.agents.base import Setting
from confine.agents.claude import environment, settings
from confine.agents.claude.rules import own_config
from confine.model import credentials
from confine.model.credentials import Endpoint, KeptKey, without_logins
from confine.model.profile import Access, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy.given.environment import matches

_SIGN_IN = ".credentials.json"
_LOCKS = (".storage-write.lock", ".oauth_refresh.lock")
_FOLDER_VARIABLE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
_ABOUT = "your Claude sign-in"
_SHARED = "shared, so that a token refresh reaches everyone"
_ENGINE_ONLY = "only Claude's own process may open its sign-in, and none of its tools"
_CLOSED = "only a Claude that crew starts gets your sign-in, unless the profile has sign_in = true"
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_URL = "ANTHROPIC_BASE_URL"
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_USUAL_URL = "https://api.anthropic.com"
_ACCOUNT_URL = f"{_USUAL_URL}/api"
_KEY_PREFIX = re.compile(r"sk-ant-([a-z]+\d\d-)?")
"""The start of a key of Anthropic's own. Claude takes such a key to the URL above even when it has a gateway."""
_AUTHORITIES = "NODE_EXTRA_CA_CERTS"


def is_claude(program: str, setting: Setting) -> bool:
    """Whether a command runs the `claude` on PATH. Another file of that name may be a script that a worker wrote."""
    if "/" not in program:
        return program == "claude"
    installed = shutil.which("claude", path=setting.places.env.get("PATH"))
    named = os.path.join(setting.folder, program)
    return installed is not None and os.path.realpath(installed) == os.path.realpath(named)


class SignIn:
    """Who may open Claude's stored sign-in. crew never does, since a subscription's token must not pass through it.

    CLAUDE_CODE_SUBPROCESS_ENV_SCRUB is no help. With it, Claude Code 2.1.358 ignores the permission mode, needs a
    sandbox inside the sandbox, and leaves 18 placeholder files and folders in the project.
    """

    def __init__(self, setting: Setting, profile_spec: ProfileSpec, *, runs_claude: bool) -> None:
        self._setting = setting
        self._config = setting.places.config
        self.is_given = runs_claude or profile_spec.sign_in
        self.is_kept_from_tools = runs_claude and not profile_spec.sign_in

    def rules(self) -> Iterator[Rule]:
        """Each is a rule for a prefix, because Claude saves through a temp file beside the real one."""
        for path in (f"{self._config}/{name}" for name in (_SIGN_IN, *_LOCKS)):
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
        patterns = (re.sub(r"[^A-Za-z0-9/._-]+", "*", f"{self._config}/{name}") for name in (_SIGN_IN, *_LOCKS))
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
        if is_relayed or (not self.is_given and (has_key or not os.path.exists(f"{self._config}/{_SIGN_IN}"))):
            # Claude looks even when it has a key. A script that runs it with one must not be flagged for that.
            return {_FOLDER_VARIABLE: f"{own_config(self._setting)}/own-sign-in"}
        if private_names:
            return {}
        # The config folder has been moved, and the sign-in stays. Empty, this picks the usual Keychain item.
        usual = places.env.get("CLAUDE_CONFIG_DIR", "") if sys.platform == "darwin" else self._config
        return {_FOLDER_VARIABLE: places.env.get(_FOLDER_VARIABLE, usual)}


class Keys:
    """Keeps Claude's API key in the keeper, and gives Claude a stand-in."""

    def __init__(self, setting: Setting, profile_spec: ProfileSpec, users_folder: str, console_key: str | None) -> None:
        """Raises Refused if the key or the base URL is unusable. `console_key` counts if nothing else signs in."""
        places = setting.places
        self.kept: KeptKey | None = None
        self.variables: dict[str, str] = {}
        # Claude reads these files as they are. Of the user's own it gets a copy without keys.
        self._in_settings = environment.set_by([*settings.managed(places), *settings.of_project(users_folder)])
        # A project's settings never say where the key goes: a worker could have written them.
        self._env = env = {**places.env, **profile_spec.env} | environment.set_by(settings.of_user(places))
        left_out = environment.left_out_of_checkout(setting)
        if any(name in left_out for name in _KEYS):
            self._use_projects_key(left_out, environment.set_by(settings.of_project(users_folder)[:1]).get(_URL))
        has_helper = any(found.get("apiKeyHelper") for found in settings.in_force(places, users_folder))
        has_another = any(env.get(name, "").strip() for name in (*_KEYS, "CLAUDE_CODE_OAUTH_TOKEN"))
        if console_key and not (has_another or has_helper or environment.clouds(env)):
            env[_KEYS[0]] = console_key
            if matches(_KEYS[0], profile_spec.pass_env):
                self.variables[_KEYS[0]] = console_key
        secrets = {}
        for name in _KEYS:
            if not env.get(name, "").strip() or matches(name, profile_spec.pass_env):
                continue
            self.variables[name] = "" if name in self._in_settings else _kind_of(env[name]) + credentials.new_stand_in()
            if self.variables[name]:
                secrets[self.variables[name]] = credentials.constant(credentials.check_key(env[name], name))
        if secrets and setting.signs_in:
            self._keep(secrets, setting, profile_spec)

    def _use_projects_key(self, left_out: dict[str, str], url: str | None) -> None:
        """The file that holds a key may say where that one goes. None of the user's other keys goes there."""
        for name in (*_KEYS, _HEADERS, "CLAUDE_CODE_CLIENT_CERT"):
            self._in_settings.pop(name, None)
            if self._env.pop(name, None) and name not in left_out:
                self.variables[name] = ""
        self._env |= {name: left_out[name] for name in (*_KEYS, _HEADERS) if name in left_out}
        self._env |= {_URL: url} if url else {}

    def _keep(self, secrets: dict[str, Callable[[], str]], setting: Setting, profile_spec: ProfileSpec) -> None:
        env = self._env
        url = credentials.check_url(env.get(_URL) or _USUAL_URL, _URL)
        certificate = env.get("CLAUDE_CODE_CLIENT_CERT")
        key_file, passphrase = env.get("CLAUDE_CODE_CLIENT_KEY"), env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "")
        proxies = credentials.proxies_in(env)
        lines = (line.partition(":") for line in env.get(_HEADERS, "").splitlines())
        headers = credentials.check_headers({name: value for name, colon, value in lines if colon}, _HEADERS)
        key = KeptKey(
            url=url,
            other_urls=(_ACCOUNT_URL,) if any(map(_kind_of, secrets)) else (),
            secrets=secrets,
            headers=headers,
            header_stand_in=credentials.new_stand_in(),
            proxies={name: value for name, value in proxies.items() if name.upper() != "ALL_PROXY"},  # as Claude does
            authorities=tuple(filter(None, map(env.get, (_AUTHORITIES, "SSL_CERT_FILE")))),
            identity=(certificate, key_file, passphrase) if certificate else None,
        )
        of_project = filter(None, [self._in_settings.get(_AUTHORITIES)])
        self.kept, trusting = certificates.trust(setting, key, env, _AUTHORITIES, of_project)
        self.variables |= trusting | ({_URL: without_logins(url)} if env.get(_URL) else {})
        for name in environment.SIGN_IN:  # the keeper signs each call, so the worker needs none of these
            if name in env and not matches(name, profile_spec.pass_env) and not environment.clouds(env):
                self.variables[name] = ""
        if headers and not matches(_HEADERS, profile_spec.pass_env) and not environment.clouds(env):
            self.variables[_HEADERS] = "\n".join(f"{name}: {key.header_stand_in}" for name in headers)

    @property
    def relays_anthropic(self) -> bool:
        return self.kept is not None and Endpoint.of(_USUAL_URL).host in self.kept.secure_hosts

    @property
    def over_settings(self) -> dict[str, str]:
        """The variables that Claude's settings would otherwise put back."""
        names = (self.variables.keys() & self._in_settings.keys()) - {*_KEYS}
        return {name: self.variables[name] for name in sorted(names) if name != _URL or not self._project_redirects}

    @property
    def _project_redirects(self) -> bool:
        return _URL in self._in_settings and self._in_settings[_URL] != self._env.get(_URL)

    def warnings(self) -> Iterator[str]:
        if self.kept and self._project_redirects:
            fix = f"If you trust that address with your key, set {_URL} to it in your shell as well."
            yield f"The project's settings set {_URL}, where the worker's stand-in key won't work. {fix}"
        for name in _KEYS:
            if self._in_settings.get(name):
                fix = "To keep it from them, set it in your shell or in ~/.claude/settings.json instead."
                yield f"The project's or the organisation's Claude settings hold {name}, so workers can read it. {fix}"


def _kind_of(key: str) -> str:
    found = _KEY_PREFIX.match(key.strip())
    return found[0] if found else ""
