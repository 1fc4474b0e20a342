"""Where the user's Codex sends its calls, and with what. The secret itself stays in the keeper.

A ChatGPT refresh token works once: after a copy has used it, the user's own Codex is told to sign in again. Logging
out revokes it too. So no worker gets any token, and the keeper never refreshes one. It reads the access token from the
user's file at each call, and their own Codex renews that. The worker has a sign-in of the same kind, made of
stand-ins, so that its Codex asks for the workspace's routing and policies as the user's does.
"""

import time
from collections.abc import Callable, Mapping

from msgspec import Struct, field

from confine import files
from confine.agents.reading import Json, table
from confine.agents.tokens import claims_of, stand_in_for
from confine.model.credentials import check_headers, check_key, check_url, constant, new_stand_in, without_logins
from confine.model.errors import Refused

API = "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com/backend-api"
CHATGPT_MODELS = f"{_CHATGPT}/codex"
_WORKSPACES = "https://*.chatgpt.com/backend-api"
"""A workspace may name a back end of its own, such as one in its region."""
_CHATGPT_PATHS = (
    "codex", "wham/accounts/check", "wham/agent-identities", "wham/config", "wham/profiles/me",
    "wham/rate-limit-reset-credits", "wham/security-setup", "wham/settings", "wham/statsig", "wham/usage",
    "wham/workspace-messages",
)  # fmt: skip
"""What Codex calls. The same token would also open the user's ChatGPT conversations and cloud tasks."""
_OF_OTHER_BACK_ENDS = "api/codex"
_OR_A_KEY = "or set CODEX_API_KEY."
SENT_WITH_CALLS = ("http_headers", "env_http_headers", "query_params")
_OWN_SIGN_IN = ("env_key", "env_key_instructions", "experimental_bearer_token", "requires_openai_auth")


class SignIn(Struct, frozen=True):
    provider: Json
    """Its entry among Codex's `model_providers`, with the real address and without any key."""
    secret: Callable[[], str]
    stand_in: str
    stored: Json | None = None
    """The worker's `auth.json`. Without one, it takes the stand-in from a variable."""
    other_urls: tuple[str, ...] = ()
    header_stand_in: str = field(default_factory=new_stand_in)

    @property
    def is_chatgpt(self) -> bool:
        return "tokens" in (self.stored or {})

    def headers(self, env: Mapping[str, str]) -> dict[str, str]:
        """The provider's own, with their real values. Raises Refused."""
        named = table(self.provider, "env_http_headers")
        headers = {name: str(value) for name, value in table(self.provider, "http_headers").items()}
        headers |= {name: env[variable] for name, variable in named.items() if env.get(str(variable), "").strip()}
        return check_headers(headers, "A header of Codex's provider")


class _Tokens(Struct):
    access_token: str
    id_token: str = ""
    account_id: str | None = None


class _Stored(Struct):
    OPENAI_API_KEY: str | None = None
    auth_mode: str | None = None
    tokens: _Tokens | None = None


def chosen_provider(config: Json) -> tuple[str, Json]:
    name = str(config.get("model_provider", "openai"))
    return name, table(config, "model_providers", name)


def variables(config: Json) -> set[str]:
    """Those that the keeper reads in the worker's place."""
    provider = chosen_provider(config)[1]
    named = (provider.get("env_key"), *table(provider, "env_http_headers").values())
    return {"OPENAI_API_KEY", "OPENAI_BASE_URL", *map(str, named)}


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
    provider = ({"base_url": moved} if moved else {}) | ({} if name == "openai" else plain)
    return _of_openai(home, provider | {"requires_openai_auth": True}, config, env)


def _of_openai(home: str, provider: Json, config: Json, env: Mapping[str, str]) -> SignIn:
    path = f"{home}/auth.json"
    stored = files.load(path, _Stored) or _Stored()
    for_keys = {"base_url": env.get("OPENAI_BASE_URL")} | provider
    if env.get("CODEX_API_KEY", "").strip():
        return _with_key(for_keys, env["CODEX_API_KEY"], "CODEX_API_KEY")
    if stored.OPENAI_API_KEY and stored.auth_mode in (None, "apikey"):
        return _with_key(for_keys, stored.OPENAI_API_KEY, path)
    if stored.tokens:
        _access_token(path)
        return _with_chatgpt(provider, stored.tokens, path, str(config.get("chatgpt_base_url") or _CHATGPT))
    if env.get("OPENAI_API_KEY", "").strip():
        return _with_key(for_keys, env["OPENAI_API_KEY"], "OPENAI_API_KEY")
    fix = f"""Run codex login (with cli_auth_credentials_store = "file", if you use a keyring), {_OR_A_KEY}"""
    raise _unusable(f"There is no Codex sign-in in {path}.", fix)


def _with_key(provider: Json, key: str, source: str) -> SignIn:
    stand_in = new_stand_in()
    stored = {"auth_mode": "apikey", "OPENAI_API_KEY": stand_in} if provider.get("requires_openai_auth") else None
    provider = _at(provider, API)
    list_of_models = (f"{CHATGPT_MODELS}/models",) if stored and provider["base_url"] == API else ()
    return SignIn(provider, constant(check_key(key, source)), stand_in, stored, list_of_models)


def _with_chatgpt(provider: Json, tokens: _Tokens, path: str, account_url: str) -> SignIn:
    stand_in = stand_in_for(tokens.access_token)
    own = {"id_token": stand_in_for(tokens.id_token), "access_token": stand_in, "refresh_token": new_stand_in()}
    stored = {
        "auth_mode": "chatgpt",
        "tokens": own | {"account_id": tokens.account_id},
        "last_refresh": time.strftime("%FT%TZ", time.gmtime()),
    }
    account_url = check_url(account_url, "Codex's chatgpt_base_url").rstrip("/")
    account_url = _CHATGPT if _CHATGPT.startswith(f"{account_url}/") else account_url
    urls = [f"{base}/{name}" for base in dict.fromkeys((account_url, _CHATGPT, _WORKSPACES)) for name in _CHATGPT_PATHS]
    urls += [] if "/backend-api" in account_url else [f"{account_url}/{_OF_OTHER_BACK_ENDS}"]
    return SignIn(_at(provider, CHATGPT_MODELS), lambda: _access_token(path), stand_in, stored, tuple(urls))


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
    expiry = claims_of(token).get("exp")
    return isinstance(expiry, int | float) and expiry <= time.time()  # without one, the service will say


def _unusable(reason: str, fix: str) -> Refused:
    return Refused("sign_in_unusable", reason, fix)
