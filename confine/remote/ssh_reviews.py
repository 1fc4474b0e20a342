"""`Reviews`, for the workers of another machine. Their work is fetched, and then read and landed here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec import structs

from confine.agents import registry
from confine.host import landing
from confine.host.local import LocalHost
from confine.host.reviews import Reviews
from confine.model.advice import Allowance, ProjectAllowance
from confine.model.changes import ChangedFile, Changes, Landing, Line, Marks, Overview, Repository, Spot
from confine.model.errors import CrewError
from confine.model.shown import Review
from confine.model.spec import Checkout
from confine.model.status import Status
from confine.model.text import one_line
from confine.policy.config.hosts_file import Address
from confine.remote.peer import Peer
from confine.remote.sent import Sent

if TYPE_CHECKING:
    from confine.workspace.git.shadow import Shadow
    from confine.workspace.read.review_cache import ReviewCache
    from confine.workspace.remote_checkout import RemoteCheckout

NOTHING = type(None)


class SshReviews(Reviews):
    def __init__(self, local: LocalHost, address: Address) -> None:
        self.local = local
        self.peer = Peer(local.places, address)
        self.link = self.peer.link
        self._short = self.peer.short
        self._reviewed: dict[str, Sent] = {}
        """Whose change each name last stood for, so that paging through it asks the host nothing."""

    def _told(self, name: str) -> Status:
        """As the host has it. It can't answer for another worker than the one that was asked about."""
        return self._about(name, self.link.ask(Status, "status", name=self._short(name)))

    def _about(self, name: str, status: Status) -> Status:
        if status.name != self._short(name):
            raise CrewError(f"Asked about {name}, its host answered about another worker.", "Run: crew doctor")
        return status

    def _changed(self, method: str, name: str, **arguments: object) -> Status:
        return self.peer.present(self._about(name, self.link.do(Status, method, name=self._short(name), **arguments)))

    def _look(self, name: str) -> Status:
        return self.peer.present(self._told(name))

    # Flags

    def flags(self, name: str) -> Review:
        review = self.link.ask(Review, "flags", name=self._short(name))
        return Review([structs.replace(flag, worker=name) for flag in review.flags], review.reviewed)

    def mark_reviewed(self, name: str, flag_ids: list[int]) -> None:
        self.link.ask(NOTHING, "mark_reviewed", name=self._short(name), flag_ids=flag_ids)

    def propose_allowance(self, name: str, flag_id: int) -> Allowance:
        allowance = self.link.ask(Allowance, "propose_allowance", name=self._short(name), flag_id=flag_id)
        return structs.replace(allowance, worker=name)

    def allow(self, allowance: Allowance, *, for_project: bool = False) -> Status:
        there = structs.replace(allowance, worker=self._short(allowance.worker))
        return self.peer.present(self.link.do(Status, "allow", allowance=there, for_project=for_project))

    def project_allowances(self) -> list[ProjectAllowance]:
        found = self.link.ask(list[ProjectAllowance], "project_allowances")
        return [structs.replace(allowance, project=self.peer.full(allowance.project)) for allowance in found]

    def withdraw(self, allowance: ProjectAllowance) -> None:
        there = structs.replace(allowance, project=allowance.project.partition(":")[2])
        self.link.do(NOTHING, "withdraw", allowance=there)

    # Reading a change

    def overview(self, name: str, *, fresh: bool = False, since: str | None = None) -> Overview:
        from confine.workspace.read import reviewing  # git

        status = self._ready(name)
        self._reviewed[name] = self.peer.sent_with_checkout(status)[0]
        is_known = not (fresh or since or status.is_busy) and self.peer.work_version(status) is None
        known = self._shelf(name).current() if is_known else None
        if known:
            return known
        with self._fetched(status) as (twin, checkout, elsewhere), twin.read(checkout) as work:
            overview = reviewing.since(work, since) if since else reviewing.look_again(work)
            return overview if work.entries else structs.replace(overview, notes=[*overview.notes, *elsewhere])

    def changed_files(self, name: str, version: str, start: int, count: int) -> list[ChangedFile]:
        return self._shelf(name).files(version, start, count)

    def changed_lines(self, name: str, version: str, start: Spot, count: int) -> list[Line]:
        return self._shelf(name).lines(version, start, count)

    def search_change(self, name: str, version: str, text: str, after: Spot) -> Spot | None:
        return self._shelf(name).search(version, text, after)

    def marks(self, name: str) -> Marks:
        self._reviewed.pop(name, None)  # a review begins here, and the name may be another worker's by now
        return self._shelf(name).marks()

    def set_marks(self, name: str, marks: Marks) -> None:
        self._shelf(name).save_marks(marks)

    def _shelf(self, name: str) -> "ReviewCache":
        from confine.workspace.read.review_cache import ReviewCache

        if name not in self._reviewed:
            self._reviewed[name] = self.peer.sent_with_checkout(self._look(name))[0]
        return ReviewCache(f"{self.peer.register.private(self._reviewed[name])}/git")

    # Work in checkouts

    @contextmanager
    def _fetched(self, status: Status) -> Iterator[tuple["RemoteCheckout", Checkout, list[str]]]:
        """Its twin with the work as it is now, and what the host says of other work in the checkout."""
        from confine.workspace.read.work import NeedsMending

        sent, checkout = self.peer.sent_with_checkout(status)
        elsewhere = self.peer.fetch(sent)
        try:
            with landing.offering_to_send(status):
                yield self.peer.twin(sent), checkout, elsewhere
        except NeedsMending as error:
            raise CrewError(error.reason, f"{error.request}, in: crew shell {status.name}") from None

    def _ready(self, name: str) -> Status:
        """The host names the engine, and only a known one can be asked whether it takes messages."""
        status = self._look(name)
        if status.engine not in registry.ENGINES:
            raise CrewError(f"{name} runs on an engine that this crew does not know.", "Upgrade crew here.")
        return status

    def changes(self, name: str, *, with_patches: bool = True) -> Changes:
        with self._fetched(self._ready(name)) as (twin, checkout, elsewhere):
            changes = twin.changes(checkout, with_patches=with_patches)
        return changes if changes.files else structs.replace(changes, notes=[*changes.notes, *elsewhere])

    def land(self, name: str, how: Landing | None = None) -> str:
        status, how = self._ready(name), how or Landing()
        self.peer.sent_with_checkout(status)
        warning = landing.check_ready(status, force=how.force)
        with self._fetched(status) as (twin, checkout, elsewhere):
            return " ".join([twin.land(checkout, how) + warning, *map(one_line, elsewhere)])

    def update(self, name: str) -> str:
        from confine.remote import ordering, shipping

        def run(shadow: "Shadow", commits: list[str], line: str) -> tuple[int, str]:
            shipping.push(self.link, shadow, commits, named=False)
            return self.link.do(tuple[int, str], "run_git", name=self._short(name), line=line)

        status = self._ready(name)
        sent, checkout = self.peer.sent_with_checkout(status)
        landing.check_can_update(status)
        ordering.check_history(self.local.places, checkout.repository, sent.checks)
        with self._fetched(status) as (twin, checkout, _):
            updated = twin.update_there(checkout, run)
        return landing.after_update(status, updated, lambda text: self._changed("send", name, text=text))

    def branch(self, name: str, branch: str | None = None) -> str:
        status = self._ready(name)
        self.peer.sent_with_checkout(status)
        warning = landing.check_ready(status, force=True)
        with self._fetched(status) as (twin, checkout, _):
            branch = checkout.branch if branch is None else branch
            twin.branch(checkout, branch)
        return f"{name}'s work is on the branch {branch}.{warning}"

    def pull_request(self, name: str, *, force: bool = False) -> str:
        status = self._ready(name)
        sent, _ = self.peer.sent_with_checkout(status)
        landing.check_ready(status, force=force, command="pr")
        with self._fetched(status) as (twin, checkout, _):
            return twin.pull_request(checkout, sent.task)

    def offer(self, name: str, folder: str) -> str:
        """Put its work among the objects of the repository at `folder`, for another checkout to start from."""
        from confine.remote.sources import hand_over

        status = self._ready(name)
        with self._fetched(status) as (twin, checkout, _):
            return hand_over(self.local.places, status, twin, checkout, folder)

    def repository_at(self, folder: str) -> Repository | None:
        return self.link.ask(Repository | None, "repository_at", folder=folder)  # type: ignore[arg-type]

    def editor_argv(self, name: str, path: str = "", line: int = 0) -> list[str]:
        raise CrewError(f"{name}'s files are on {self.peer.name}.", f"Open a shell there: crew shell {name}")

    # What a client remembers

    def mark_read(self, name: str, finished: float) -> None:
        self.link.ask(NOTHING, "mark_read", name=self._short(name), finished=finished)

    def preference(self, key: str) -> str | None:
        return self.local.preference(key)

    def set_preference(self, key: str, value: str) -> None:
        self.local.set_preference(key, value)
