"""Credentials that a worker must not get: the sign-in that stays in the keeper, and the logins in URLs."""

import os
import re
from collections.abc import Callable, Mapping
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from confine.model.errors import Refused

_URL = re.compile(r"(?i)([a-z][a-z0-9+.-]{0,30}://)((?:(?![,|;][a-z][a-z0-9+.-]{0,30}://)\S)*)")
"""It ends at a space, or where the next URL of a list begins."""
_HOST_THEN_PATH = re.compile(r"(\[[^\]]*\]|[^/:@]*)(:\d+)?/")


class Endpoint(Struct, frozen=True):
    """One place to which a key may go."""

    host: str
    """It may start with `*.`, for any one label."""
    port: int
    is_secure: bool
    path: str
    """Without a slash at its end."""

    @classmethod
    def of(cls, url: str) -> "Endpoint":
        parts = urlsplit(url)
        is_secure = parts.scheme == "https"
        host, port = (parts.hostname or "").rstrip("."), parts.port or (443 if is_secure else 80)
        return cls(host, port, is_secure, unquote(parts.path).rstrip("/"))

    def is_named(self, host: str) -> bool:
        return self.host in (host, f"*.{host.partition('.')[2]}")


class KeptKey(Struct, frozen=True, kw_only=True):
    """A sign-in that stays in the keeper, while the worker holds a stand-in for it."""

    url: str
    """The provider's base URL. Its login and its query stay in the keeper too, which adds them to each call."""
    other_urls: tuple[str, ...] = ()
    """Where else the agent takes its key, as to ask for its organisation's policy. It goes under no other URL."""
    secrets: Mapping[str, Callable[[], str]]
    """What each stand-in stands for. Asked at each call, since the user may have renewed a sign-in."""
    headers: Mapping[str, str] = {}
    """The user's own headers for the provider, which may hold a gateway's key."""
    header_stand_in: str = ""
    """What the worker has as the value of each of those."""
    proxies: Mapping[str, str] = {}
    """The variables that name the user's own proxy."""
    authorities: tuple[str, ...] = ()
    """Files of certificates to trust beside the system's."""
    identity: tuple[str, str | None, str] | None = None
    """A client certificate's file, its key's file and that key's passphrase."""
    bundles: Mapping[str, tuple[str, ...]] = {}
    """The files by which the worker trusts the keeper, each with the files whose certificates it also holds."""

    @property
    def sites(self) -> list[Endpoint]:
        """The first is the base URL's."""
        return [Endpoint.of(url) for url in (self.url, *self.other_urls)]

    @property
    def secure_hosts(self) -> list[str]:
        return sorted({site.host for site in self.sites if site.is_secure})


def constant(secret: str) -> Callable[[], str]:
    return lambda: secret


def new_stand_in() -> str:
    return f"crew-stand-in-{os.urandom(20).hex()}"


def proxies_in(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.lower().endswith("_proxy")}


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


def without_logins(text: str) -> str:
    """Takes the login and the query from each URL in a text. Registries take tokens in both, and as user names.

    An SSH address keeps its user name, which is no secret.
    """

    def cleaned(found: re.Match[str]) -> str:
        scheme, rest = found.groups()
        if "@" in rest and not _HOST_THEN_PATH.match(rest):
            # People leave a / or an @ in a password unescaped, so the login runs to the last @ before the host's path.
            first = rest.index("@")
            end = rest.rindex("@", 0, (rest + "/").index("/", first))
            login, rest = rest[:end], rest[end + 1 :]
            rest = f"{login.partition(':')[0]}@{rest}" if "ssh" in scheme else rest
        return str(scheme + re.sub(r"\?[^,|\"']*", "", rest))

    return _URL.sub(cleaned, text)
