"""A sign-in that stays in the keeper, while the worker holds a stand-in for it."""

import os
import re
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from confine.model.errors import Refused


class KeptKey(Struct, frozen=True, kw_only=True):
    url: str
    """The provider's base URL. The key goes nowhere else, and to no path outside this one."""
    port: int
    """Where on loopback the keeper takes the worker's calls."""
    secrets: Callable[[], Mapping[str, str]]
    """What each stand-in stands for. Asked at each call, since the user may have renewed a sign-in."""
    headers: Mapping[str, str] = {}
    """The user's own headers for the provider, which may hold a gateway's key. The keeper adds them to each call."""
    proxies: Mapping[str, str] = {}
    """The variables that name the user's own proxy."""
    authorities: tuple[str, ...] = ()
    """Files of certificates to trust beside the system's."""
    identity: tuple[str, str | None, str] | None = None
    """A client certificate's file, its key's file and that key's passphrase."""


def new_stand_in() -> str:
    return f"crew-stand-in-{os.urandom(20).hex()}"


def local_url(port: int) -> str:
    return f"http://127.0.0.1:{port}"


def proxies_in(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.lower().endswith("_proxy")}


def past_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep calls to the keeper from going to the user's proxy."""
    listed = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if not proxies_in(env) or listed == "*":
        return {}
    return dict.fromkeys(("NO_PROXY", "no_proxy"), f"{listed},127.0.0.1".lstrip(","))


def check_key(secret: str, source: str) -> str:
    secret = secret.strip()
    if not (secret.isascii() and secret.isprintable()):
        raise Refused("sign_in_unusable", f"{source} holds a character that no key has.", "Set it to the key alone.")
    return secret


def check_headers(headers: Mapping[str, str], source: str) -> dict[str, str]:
    if not all(re.fullmatch(r"[A-Za-z0-9_.-]+", name.strip()) for name in headers):
        raise Refused("sign_in_unusable", f"{source} holds a name that no header has.", "Mend it, or take it out.")
    return {name.strip(): check_key(value, source) for name, value in headers.items()}


def check_url(url: str, source: str) -> str:
    """The message never quotes it, since it may hold a password."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or not (url.isascii() and url.isprintable()) or " " in url:
        raise Refused("sign_in_unusable", f"{source} is not an http:// or https:// URL.", "Mend it, or take it out.")
    return url
