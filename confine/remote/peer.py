"""One other machine, and how its workers look from here: named `host:name`, with their work judged against yours."""

import copy
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import structs

from confine import files
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.model.status import Status
from confine.policy.config.hosts_file import Address
from confine.policy.places import Places
from confine.remote.link import Link
from confine.remote.sent import Register, Sent
from confine.remote.tails import Tails
from confine.remote.untrusted import with_full_name
from confine.store.records import check_name
from confine.workspace import summary

if TYPE_CHECKING:
    from confine.workspace.remote_checkout import RemoteCheckout


class Peer:
    def __init__(self, places: Places, address: Address) -> None:
        self.places = places
        self.name = address.name
        self.link = Link(places, address)
        self.register = Register(places, address.name)
        self.tails = Tails()
        self._followed = "", 0.0

    def follow(self, name: str) -> None:
        """Have the host send this worker's output as it comes."""
        latest, when = self._followed
        if name != latest or time.monotonic() - when > 1:
            self._followed = name, time.monotonic()
            self.link.mention("follow", name=name)

    def full(self, name: str) -> str:
        return f"{self.name}:{name}"

    def short(self, name: str) -> str:
        name = name.removeprefix(f"{self.name}:")
        check_name(name)
        return name

    def present(self, told: Status) -> Status:
        """A status as the host has told it, made into one of this machine's."""
        status, sent = copy.copy(told), self.register.of(told)
        status.name, status.host, status.stale_since = self.full(told.name), self.name, None
        status.is_forwarded = False
        status.copy_of = told.copy_of and self.full(told.copy_of)
        status.detail = with_full_name(told.detail, self.name, told.name)
        status.refusals = [
            structs.replace(refusal, worker=status.name, fix=with_full_name(refusal.fix, self.name, told.name))
            for refusal in told.refusals
        ]
        status.repository = sent.checkout.repository if sent and sent.checkout else None
        if sent:
            status.crew, status.sources = sent.crew, list(sent.sources)
            status.warnings = [*told.warnings, *sent.warnings]
        if not (sent and sent.checkout):
            status.actions = [action for action in told.actions if action not in ("land", "update")]
        elif told.branch:
            status.branch = sent.checkout.branch
            known = summary.read_summary(self.register.private(sent))
            if known and self._is_fetched(told, sent):
                status.work, status.size = known.state, known.size
        return status

    def work_version(self, status: Status) -> object:
        """None if what is known of its work is current. Otherwise it changes whenever another try is worth it."""
        sent = self.register.of(status)
        if not (sent and sent.checkout and status.branch and status.work_id) or status.is_busy:
            return None
        private = self.register.private(sent)
        known = summary.read_summary(private)
        refs = known and summary.refs_version(known.git_folders)
        is_current = known and known.version == refs and not summary.is_stale(private)
        return None if is_current and self._is_fetched(status, sent) else (status.work_id, known, refs)

    def catch_up(self, status: Status) -> None:
        """Fetch its work if that has changed, and try it against the user's branch."""
        sent = self.register.of(status)
        if sent and sent.checkout:
            with suppress(CrewError, OSError):  # `crew diff` says what is wrong
                if not self._is_fetched(status, sent):
                    self.fetch(sent)
                self.twin(sent).state(sent.checkout)

    def _is_fetched(self, status: Status, sent: Sent) -> bool:
        return files.load(summary.fetched_path(self.register.private(sent)), str) == status.work_id

    def twin(self, sent: Sent) -> "RemoteCheckout":
        from confine.workspace.remote_checkout import RemoteCheckout  # a listing does without git's modules

        return RemoteCheckout(self.places, self.full(sent.name), self.register.private(sent))

    def fetch(self, sent: Sent) -> list[str]:
        """Returns what the host says of work that is elsewhere in the checkout."""
        from confine.remote import shipping

        assert sent.checkout is not None
        twin = self.twin(sent)
        with twin.shadow(sent.checkout) as shadow:
            notes = shipping.fetch(self.link, twin, shadow, sent.name).elsewhere
        return [with_full_name(note, self.name, sent.name) for note in notes]

    def sent_with_checkout(self, status: Status) -> tuple[Sent, Checkout]:
        sent, name = self.register.of(status), status.name
        if status.branch is None:
            raise CrewError(f"{name} has no checkout of its own.", f"It works in {status.folder}: use git there.")
        if not (sent and sent.checkout and os.path.isdir(self.register.private(sent))):
            reason = f"{name} was not started from this machine, so no repository here is known to be its own."
            raise CrewError(reason, "Review and merge it where it was started.")
        return sent, sent.checkout
