"""Keeps Claude's API key in the keeper, and gives Claude a stand-in."""

import re
from collections.abc import Callable, Iterator

from confine.agents import certificates
from confine.agents.base import Setting
from confine.agents.claude import environment, settings
from confine.model import kept_key
from confine.model.kept_key import KeptKey, Site
from confine.model.logins import without_logins
from confine.model.shape import Shape
from confine.policy.environment import matches

_NAMES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_URL = "ANTHROPIC_BASE_URL"
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_USUAL_URL = "https://api.anthropic.com"
_ACCOUNT_URL = f"{_USUAL_URL}/api"
_KIND = re.compile(r"sk-ant-([a-z]+\d\d-)?")
"""The start of a key of Anthropic's own. Claude takes such a key to the URL above even when it has a gateway."""
_AUTHORITIES = "NODE_EXTRA_CA_CERTS"


class Keys:
    def __init__(self, setting: Setting, shape: Shape, users_folder: str, console_key: str | None) -> None:
        """Raises Refused if the key or the base URL is unusable. `console_key` counts if nothing else signs in."""
        places = setting.places
        self.kept: KeptKey | None = None
        self.variables: dict[str, str] = {}
        # Claude reads these files as they are. Of the user's own it gets a copy without keys.
        self._in_settings = environment.set_by([settings.managed(), *settings.of_project(users_folder)])
        # A project's settings never say where the key goes: a worker could have written them.
        self._env = env = {**places.env, **shape.env} | environment.set_by(settings.of_user(places))
        left_out = environment.left_out_of_checkout(setting)
        if any(name in left_out for name in _NAMES):
            self._use_projects_key(left_out, environment.set_by(settings.of_project(users_folder)[:1]).get(_URL))
        has_helper = any(found.get("apiKeyHelper") for found in settings.in_force(places, users_folder))
        has_another = any(env.get(name, "").strip() for name in (*_NAMES, "CLAUDE_CODE_OAUTH_TOKEN"))
        if console_key and not (has_another or has_helper or environment.clouds(env)):
            env[_NAMES[0]] = console_key
            if matches(_NAMES[0], shape.pass_env):
                self.variables[_NAMES[0]] = console_key
        secrets = {}
        for name in _NAMES:
            if not env.get(name, "").strip() or matches(name, shape.pass_env):
                continue
            self.variables[name] = "" if name in self._in_settings else _kind_of(env[name]) + kept_key.new_stand_in()
            if self.variables[name]:
                secrets[self.variables[name]] = kept_key.constant(kept_key.check_key(env[name], name))
        if secrets and setting.signs_in:
            self._keep(secrets, setting, shape)

    def _use_projects_key(self, left_out: dict[str, str], url: str | None) -> None:
        """The file that holds a key may say where that one goes. None of the user's other keys goes there."""
        for name in (*_NAMES, _HEADERS, "CLAUDE_CODE_CLIENT_CERT"):
            self._in_settings.pop(name, None)
            if self._env.pop(name, None) and name not in left_out:
                self.variables[name] = ""
        self._env |= {name: left_out[name] for name in (*_NAMES, _HEADERS) if name in left_out}
        self._env |= {_URL: url} if url else {}

    def _keep(self, secrets: dict[str, Callable[[], str]], setting: Setting, shape: Shape) -> None:
        env = self._env
        url = kept_key.check_url(env.get(_URL) or _USUAL_URL, _URL)
        certificate = env.get("CLAUDE_CODE_CLIENT_CERT")
        key_file, passphrase = env.get("CLAUDE_CODE_CLIENT_KEY"), env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "")
        proxies = kept_key.proxies_in(env)
        lines = (line.partition(":") for line in env.get(_HEADERS, "").splitlines())
        headers = kept_key.check_headers({name: value for name, colon, value in lines if colon}, _HEADERS)
        key = KeptKey(
            url=url,
            other_urls=(_ACCOUNT_URL,) if any(map(_kind_of, secrets)) else (),
            secrets=secrets,
            headers=headers,
            header_stand_in=kept_key.new_stand_in(),
            proxies={name: value for name, value in proxies.items() if name.upper() != "ALL_PROXY"},  # as Claude does
            authorities=tuple(filter(None, map(env.get, (_AUTHORITIES, "SSL_CERT_FILE")))),
            identity=(certificate, key_file, passphrase) if certificate else None,
        )
        of_project = filter(None, [self._in_settings.get(_AUTHORITIES)])
        self.kept, trusting = certificates.trust(setting, key, env, _AUTHORITIES, of_project)
        self.variables |= trusting | ({_URL: without_logins(url)} if env.get(_URL) else {})
        for name in environment.SIGN_IN:  # the keeper signs each call, so the worker needs none of these
            if name in env and not matches(name, shape.pass_env) and not environment.clouds(env):
                self.variables[name] = ""
        if headers and not matches(_HEADERS, shape.pass_env) and not environment.clouds(env):
            self.variables[_HEADERS] = "\n".join(f"{name}: {key.header_stand_in}" for name in headers)

    @property
    def relays_anthropic(self) -> bool:
        return self.kept is not None and Site.of(_USUAL_URL).host in self.kept.secure_hosts

    @property
    def over_settings(self) -> dict[str, str]:
        """The variables that Claude's settings would otherwise put back."""
        names = (self.variables.keys() & self._in_settings.keys()) - {*_NAMES}
        return {name: self.variables[name] for name in sorted(names) if name != _URL or not self._project_redirects}

    @property
    def _project_redirects(self) -> bool:
        return _URL in self._in_settings and self._in_settings[_URL] != self._env.get(_URL)

    def warnings(self) -> Iterator[str]:
        if self.kept and self._project_redirects:
            fix = f"If you trust that address with your key, set {_URL} to it in your shell as well."
            yield f"The project's settings set {_URL}, where the worker's stand-in key won't work. {fix}"
        for name in _NAMES:
            if self._in_settings.get(name):
                fix = "To keep it from them, set it in your shell or in ~/.claude/settings.json instead."
                yield f"The project's or the organisation's Claude settings hold {name}, so workers can read it. {fix}"


def _kind_of(key: str) -> str:
    found = _KIND.match(key.strip())
    return found[0] if found else ""
