"""Which addresses a worker may connect to. What counts is the address that is really used, whatever name led to it."""

import ipaddress
import re
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache

from confine.model.profile import Profile
from confine.policy import hosts
from confine.policy.mentions import text_of

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
DNS_PORT = 53

_FOR_DOCUMENTATION = ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32")
"""No real service has these, so tests use them to stand for the internet."""
_HANDED_OUT_BY_VPNS = "198.18.0.0/15"
"""Some VPN clients answer every name with an address from here."""
_SITE_LOCAL, _NAT64 = "fec0::/10", "64:ff9b::/96"
_NAMES_LAST = 30.0
_network = lru_cache(ipaddress.ip_network)


def plain(text: str) -> Address:
    """An address as the kernel takes it: IPv4 in IPv6's spelling is IPv4, and the unspecified one is loopback."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if address.is_unspecified:
        return ipaddress.ip_address("127.0.0.1" if address.version == 4 else "::1")
    return address


@lru_cache(1024)
def is_public(address: Address) -> bool:
    """Whether it lies outside the loopback, private, link-local and other special ranges."""
    if isinstance(address, ipaddress.IPv6Address):
        inside = ipaddress.IPv4Address(address.packed[12:]) if address in _network(_NAT64) else address.sixtofour
        if inside or address.ipv4_mapped:
            return is_public(inside or address.ipv4_mapped)
    if any(address in _network(block) for block in (*_FOR_DOCUMENTATION, _HANDED_OUT_BY_VPNS)):
        return True
    return address.is_global and not (address.is_multicast or address.is_reserved or address in _network(_SITE_LOCAL))


def is_this_machine(address: Address) -> bool:
    if address.is_loopback:
        return True
    if address.is_multicast or any(address in _network(block) for block in _FOR_DOCUMENTATION):
        return False
    try:  # only one of its own addresses can be bound
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except OSError:
        return False
    return str(address) != "255.255.255.255"


def _is_the_internet(address: Address) -> bool:
    return is_public(address) and not is_this_machine(address)


def spelled(address: Address, port: int) -> str:
    """As a profile's `hosts` would list it."""
    return hosts.join("localhost" if str(address) in hosts.LOOPBACK else str(address), port)


class NetworkPolicy:
    """What one launch may reach. A method that looks a name up says so, since that can take seconds."""

    def __init__(self, profile: Profile, allowed_since: Callable[[], Iterable[str]] = tuple) -> None:
        """`allowed_since` gives the hosts that the person has allowed, also while the worker runs."""
        self.is_strict = profile.hosts is not None
        self._listed = list(profile.local_hosts if profile.hosts is None else profile.hosts)
        self._allowed_since = allowed_since
        self._looked_up: dict[str, tuple[float, list[Address]]] = {}

    def is_name_server(self, address: Address, port: int) -> bool:
        return port == DNS_PORT and address in self._name_servers

    def is_open(self, address: Address, port: int) -> bool:
        """Whether it is open with no need to be listed."""
        return not self.is_strict and (_is_the_internet(address) or self.is_name_server(address, port))

    def entry_for(self, host: str, port: int) -> str | None:
        """The entry that lists a name, or an address as it is spelled."""
        spellings = hosts.LOOPBACK if host in hosts.LOOPBACK else (host,)
        for may_have_changed in (False, True):
            if may_have_changed:
                self._listed += {*self._allowed_since()} - {*self._listed}
            for spelling in spellings:
                if entry := hosts.allowing(self._listed, spelling, port):
                    return entry
        return None

    def allows_at_once(self, address: Address, port: int) -> bool:
        names = (str(address), *self.names_in_hosts_file(address))
        return self.is_open(address, port) or any(self._holds(self.entry_for(name, port), address) for name in names)

    def names_to_look_up(self, port: int) -> list[str]:
        """The listed names that could stand for an address with this port."""
        names = (hosts.split(entry)[0] for entry in self._listed)
        exact = (name for name in names if not (name.startswith("*") or name in hosts.LOOPBACK or is_address(name)))
        return [name for name in exact if hosts.allowing(self._listed, name, port)]

    def allows(self, address: Address, port: int) -> bool:
        """It may look names up."""
        if self.allows_at_once(address, port):
            return True
        return any(address in self.look_up(name) for name in self.names_to_look_up(port))

    def usable(self, host: str, port: int, addresses: list[Address]) -> list[Address]:
        """Those of a name's addresses that may be connected to. It may look names up."""
        entry = self.entry_for(host, port)
        return [address for address in addresses if self._holds(entry, address) or self.allows(address, port)]

    def look_up(self, name: str) -> list[Address]:
        """Empty for a name that this machine can't resolve."""
        when, found = self._looked_up.get(name, (-_NAMES_LAST, []))
        if time.monotonic() - when >= _NAMES_LAST:
            found = []
            with suppress(OSError, UnicodeError):
                found = [plain(str(row[4][0])) for row in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
            if len(self._looked_up) > 1024:
                self._looked_up.clear()
            self._looked_up[name] = time.monotonic(), found
        return found

    def names_in_hosts_file(self, address: Address) -> list[str]:
        return self._hosts_file.get(address, [])

    def _holds(self, entry: str | None, address: Address) -> bool:
        """Anybody may own a name under a wildcard and point it at this machine, so that opens only the internet."""
        return entry is not None and (not entry.startswith("*") or _is_the_internet(address))

    @cached_property
    def _name_servers(self) -> set[Address]:
        listed = re.findall(r"(?m)^\s*nameserver\s+(\S+)", text_of("/etc/resolv.conf"))
        return {plain(server) for server in listed or ["127.0.0.1"] if is_address(server)}

    @cached_property
    def _hosts_file(self) -> dict[Address, list[str]]:
        found: dict[Address, list[str]] = {}
        for line in text_of("/etc/hosts").splitlines():
            address, *names = line.partition("#")[0].lower().split() or [""]
            if is_address(address) and len(found.get(plain(address), ())) < 16:  # block lists have thousands for one
                found.setdefault(plain(address), []).extend(names)
        return found


def is_address(text: str) -> bool:
    try:
        plain(text)
    except ValueError:
        return False
    return True
