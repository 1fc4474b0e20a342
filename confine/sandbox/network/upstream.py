"""The user's own proxy, as their environment names it: which hosts go through it, and how to reach it."""

import base64
import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from confine.model.errors import CrewError
from confine.policy import hosts

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Upstream(Struct, frozen=True):
    host: str
    port: int
    uses_tls: bool
    credentials: list[tuple[bytes, bytes]]
    """The header that signs in, if it needs one."""


def upstream_for(env: Mapping[str, str], host: str, port: int, *, tunnel: bool) -> Upstream | None:
    """None for a host that is reached directly. Raises if the proxy that is named can't be used."""
    settings = {name.upper(): value.strip() for name, value in env.items() if value.strip()}
    own_variable = "HTTPS_PROXY" if tunnel else "HTTP_PROXY"
    variable = own_variable if own_variable in settings else "ALL_PROXY"
    exempt = settings.get("NO_PROXY", "").replace(",", " ").lower().split()
    if variable not in settings or host in hosts.LOOPBACK or any(_covers(entry, host, port) for entry in exempt):
        return None

    # These words reach the worker, so they never quote the URL, which may hold a password.
    fix = f"Set {own_variable} to an http:// or https:// proxy, or list {host} in NO_PROXY, and resume the worker."
    written = settings[variable]
    try:
        url = urlsplit(written if "://" in written else f"http://{written}")
        given_port = url.port
    except ValueError:
        raise CrewError(f"{variable} is not a URL.", fix) from None
    if url.scheme not in _DEFAULT_PORTS:
        raise CrewError(f"{variable} names a {url.scheme}:// proxy, and crew can only use HTTP proxies.", fix)
    if not url.hostname:
        raise CrewError(f"{variable} names no host.", fix)

    credentials = []
    if url.username is not None:
        token = base64.b64encode(unquote_to_bytes(os.fsencode(f"{url.username}:{url.password or ''}")))
        credentials.append((b"Proxy-Authorization", b"Basic " + token))
    return Upstream(url.hostname, given_port or _DEFAULT_PORTS[url.scheme], url.scheme == "https", credentials)


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, an address, a CIDR range or a domain with all below it, perhaps with a port."""
    is_bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
    name, only_port = (entry, None) if is_bare_ipv6 else hosts.split(entry)
    if only_port not in (None, port):
        return False
    if name == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(f".{name.strip('*.')}")
    try:
        return address in ipaddress.ip_network(name, strict=False)
    except ValueError:
        return False
