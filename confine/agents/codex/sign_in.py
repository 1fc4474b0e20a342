"""Where the user's Codex sends its calls, and with what. The secret itself stays in the keeper.

A ChatGPT refresh token works once: after a copy has used it, the user's own Codex is told to sign in again. Logging
out revokes it too. So no worker gets any token, and the keeper never refreshes one. It reads the access token from the
user's file at each call, and their own Codex renews that.
"""

import base64
import time
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from confine import files
from confine.model.errors import Refused
from confine.model.kept_key import check_key, check_url
from confine.model.logins import without_logins

Json = dict[str, Any]
_API = "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_OR_A_KEY = "or set CODEX_API_KEY."
SENT_WITH_CALLS = ("http_headers", "env_http_headers", "query_params")
_OWN_SIGN_IN = ("env_key", "env_key_instructions", "experimental_bearer_token", "requires_openai_auth")


class SignIn(Struct, frozen=True):
    provider: Json
    """Its entry among Codex's `model_providers`, with the real address and without any key."""
    secret: Callable[[], str]


class _Tokens(Struct):
    access_token: str
    account_id: str | None = None


class _Stored(Struct):
    OPENAI_API_KEY: str | None = None
    auth_mode: str | None = None
    tokens: _Tokens | None = None


class _Claims(Struct):
    exp: float


def table(config: Json, name: str) -> Json:
    value = config.get(name)
    return value if isinstance(value, dict) else {}


def chosen_provider(config: Json) -> tuple[str, Json]:
    name = str(config.get("model_provider", "openai"))
    return name, table(table(config, "model_providers"), name)


def find(home: str, config: Json, env: Mapping[str, str]) -> SignIn | None:
    """None for a provider that takes no key, or gets one by a command of its own. Raises Refused."""
    name, provider = chosen_provider(config)
    plain = {key: value for key, value in provider.items() if key not in _OWN_SIGN_IN}
    if "env_key" in provider:
        variable = str(provider["env_key"])
        if not env.get(variable, "").strip():
            raise _unusable(f"Codex's provider {name} takes its key from {variable}, which is not set.", "Set it.")
        return _with_key(plain, env[variable], variable)
    if "experimental_bearer_token" in provider:
        return _with_key(plain, str(provider["experimental_bearer_token"]), "experimental_bearer_token")
    if name != "openai" and not provider.get("requires_openai_auth"):
        # Its address or its headers may still hold a secret, which then stays in the keeper as a key would.
        url = str(provider.get("base_url", ""))
        has_secret = without_logins(url) != url or any(map(provider.get, SENT_WITH_CALLS))
        return _with_key(plain, "", "") if has_secret and url and "auth" not in provider else None
    moved = config.get("openai_base_url")
    return _of_openai(home, {"name": "OpenAI"} | ({"base_url": moved} if moved else {}) | plain, env)


def _of_openai(home: str, provider: Json, env: Mapping[str, str]) -> SignIn:
    path = f"{home}/auth.json"
    stored = files.load(path, _Stored) or _Stored()
    for_keys = {"base_url": env.get("OPENAI_BASE_URL")} | provider
    if env.get("CODEX_API_KEY", "").strip():
        return _with_key(for_keys, env["CODEX_API_KEY"], "CODEX_API_KEY")
    if stored.OPENAI_API_KEY and stored.auth_mode in (None, "apikey"):
        return _with_key(for_keys, stored.OPENAI_API_KEY, path)
    if stored.tokens:
        _access_token(path)
        account = {"ChatGPT-Account-ID": stored.tokens.account_id} if stored.tokens.account_id else {}
        provider = provider | {"http_headers": table(provider, "http_headers") | account}
        return SignIn(_at(provider, _CHATGPT), lambda: _access_token(path))
    if env.get("OPENAI_API_KEY", "").strip():
        return _with_key(for_keys, env["OPENAI_API_KEY"], "OPENAI_API_KEY")
    fix = f"""Run codex login (with cli_auth_credentials_store = "file", if you use a keyring), {_OR_A_KEY}"""
    raise _unusable(f"There is no Codex sign-in in {path}.", fix)


def _with_key(provider: Json, key: str, source: str) -> SignIn:
    checked = check_key(key, source)
    return SignIn(_at(provider, _API), lambda: checked)


def _at(provider: Json, usual_url: str) -> Json:
    return provider | {"base_url": check_url(str(provider.get("base_url") or usual_url), "Codex's base URL")}


def _access_token(path: str) -> str:
    tokens = (files.load(path, _Stored) or _Stored()).tokens
    if tokens is None:
        raise _unusable("Codex is no longer signed in to ChatGPT.", f"Run codex login, {_OR_A_KEY}")
    if _has_expired(tokens.access_token):
        reason = "Your ChatGPT sign-in is due for renewal, which crew leaves to your own Codex."
        raise _unusable(reason, f"Run codex once and send it a message, {_OR_A_KEY}")
    return check_key(tokens.access_token, "The ChatGPT sign-in")


def _has_expired(token: str) -> bool:
    try:
        claims = files.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), _Claims)
    except (IndexError, ValueError):
        return False  # the service will say
    return claims is not None and claims.exp <= time.time()


def _unusable(reason: str, fix: str) -> Refused:
    return Refused("sign_in_unusable", reason, fix)
