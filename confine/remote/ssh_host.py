"""The host that is another machine, reached through the user's own `ssh`. Its workers are named `host:name`."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait

from msgspec import structs

from confine.host import starting
from confine.host.base import Host, Watch
from confine.host.claims import name_taken
from confine.model.advice import Diagnosis, Explanation
from confine.model.errors import CrewError, Unreachable
from confine.model.events import Answer
from confine.model.profile import Profile
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import PAGE_BYTES, Conversation, Machine, Page, SlashCommand, Update, Use
from confine.model.spec import Caps, Spec
from confine.model.status import Status
from confine.model.text import in_binary_units, one_line
from confine.remote import wire
from confine.remote.connection import garbled
from confine.remote.ssh_reviews import NOTHING
from confine.remote.ssh_visits import SshVisits
from confine.remote.threads import each
from confine.remote.untrusted import MOST_WORKERS
from confine.remote.watching import SshWatch

_WORK_PATIENCE = 10.0
_LONGEST_WAIT = 5.0
_MOST_SKEW = 60


class SshHost(SshVisits, Host):
    # Looking at workers

    def names(self) -> list[str]:
        return [self.peer.full(status.name) for status in self._all_told()]

    def statuses(self) -> list[Status]:
        return self._with_work(self._all_told())

    def status(self, name: str) -> Status:
        return self._with_work([self._told(name)])[0]

    def _all_told(self) -> list[Status]:
        told = self.link.ask(list[Status], "statuses")
        if len(told) > MOST_WORKERS:
            raise garbled(self.peer.name, wire.Garbled(f"it has more than {MOST_WORKERS:,} workers"))
        return told

    def _with_work(self, told: list[Status]) -> list[Status]:
        """Work that takes long to fetch is shown as the host sees it."""
        behind = [status for status in told if self.peer.work_version(status) is not None]
        lanes = filter(None, (behind[lane::4] for lane in range(4)))
        wait(each(lambda lane: list(map(self.peer.catch_up, lane)), lanes), _WORK_PATIENCE)
        return list(map(self.peer.present, told))

    def spec(self, name: str) -> Spec:
        return structs.replace(self.link.ask(Spec, "spec", name=self._short(name)), name=name, host=self.peer.name)

    def wait(self, name: str, timeout: float | None, *, background: bool = False) -> Status:
        """Once the host has answered, this outlasts any cut."""
        told, deadline = self._told(name), time.monotonic() + (float("inf") if timeout is None else timeout)
        while not told.rests(background):
            left = deadline - time.monotonic()
            if left <= 0:
                raise CrewError(f"{name} is still {told.state} after {timeout:g} s.", f"Run: crew show {name}")
            try:
                seconds = min(left, _LONGEST_WAIT)
                told = self._about(
                    name, self.link.ask(Status, "wait", name=told.name, seconds=seconds, background=background)
                )
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
        return self._with_work([told])[0]

    def watch(self, listener: Callable[[Update], None]) -> Watch:
        return SshWatch(self.peer, listener)

    def journal_size(self, name: str) -> int:
        size = self.peer.tails.size(self._short(name))
        if size is None:
            return self.link.ask(int, "journal_size", name=self._short(name))
        self.peer.follow(self._short(name))
        return size

    def read_forward(self, name: str, cursor: int, limit: int = PAGE_BYTES) -> Page:
        name = self._short(name)
        page = self.peer.tails.forward(name, cursor)
        page = page or self.link.ask(Page, "read_forward", name=name, cursor=cursor, limit=limit)
        return self._checked(page, page.start == cursor)

    def read_backward(self, name: str, before: int, limit: int = PAGE_BYTES) -> Page:
        name = self._short(name)
        page = self.peer.tails.backward(name, before, limit)
        page = page or self.link.ask(Page, "read_backward", name=name, before=before, limit=limit)
        return self._checked(page, page.end <= before and (page.start < before or not before))

    def _checked(self, page: Page, fits: bool) -> Page:
        """Or a reader would go round for ever."""
        if not fits:
            raise garbled(self.peer.name, wire.Garbled("a page is not the one that was asked for"))
        return page

    def profile(self, name: str) -> Profile | None:
        return self.link.ask(Profile | None, "profile", name=self._short(name))  # type: ignore[arg-type]

    def use(self, name: str) -> Use:
        return self.link.ask(Use, "use", name=self._short(name))

    # Starting and steering. What sends a checkout imports git's modules.

    def preview(self, spec: Spec, *, draft: bool = False) -> None:
        from confine.remote.ordering import draft_order

        self.link.ask(NOTHING, "preview", order=draft_order(self.peer, spec), draft=draft, name=spec.name)

    def start(self, spec: Spec) -> Status:
        return self._start(self._named(spec), held=False)

    def add(self, spec: Spec) -> Status:
        return self._start(self._named(spec), held=True)

    def start_copies(self, spec: Spec, count: int) -> list[Status]:
        copies = starting.copies_of(self._named(spec), count)
        for copy in copies:
            if not self.link.ask(bool, "is_free", name=copy.name):
                raise name_taken(self.peer.full(copy.name))
        statuses = [self.start(copies[0])]
        if statuses[0].state != "refused":  # or the rest would be, for the same reason
            statuses += map(self.start, copies[1:])
        return statuses

    def _named(self, spec: Spec) -> Spec:
        """Here and not there, since it goes on record here first."""
        if spec.name:
            return spec
        names = [status.name for status in self._all_told()]
        taken = {*names, *(name.rpartition("-")[0] for name in names)}
        fresh = next(name for number in itertools.count(len(names) + 1) if (name := f"worker-{number}") not in taken)
        return structs.replace(spec, name=fresh)

    def _start(self, spec: Spec, *, held: bool) -> Status:
        from confine.remote.ordering import ordering

        with ordering(self.peer, [spec]) as (order,):
            told = self.link.do(Status, "start", name=spec.name, order=order, held=held)
        self.peer.register.forget_all(spec.name, but=order.spec.ticket)
        return self.peer.present(self._about(spec.name, told))

    def bring_up(self, specs: list[Spec]) -> list[tuple[Status, bool]]:
        """Its part of a crew: each worker's status, and whether this call started it."""
        from confine.remote.ordering import ordering

        with ordering(self.peer, specs) as orders:
            results = self.link.do(list[tuple[Status, bool]], "bring_up", orders=orders)
        for status, _ in results:
            if status.name in (spec.name for spec in specs):
                self.peer.register.forget_all(status.name, but=status.ticket)
        return [(self.peer.present(status), is_fresh) for status, is_fresh in results]

    def resume(
        self, name: str, message: str | None = None, *, profile: str | None = None, caps: Caps | None = None
    ) -> Status:
        order = None
        if profile:
            from confine.remote.ordering import plain_order

            folder = self._look(name).repository or self.local.places.home
            order = plain_order(self.local.places, Spec(folder=folder, profile=profile))
        return self._changed("resume", name, message=message, caps=caps, order=order)

    def send(self, name: str, text: str) -> Status:
        starting.check_message(text)
        return self._changed("send", name, text=text)

    def send_back(self, name: str) -> Status:
        return self._changed("send_back", name)

    def set_caps(self, name: str, caps: Caps) -> Status:
        return self._changed("set_caps", name, caps=caps)

    def interrupt(self, name: str) -> None:
        self.link.do(NOTHING, "interrupt", name=self._short(name))

    def answer(self, name: str, ask_id: str, answer: Answer) -> None:
        self.link.do(NOTHING, "answer", name=self._short(name), ask_id=ask_id, answer=answer)

    def kill(self, name: str) -> Status:
        return self._changed("kill", name)

    def remove(self, name: str, *, force: bool = False) -> None:
        """Only this machine knows whether the work has landed."""
        short, status = self._short(name), None if force else self._ready(name)
        if status and status.repository and not status.is_live and self.link.ask(bool, "has_checkout", name=short):
            with self._fetched(status) as (twin, checkout, _):
                twin.check_can_remove(checkout)
            self.link.do(NOTHING, "remove_landed", name=short, work_id=twin.fetched_id)
        else:
            self.link.do(NOTHING, "remove", name=short, force=force)
        self.peer.register.forget_all(short)

    def slash_commands(self, folder: str, engine: str = "claude") -> list[SlashCommand]:
        return self.link.ask(list[SlashCommand], "slash_commands", folder=folder, engine=engine)

    def mcp_servers(self, folder: str, engine: str, agent: str = "") -> list[str]:
        return self.link.ask(list[str], "mcp_servers", folder=folder, engine=engine, agent=agent)

    # Profiles

    def profile_names(self, folder: str) -> list[str]:
        return self.link.ask(list[str], "profile_names", folder=folder)

    def shape(self, profile: str, folder: str) -> ProfileSpec:
        return self.link.ask(ProfileSpec, "shape", profile=profile, folder=folder)

    def profile_for(self, spec: Spec) -> Profile:
        return self.link.ask(Profile, "profile_for", spec=spec)

    def explain(self, profile: Profile, target: str, folder: str) -> Explanation:
        return self.link.ask(Explanation, "explain", profile=profile, target=target, folder=folder)

    # The machine

    @property
    def machine(self) -> Machine:
        return self.link.ask(Machine, "machine")

    def vitals(self) -> wire.Vitals:
        return self.link.ask(wire.Vitals, "vitals")

    def subfolders(self, folder: str, prefix: str) -> list[str]:
        return self.link.ask(list[str], "subfolders", folder=folder, prefix=prefix)

    def modes(self, paths: list[str]) -> dict[str, int]:
        return self.link.ask(dict[str, int], "modes", paths=paths)

    def subagent_count(self, conversation: Conversation) -> int:
        return self.link.ask(int, "subagent_count", conversation=conversation)

    def doctor(self) -> Iterator[Diagnosis]:
        check = self.peer.full("ssh")
        try:
            self.link.connect()
            self.vitals()  # the first is slowed by an import
            started = time.monotonic()
            vitals, trip = self.vitals(), time.monotonic() - started
            free = in_binary_units(vitals.free_memory)
            yield Diagnosis(check, True, f"crew {vitals.version}, {trip * 1000:.0f} ms away, {free} of memory free")
            skew = abs(vitals.time - time.time())
            if skew > _MOST_SKEW:
                fix = "Set both clocks by NTP, or the times of its workers are shown wrong."
                yield Diagnosis(self.peer.full("clock"), False, f"{skew:.0f} s off this machine's", fix)
            for finding in self.link.ask_patiently(list[Diagnosis], "doctor")[:50]:
                advice = finding.fix and f"On {self.peer.name}: {one_line(finding.fix)}"
                yield structs.replace(finding, check=self.peer.full(one_line(finding.check, 20)), fix=advice)
        except CrewError as error:
            yield Diagnosis(check, False, error.reason, error.fix)

    def check_can_start(self) -> None:
        self.link.ask(NOTHING, "check_can_start")
