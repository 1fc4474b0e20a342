"""Keeps Gemini's API key in the keeper, and has Gemini hide its other secrets from its shell."""

from collections.abc import Collection, Mapping

from confine.agents import certificates
from confine.agents.acp.settings import Json, table
from confine.agents.base import Setting
from confine.model import kept_key
from confine.model.kept_key import KeptKey
from confine.model.logins import without_logins
from confine.model.shape import Shape
from confine.policy.environment import matches

_KEY, _URL = "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"
_USUAL_URL = "https://generativelanguage.googleapis.com"
OTHER_SECRETS = ("GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN")
_OTHER_SIGN_INS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


def keep(setting: Setting, shape: Shape, env: Mapping[str, str]) -> tuple[KeptKey | None, dict[str, str]]:
    """The key, and the variables that Gemini gets in its place. Raises Refused if either is unusable."""
    if not env.get(_KEY, "").strip() or matches(_KEY, shape.pass_env) or not setting.signs_in:
        return None, {}
    stand_in = kept_key.new_stand_in()
    key = KeptKey(
        url=kept_key.check_url(env.get(_URL) or _USUAL_URL, _URL),
        secrets={stand_in: kept_key.constant(kept_key.check_key(env[_KEY], _KEY))},
        proxies=kept_key.proxies_in(env),
        authorities=tuple(filter(None, map(env.get, ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")))),
    )
    key, trusting = certificates.trust(setting, key, env, "NODE_EXTRA_CA_CERTS")
    return key, trusting | {_KEY: stand_in} | ({_URL: without_logins(key.url)} if env.get(_URL) else {})


def with_key_chosen(settings: Json, env: Mapping[str, str]) -> Json:
    """Left to itself, Gemini would take a base URL of the user's own for a gateway that needs no key."""
    if any(env.get(name) == "true" for name in _OTHER_SIGN_INS):
        return settings
    auth = {"selectedType": "gemini-api-key"} | table(settings, "security", "auth")
    return settings | {"security": table(settings, "security") | {"auth": auth}}


def with_secrets_hidden(settings: Json, secrets: Collection[str], others: Collection[str]) -> Json:
    """Once this is on, Gemini also hides every name that looks like a secret's, unless it is among the `others`."""
    own = table(settings, "security", "environmentVariableRedaction")
    blocked = own["blocked"] if isinstance(own.get("blocked"), list) else []
    allowed = [name for name in others if name not in blocked]
    redaction = {"enabled": True, "blocked": [*blocked, *secrets], "allowed": allowed}
    return settings | {"security": table(settings, "security") | {"environmentVariableRedaction": redaction}}
