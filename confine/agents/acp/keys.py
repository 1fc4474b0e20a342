"""An ACP agent's key stays in the keeper, and the agent gets a stand-in."""

import re
from collections.abc import Mapping, Sequence

from confine.agents.presets import Preset
from confine.model import credentials
from confine.model.credentials import KeptKey
from confine.model.profile_spec import ProfileSpec
from confine.policy.given.environment import matches

AUTHORITIES = "NODE_EXTRA_CA_CERTS"
_GITHUBS_KIND = re.compile(r"gh[a-z]_|github_pat_|")
"""Copilot goes by how a token starts."""


def kept(secret: str, source: str, urls: Sequence[str], url_source: str, env: Mapping[str, str]) -> tuple[KeptKey, str]:
    """The key and its stand-in. Raises Refused if the key or its URL is unusable."""
    secret = credentials.check_key(secret, source)
    stand_in = _GITHUBS_KIND.findall(secret)[0] + credentials.new_stand_in()
    key = KeptKey(
        url=credentials.check_url(urls[0], url_source),
        other_urls=tuple(urls[1:]),
        secrets={stand_in: credentials.constant(secret)},
        proxies=credentials.proxies_in(env),
        authorities=tuple(filter(None, map(env.get, (AUTHORITIES, "SSL_CERT_FILE")))),
    )
    return key, stand_in


def in_variables(
    preset: Preset, profile_spec: ProfileSpec, env: Mapping[str, str]
) -> tuple[KeptKey | None, dict[str, str]]:
    """The key, and the variables that the agent gets in its place."""
    for key in preset.keys:
        name = next((name for name in key.variables if env.get(name, "").strip()), None)
        own_url = env.get(key.url_variable)
        if name and matches(name, profile_spec.pass_env):
            break
        if name and (own_url or key.urls):
            found, stand_in = kept(env[name], name, [own_url] if own_url else key.urls, key.url_variable, env)
            url = {key.url_variable: credentials.without_logins(found.url)} if own_url else {}
            return found, {name: stand_in} | url
    return None, {}


def is_missing(preset: Preset, env: Mapping[str, str]) -> bool:
    """A model of the user's own may need no key."""
    return not any(env.get(name) for key in preset.keys for name in (*key.variables, key.url_variable))
