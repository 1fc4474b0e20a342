"""Hosts as profiles and settings spell them."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

LOOPBACK = ("localhost", "127.0.0.1", "::1")
WEB_PORTS = (80, 443)
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
_URL = re.compile(r"""\b(?:https?://[^\s/"'<>,|]+|\w+://[^\s/"'<>,|]+:\d+)""")
_ENTRY = re.compile(r"(\*\.)?[a-z0-9_]([a-z0-9_.-]*[a-z0-9])?(:\d{1,5})?|\[[0-9a-f:]+\](:\d{1,5})?")


def named_by(env: Mapping[str, str], *prefixes: str) -> tuple[str, ...]:
    """The hosts of the `*_BASE_URL` variables that start with one of the prefixes."""
    urls = [url for name, url in env.items() if name.startswith(prefixes) and name.endswith("_BASE_URL")]
    return tuple(filter(None, map(_host_of_url, urls)))


def named_in(texts: Iterable[str]) -> tuple[str, ...]:
    """The hosts of the URLs in some settings, but for those in comments."""
    lines = (line for text in texts for line in text.splitlines() if not line.lstrip().startswith(("#", ";")))
    return tuple(dict.fromkeys(filter(None, (normalise(url) for line in lines for url in _URL.findall(line)))))


def of_proxies(env: Mapping[str, str]) -> tuple[str, ...]:
    """These variables may leave the scheme out."""
    named = (value for name, value in env.items() if name.upper() in PROXY_VARIABLES)
    return named_in(value if "://" in value else f"http://{value.strip()}" for value in named)


def _host_of_url(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        return join(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)) if parts.hostname else None
    except ValueError:
        return None


def normalise(entry: str) -> str | None:
    """`host`, `*.host` or either with `:port`, from what a person wrote; None if it is no host."""
    entry = entry.strip().lower()
    entry = (_host_of_url(entry) or "") if "://" in entry else entry.rstrip("/.")
    return entry if _ENTRY.fullmatch(entry) and (split(entry)[1] or 1) < 65536 else None


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(entry: str) -> tuple[str, int | None]:
    host, colon, port = entry.rpartition(":")
    has_port = colon and port.isdecimal() and len(port) <= 5
    return (host.strip("[]"), int(port)) if has_port else (entry.strip("[]"), None)


def allowing(entries: Iterable[str], host: str, port: int) -> str | None:
    """The entry that lets `host:port` through. One without a port covers 80 and 443."""
    host = host.lower().rstrip(".")
    for entry in entries:
        name, only = split(entry)
        named = host == name or (name.startswith("*.") and host.endswith(name[1:]))
        if named and (port == only if only else port in WEB_PORTS):
            return entry
    return None


def loopback_ports(entries: Iterable[str]) -> list[int]:
    """The host's own ports that are listed. Programs reach these directly, without a proxy."""
    return sorted({port for host, port in map(split, entries) if host in LOOPBACK and port})
