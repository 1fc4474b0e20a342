"""The record of the hosts that a worker has reached. It is bounded, whatever the worker does."""

import threading
from collections.abc import Iterable

from msgspec import Struct

MOST_CONTACTS = 64
OTHERS = "(other hosts)"
_MOST_ADDRESSES = 4


class Contact(Struct, frozen=True):
    host: str
    """A name where one is known, and otherwise the address."""
    port: int
    count: int
    addresses: tuple[str, ...] = ()
    """Some of those that were really connected to. A name may be only what the worker said in its greeting."""


class Contacts:
    """Any thread may add to it."""

    def __init__(self, earlier: Iterable[Contact] = ()) -> None:
        self._known = {(contact.host, contact.port): contact for contact in earlier}
        self._lock = threading.Lock()

    def add(self, host: str, port: int, address: str | None) -> None:
        self.merge([Contact(host[:253], port, 1, (address,) if address else ())])

    def merge(self, contacts: Iterable[Contact]) -> None:
        with self._lock:
            for new in contacts:
                has_room = (new.host, new.port) in self._known or len(self._known) < MOST_CONTACTS
                host, port = (new.host, new.port) if has_room else (OTHERS, 0)
                old = self._known.get((host, port), Contact(host, port, 0))
                addresses = tuple(dict.fromkeys((*old.addresses, *new.addresses)))[:_MOST_ADDRESSES]
                self._known[host, port] = Contact(host, port, old.count + new.count, addresses)

    def take(self) -> list[Contact]:
        """All that has been added since the last call."""
        with self._lock:
            known, self._known = self._known, {}
        return list(known.values())
