"""The host that is this machine.

Planning, git and the doctor take long to import, so each is imported by the calls that need it.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import structs

from confine.agents import registry
from confine.flags import projects
from confine.host import serving, starting
from confine.host.base import Host, Watch
from confine.host.local_visits import LocalVisits
from confine.host.local_watch import LocalWatch
from confine.keeper.control import Request
from confine.model.advice import Diagnosis, Explanation, with_hosts
from confine.model.errors import CrewError, Refused
from confine.model.events import Answer
from confine.model.profile import Profile
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import PAGE_BYTES, Conversation, Machine, Page, SlashCommand, Update, Use
from confine.model.spec import Caps, Spec
from confine.model.status import Status
from confine.policy import hosts, programs
from confine.policy.explain import explain_host, explain_path
from confine.policy.places import Places
from confine.store import journal


class LocalHost(LocalVisits, Host):
    def __init__(self, places: Places | None = None) -> None:
        """Without `places`, those that this process's environment names."""
        super().__init__(places or Places.from_env())

    # What only makes sense on the client's own machine

    def run_in_foreground(self, spec: Spec) -> Status:
        return self.client.run_in_foreground(spec)

    def finish_interrupted(self) -> None:
        self.client.finish_interrupted()

    def guard_this_process(self) -> None:
        programs.guard_this_process(self.places)

    def check_not_a_worker(self) -> None:
        self.client.check_not_a_worker()

    def likely_names(self) -> list[str]:
        """For completion, which can't wait for another machine."""
        return self.names()

    # Looking at workers

    def names(self) -> list[str]:
        return self._store.names()

    def statuses(self) -> list[Status]:
        return self.client.statuses()

    def status(self, name: str) -> Status:
        return self.client.status(name)

    def spec(self, name: str) -> Spec:
        record = self._store.find(name)
        spec = record.spec()
        return structs.replace(spec, shape=spec.shape and with_hosts(spec.shape, record.allowed_hosts()))

    def wait(self, name: str, timeout: float | None, *, background: bool = False) -> Status:
        return self.client.wait(name, timeout, lambda status: status.rests(background))

    def watch(self, listener: Callable[[Update], None]) -> Watch:
        return LocalWatch(self.client, listener)

    def journal_size(self, name: str) -> int:
        return journal.size(self._store.record(name).journal)

    def read_forward(self, name: str, cursor: int, limit: int = PAGE_BYTES) -> Page:
        entries, end = journal.read_forward(self._store.record(name).journal, cursor, limit)
        return Page(entries, cursor, end)

    def read_backward(self, name: str, before: int, limit: int = PAGE_BYTES) -> Page:
        path = self._store.record(name).journal
        end = journal.line_start(path, min(before, journal.size(path)))
        entries, start = journal.read_backward(path, end, limit)
        return Page(entries, start, end)

    def profile(self, name: str) -> Profile | None:
        return self._store.record(name).profile()

    def use(self, name: str) -> Use:
        from confine.host.measuring import use_of

        return use_of(self._store.find(name))

    # Starting and steering

    def preview(self, spec: Spec, *, draft: bool = False) -> None:
        from confine.launch.worker_plan import preview

        starting.check_is_for_here(self.places, spec)
        self.client.check_name_is_free(spec.name)
        preview(self.places, spec)
        if not draft:
            starting.check_message(spec.task)
            starting.check_numbers(spec)

    def start(self, spec: Spec) -> Status:
        return self.client.start(spec)

    def start_copies(self, spec: Spec, count: int) -> list[Status]:
        named = structs.replace(spec, name=spec.name or starting.fresh_name_for_copies(self._store))
        copies = starting.copies_of(named, count)
        for copy in copies:
            self.client.check_name_is_free(copy.name)
        statuses = [self.client.start(copies[0])]
        if statuses[0].state != "refused":  # or the rest would be, for the same reason
            statuses += map(self.client.start, copies[1:])
        return statuses

    def add(self, spec: Spec) -> Status:
        return self.client.add(spec)

    def resume(
        self, name: str, message: str | None = None, *, profile: str | None = None, caps: Caps | None = None
    ) -> Status:
        changes: dict[str, Any] = {}
        if caps:
            changes["caps"] = caps.over(self._store.find(name).spec().caps)
        if profile:
            changes |= {"profile": profile, "shape": None}
        return self.client.resume(name, message, **changes)

    def send(self, name: str, text: str) -> Status:
        return self.client.send(name, text)

    def send_back(self, name: str) -> Status:
        from confine.launch.check import after_failed_check

        status, check = self.client.status(name), self.spec(name).check
        if check is None or status.check != "failed":
            raise CrewError(f"{name} has not failed a check.", f"Run: crew show {name}")
        return self.client.send(name, after_failed_check(check, status.check_output))

    def set_caps(self, name: str, caps: Caps) -> Status:
        if not all(cap is None or 0 < cap < float("inf") for cap in (caps.cost_usd, caps.seconds)):
            raise CrewError("A cap must be above zero.", "Leave it out to keep it as it is.")
        self.client.request(Request("caps", name, caps=caps))
        return self.client.status(name)

    def interrupt(self, name: str) -> None:
        self.client.interrupt(name)

    def answer(self, name: str, ask_id: str, answer: Answer) -> None:
        self.client.answer(name, ask_id, answer)

    def kill(self, name: str) -> Status:
        """Its run line goes too, since that runs what the worker wrote."""
        status = self.client.kill(name)
        if status.serving:
            serving.stop(self._store.find(name))
            return self.status(name)
        return status

    def remove(self, name: str, *, force: bool = False) -> None:
        self.client.remove(name, force=force)

    def slash_commands(self, folder: str, engine: str = "claude") -> list[SlashCommand]:
        found = list(registry.agent_class(engine).slash_commands(self.places, os.path.abspath(folder)))
        return sorted({command.name: command for command in reversed(found)}.values(), key=lambda command: command.name)

    def mcp_servers(self, folder: str, engine: str, agent: str = "") -> list[str]:
        try:
            return sorted(registry.agent_class(engine).mcp_servers(self.places, os.path.realpath(folder), agent))
        except Refused:  # the start says what is wrong with its settings or its command
            return []

    # Profiles

    def profile_names(self, folder: str) -> list[str]:
        from confine.policy.config.profile_files import profile_names

        return profile_names(self.places, folder)

    def shape(self, profile: str, folder: str) -> ProfileSpec:
        from confine.launch.plan import load_shape

        return load_shape(self.places, profile, folder)

    def profile_for(self, spec: Spec) -> Profile:
        from confine.launch.worker_plan import make_plan

        return make_plan(self.places, spec).profile

    def explain(self, profile: Profile, target: str, folder: str) -> Explanation:
        path = os.path.join(folder, os.path.expanduser(target))
        name, port = hosts.split(hosts.normalise(target) or "")
        if port and not os.path.lexists(path):
            return explain_host(profile, name, port)
        return explain_path(profile, path)

    # The machine

    @property
    def machine(self) -> Machine:
        return Machine(self.places.home, self.places.projects)

    def subfolders(self, folder: str, prefix: str) -> list[str]:
        try:
            with os.scandir(folder) as entries:
                return [entry.name for entry in entries if entry.name.startswith(prefix) and entry.is_dir()]
        except (OSError, ValueError):
            return []

    def modes(self, paths: list[str]) -> dict[str, int]:
        found = {}
        for path in paths:
            with suppress(OSError):
                found[path] = stat.S_IMODE(os.lstat(path).st_mode)
        return found

    def subagent_count(self, conversation: Conversation) -> int:
        return projects.subagent_count(self.places.projects, conversation)

    def doctor(self) -> Iterator[Diagnosis]:
        from confine.host.doctor import examine

        return examine(self.places)

    def check_can_start(self) -> None:
        from confine.host.doctor import why_no_worker_can_start

        problem = why_no_worker_can_start(self.places)
        if problem:
            raise problem
