"""The sandbox of the user's git hooks. A hook may run the worker's code, so it gets no more than that worker does."""

import os
from collections.abc import Collection

from msgspec import structs

from confine import files
from confine.agents import registry
from confine.launch import hidden_checks
from confine.launch.plan import Plan, named_hosts, plan_line
from confine.model import events
from confine.model.denial import Denial
from confine.model.paths import within
from confine.model.profile_spec import BUILT_IN, ProfileSpec
from confine.model.spec import Spec
from confine.model.text import clip
from confine.policy.given import tool_settings
from confine.policy.needs import AgentNeeds, Needs
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.records import Record
from confine.workspace.git.shadow import Shadow
from confine.workspace.hooks.stage import Job, Ran

_LONGEST = 30 * 60


class HookSandbox:
    def __init__(self, places: Places, name: str, profile_spec: ProfileSpec | None = None) -> None:
        """Without a profile, it has that of the worker `name` on this machine, or the default if there is none."""
        self._places = places
        self._name = name
        self._profile_spec = profile_spec

    def hidden(self) -> Collection[str]:
        return [*hidden_checks.crew_files(self._places), *hidden_checks.scripts(self._places)]

    def run(self, shadow: Shadow, job: Job) -> Ran:
        import asyncio  # slow to load, and most commands run no hook

        from confine.launch.resources import MeteredRun

        select.sweep(self._places, job.scratch)  # after a run that was killed
        files.remove(job.scratch)
        files.make_private_folder(job.scratch)
        record = self._record(job.scratch)
        plan = self._plan(record.spec(), shadow, job)
        output, denials = "", list[Denial]()

        def collect(event: events.Output) -> None:
            nonlocal output
            output = clip(output + event.text, events.TEXT_LIMIT)

        async def attend() -> int:
            run = MeteredRun(record, plan, denials.append)
            run.release()
            return await asyncio.wait_for(run.attend_printing(collect), _LONGEST)

        try:
            code = asyncio.run(attend())
        except TimeoutError:
            code, output = 124, f"{output}\nstopped after {_LONGEST // 60} minutes"
        finally:
            files.remove(job.scratch)
        read = {denial.path for denial in denials if denial.operation == "read"}
        return Ran(code, output, tuple(path for path in read if plan.profile.decide(path).withheld))

    def _record(self, scratch: str) -> Record:
        """A worker that is on another machine, or gone, gets a record that lasts for this run."""
        record = Record(self._places, self._name)
        if not record.exists():
            record.spec_path, record.log = f"{scratch}/spec.json", f"{scratch}/keeper.log"
            files.save(record.spec_path, Spec(name=self._name, folder=scratch))
        return record

    def _plan(self, spec: Spec, shadow: Shadow, job: Job) -> Plan:
        places = self._places
        chosen = self._profile_spec or spec.profile_spec or BUILT_IN["default"]
        readable = (*chosen.readable, *chosen.writable)
        profile_spec = structs.replace(chosen, writable=(), readable=readable, env=chosen.env | job.env)
        folder = self._stand_in_for(job.top)
        settings = tuple(tool_settings.copies(places, job.top))
        needs = Needs(
            folder=folder,
            private=job.scratch,
            closed=registry.closed_to_all(places, job.top),
            users_copy=job.top,
            settings=settings,
            named_hosts=named_hosts(places, profile_spec, AgentNeeds(), settings),
            for_check=job.readable,
            beside=tuple(neighbour.folder for neighbour in shadow.checkout.beside),
            folder_copy=job.copy,
        )
        asking = Spec(name=self._name, folder=folder, wants_checkout=True, checkout=shadow.checkout)
        needs = _without_places_in(folder, hidden_checks.keep_from(places, asking, profile_spec, needs))
        plan = plan_line(places, self._name, job.line, profile_spec, needs)
        rules = {path: plan.profile.decide(path) for path in job.scripts if os.path.lexists(path)}
        scripts = [path for path, rule in rules.items() if rule.withheld or (rule.temp and rule.path != path)]
        if scripts:
            needs = structs.replace(needs, for_check=(*needs.for_check, *scripts))
            plan = plan_line(places, self._name, job.line, profile_spec, needs)
        return plan

    def _stand_in_for(self, top: str) -> str:
        """Where the copy is shown. At the user's own path, the whole paths in their installed tools lead into it."""
        places = self._places
        if not any(within(place, top) for place in (places.home, places.data, places.config)):
            return top
        files.make_private_folder(f"{places.checkouts}/.hooks")
        return f"{places.checkouts}/.hooks"


def _without_places_in(folder: str, needs: Needs) -> Needs:
    """The copy covers all of the user's folder, and has a git folder of its own under the same name."""
    return structs.replace(
        needs,
        closed=tuple(rule for rule in needs.closed if not within(rule.path, folder)),
        hidden=tuple(path for path in needs.hidden if not within(path, folder)),
        check_scripts=tuple(path for path in needs.check_scripts if not within(path, folder)),
    )
