"""Keeps Claude's API key in the keeper, and points Claude there."""

from collections.abc import Iterator

from confine.agents.base import Setting
from confine.agents.claude import environment, settings
from confine.model import kept_key
from confine.model.kept_key import KeptKey
from confine.model.shape import Shape
from confine.policy.environment import matches

_NAMES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_URL = "ANTHROPIC_BASE_URL"
_USUAL_URL = "https://api.anthropic.com"


class Keys:
    def __init__(self, setting: Setting, shape: Shape, users_folder: str) -> None:
        """Raises Refused if the key or the base URL is unusable."""
        places = setting.places
        given = {**places.env, **shape.env}
        self.kept: KeptKey | None = None
        self.variables: dict[str, str] = {}
        self._in_settings = environment.set_by(settings.in_force(places, users_folder))
        # A project's settings never say where the key goes: a worker could have written them.
        self._env = given | environment.set_by(settings.of_user(places))
        secrets = {}
        for name in _NAMES:
            if not given.get(name, "").strip() or matches(name, shape.pass_env):
                continue
            self.variables[name] = "" if name in self._in_settings else kept_key.new_stand_in()
            if self.variables[name]:
                secrets[self.variables[name]] = kept_key.check_key(given[name], name)
        if secrets and setting.signs_in:
            self._keep(secrets, setting.key_port())

    def _keep(self, secrets: dict[str, str], port: int) -> None:
        env = self._env
        url = kept_key.check_url(env.get(_URL) or _USUAL_URL, _URL)
        certificate = env.get("CLAUDE_CODE_CLIENT_CERT")
        key_file, passphrase = env.get("CLAUDE_CODE_CLIENT_KEY"), env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "")
        proxies = kept_key.proxies_in(env)
        self.kept = KeptKey(
            url=url,
            port=port,
            secrets=lambda: secrets,
            proxies={name: value for name, value in proxies.items() if name.upper() != "ALL_PROXY"},  # as Claude does
            authorities=tuple(filter(None, map(env.get, ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")))),
            identity=(certificate, key_file, passphrase) if certificate else None,
        )
        self.variables |= {_URL: kept_key.local_url(port), **kept_key.past_proxy(env)}
        if url.rstrip("/") == _USUAL_URL:  # or Claude turns off what it thinks a gateway may lack
            self.variables["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"] = "1"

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
                fix = "To keep it from them, set it in your shell instead."
                yield f"Claude's settings hold {name}, so workers can read it. {fix}"
