"""One other machine, and how its workers look from here: named `host:name`, with their work judged against yours."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

from msgspec import structs

from confine import files
from confine.host.calls import CALLS, Call
from confine.host.views import with_pull_request, with_summary
from confine.model import actions
from confine.model.advice import ProjectAllowance
from confine.model.errors import CrewError
from confine.model.news import Happened
from confine.model.profile_spec import BUILT_IN
from confine.model.removed import Archived, Found, Holding, Removed, Restored
from confine.model.shown import Review, Worker
from confine.model.spec import Checkout, Spec
from confine.policy.config.hosts_file import Address
from confine.policy.places import Places
from confine.remote.far.feed import Feed
from confine.remote.near.link import Link, by_name
from confine.remote.near.sent import Register, Sent
from confine.remote.near.tails import Tails
from confine.store.records import check_name
from confine.workspace import summary

if TYPE_CHECKING:
    from confine.workspace.remote_checkout import RemoteCheckout

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


class SshHost:
    def __init__(self, places: Places, address: Address) -> None:
        self.places = places
        self.name = address.name
        self.link = Link(places, address)
        self.register = Register(places, address.name)
        self.tails = Tails()
        self.last_opened: dict[str, Sent] = {}
        """Whose work each name last stood for, so that paging through a change asks the host nothing."""
        self._followed = "", 0.0

    # Names and values, there and here

    def full(self, name: str) -> str:
        return f"{self.name}:{name}"

    def short(self, name: str) -> str:
        name = name.removeprefix(f"{self.name}:")
        check_name(name)
        return name

    def call(
        self, method: Callable[Concatenate[Any, Arguments], T], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> T:
        entry = CALLS[method.__qualname__]
        return cast(T, self.forward(entry, by_name(entry, args, kwargs)))

    def forward(self, entry: Call, arguments: dict[str, Any]) -> Any:
        """Send a call with the names that the host knows, and give its result with those that are used here."""
        there = {key: self.short(value) if key == "name" else value for key, value in arguments.items()}
        there.pop("host", None)
        return self._from_here(self.link.send(entry, there), there.get("name"))

    def _from_here(self, value: object, about: str | None) -> object:
        match value:
            case list() | tuple():
                return type(value)(self._from_here(item, about) for item in value)
            case Worker() if about not in (None, value.name):
                reason = f"Asked about {self.name}:{about}, its host answered about another worker."
                raise CrewError(reason, "Run: crew doctor")
            case Worker():
                return self.present(value)
            case Restored():
                return structs.replace(value, worker=self.present(value.worker))
            case Removed() | Happened(is_removed=True):
                worker = structs.replace(value.worker, name=self.full(value.worker.name), host=self.name)
                return structs.replace(value, worker=worker)
            case Archived():
                removed, review = self._from_here(value.removed, None), self._from_here(value.review, None)
                return structs.replace(value, removed=removed, review=review)
            case Happened(is_removed=False):
                return structs.replace(value, worker=self.present(value.worker))
            case Found():
                return structs.replace(value, worker=self.full(value.worker))
            case Holding():
                return structs.replace(value, host=self.name)
            case Spec() if about:
                return structs.replace(value, name=self.full(about), host=self.name)
            case Review():
                flags = [structs.replace(flag, worker=self.full(about or flag.worker)) for flag in value.flags]
                return Review(flags, value.reviewed)
            case ProjectAllowance():
                return structs.replace(value, host=self.name)
        return value

    def present(self, told: Worker) -> Worker:
        """Which repository its work is for, and what it started from, is taken from this machine's records alone."""
        self.register.recall(told, self.full(told.name))
        name, sent = self.full(told.name), self.register.of(told)
        worker = structs.replace(
            told,
            name=name,
            host=self.name,
            stale_since=None,
            is_forwarded=False,
            overlaps=(),
            pull_request=None,
            copy_of=told.copy_of and self.full(told.copy_of),
            refusals=[structs.replace(refusal, worker=name) for refusal in told.refusals],
            repository=sent.checkout.repository if sent and sent.checkout else None,
        )
        if sent:
            warnings = [*told.warnings, *sent.warnings]
            worker = structs.replace(worker, crew=sent.crew, sources=list(sent.sources), warnings=warnings)
        return self.with_known_work(worker)

    def follow(self, name: str) -> None:
        """Have the host send this worker's output as it comes."""
        latest, when = self._followed
        if name != latest or time.monotonic() - when > 1:
            self._followed = name, time.monotonic()
            self.link.mention(Feed.follow, name)

    # Its workers' work, as it has been fetched

    def with_known_work(self, worker: Worker) -> Worker:
        """Work that has not been fetched yet is shown as the host sees it."""
        sent = self.register.of(worker)
        if not (sent and sent.checkout and worker.branch):
            return worker
        known = summary.read_summary(self.register.private(sent))
        worker = with_pull_request(worker, self.register.private(sent))
        if known and self._is_fetched(worker, sent):
            worker = with_summary(worker, known, self.register.private(sent))
        return structs.replace(worker, branch=sent.checkout.branch)

    def work_version(self, worker: Worker) -> object:
        """None if what is known of its work is current. Otherwise it changes whenever another try is worth it."""
        sent = self.register.of(worker)
        if not (sent and sent.checkout and worker.branch and worker.work_id) or worker.is_busy:
            return None
        private = self.register.private(sent)
        known = summary.read_summary(private)
        refs = known and summary.refs_version(known.git_folders)
        is_current = known and known.version == refs and not summary.is_stale(private)
        return None if is_current and self._is_fetched(worker, sent) else (worker.work_id, known, refs)

    def catch_up(self, worker: Worker) -> None:
        """Fetch its work if that has changed, and try it against the user's branch."""
        sent = self.register.of(worker)
        if sent and sent.checkout:
            with suppress(CrewError, OSError):  # `crew diff` says what is wrong
                if not self._is_fetched(worker, sent):
                    self.fetch(sent)
                self.checkout_of(sent).state(sent.checkout)

    def checkout_of(self, sent: Sent) -> "RemoteCheckout":
        from confine.launch.hook_sandbox import HookSandbox
        from confine.workspace.remote_checkout import RemoteCheckout  # a listing does without git's modules

        name = self.full(sent.name)
        # An earlier release did not record the profile, which may have closed the network.
        sandbox = HookSandbox(self.places, name, sent.profile_spec or BUILT_IN["strict"])
        return RemoteCheckout(self.places, name, self.register.private(sent), sandbox)

    def fetch(self, sent: Sent) -> list[str]:
        """Returns what the host says of work that is elsewhere in the checkout."""
        from confine.remote.near import shipping

        assert sent.checkout is not None
        fetched = self.checkout_of(sent)
        with fetched.shadow(sent.checkout) as shadow:
            return shipping.fetch(self.link, fetched, shadow, sent.name).elsewhere

    def sent_with_checkout(self, worker: Worker) -> tuple[Sent, Checkout]:
        sent = self.register.of(worker)
        if worker.branch is None and sent and sent.checkout:
            raise actions.no_work_yet(worker.name)
        if worker.branch is None:
            raise actions.no_checkout(worker.name, worker.folder)
        if not (sent and sent.checkout and os.path.isdir(self.register.private(sent))):
            raise actions.started_elsewhere(worker.name)
        self.last_opened[worker.name] = sent
        return sent, sent.checkout

    def _is_fetched(self, worker: Worker, sent: Sent) -> bool:
        return files.load(summary.fetched_path(self.register.private(sent)), str) == worker.work_id
