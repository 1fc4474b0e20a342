"""What this machine remembers of the workers that it has sent to one host.

Only these records say which repository a worker's work is for. A host can point to one by its name and ticket.
"""

import os
from contextlib import suppress

from msgspec import Struct, structs

from confine import files
from confine.model.profile_spec import ProfileSpec
from confine.model.spec import Checkout
from confine.model.status import Status
from confine.policy.places import Places
from confine.store import disk
from confine.store.records import Store
from confine.workspace import summary


class Sent(Struct, frozen=True, kw_only=True):
    name: str
    """As the host knows it."""
    ticket: str
    task: str
    checkout: Checkout | None = None
    crew: str | None = None
    checks: str | None = None
    """Its crew's file, if that holds hidden checks."""
    sources: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    profile_spec: ProfileSpec | None = None
    """Confines the user's hooks when they run here on its work."""


def origin_of(places: Places, path: str) -> str:
    """Names a path of this machine to a host, which may serve several."""
    marker = f"{places.data}/hosts/.origin"
    if not os.path.islink(marker):
        Store(places).create()
        files.make_private_folder(os.path.dirname(marker))
        with suppress(FileExistsError):
            os.symlink(os.urandom(8).hex(), marker)
    return os.readlink(marker) + path


class Register:
    def __init__(self, places: Places, host: str) -> None:
        self._places = places
        self._folder = f"{places.data}/hosts/{host}"
        self._retired = f"{self._folder}/.removed"
        self._known: dict[str, Sent] = {}

    def private(self, sent: Sent) -> str:
        return f"{self._folder}/{sent.name}.{sent.ticket}"

    def add(self, sent: Sent) -> None:
        """Before the host is asked, so that no cut leaves a worker there whose work could not be landed."""
        Store(self._places).create()
        files.make_private_folder(self.private(sent))
        files.save(f"{self.private(sent)}/sent.json", sent)
        self._known.pop(f"{sent.name}.{sent.ticket}", None)

    def of(self, status: Status) -> Sent | None:
        """The name and the ticket must have been checked, since they make a path."""
        return self._load(f"{status.name.rpartition(':')[2]}.{status.ticket}") if status.ticket else None

    def all(self) -> list[Sent]:
        return [sent for key in self._keys() if (sent := self._load(key))]

    def forget(self, sent: Sent) -> None:
        files.remove(self.private(sent))
        self._known.pop(f"{sent.name}.{sent.ticket}", None)

    def retire_all(self, name: str, *, but: str | None = None) -> None:
        """Put aside the records of this name. The host may have their workers in its archive."""
        for key in self._keys():
            other, _, ticket = key.rpartition(".")
            if other == name and ticket != but:
                files.remove(f"{self._retired}/{ticket}")
                disk.move(f"{self._folder}/{key}", f"{self._retired}/{ticket}")
                os.utime(f"{self._retired}/{ticket}")
                self._known.pop(key, None)

    def recall(self, status: Status, full_name: str) -> None:
        """If this worker is one that the host has restored, perhaps under another name."""
        if not status.ticket or self.of(status):
            return
        for folder in (f"{self._retired}/{status.ticket}", *self.folders(status.ticket)):
            if sent := files.load(f"{folder}/sent.json", Sent):
                checkout = sent.checkout and structs.replace(sent.checkout, worker=full_name)
                sent = structs.replace(sent, name=status.name, checkout=checkout)
                with suppress(OSError):  # another thread was quicker
                    files.save(f"{folder}/sent.json", sent)
                    files.remove(summary.summary_path(folder))
                    os.rename(folder, self.private(sent))
                return

    def folders(self, ticket: str = "") -> list[str]:
        """Of the records in use, or of those with one ticket."""
        return [f"{self._folder}/{key}" for key in self._keys() if key.endswith(ticket) and key[0] != "."]

    def retired_folders(self) -> list[str]:
        return [entry.path for entry in os.scandir(self._retired)] if os.path.isdir(self._retired) else []

    def _keys(self) -> list[str]:
        return os.listdir(self._folder) if os.path.isdir(self._folder) else []

    def _load(self, key: str) -> Sent | None:
        sent = self._known.get(key) or files.load(f"{self._folder}/{key}/sent.json", Sent)
        if sent:
            self._known[key] = sent
        return sent
