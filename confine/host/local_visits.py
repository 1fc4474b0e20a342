"""`Visits`, for the workers of this machine."""

import os
import sys
from collections.abc import Sequence

from confine import files
from confine.agents import registry
from confine.host import browsing, serving
from confine.host.local_reviews import LocalReviews
from confine.host.visiting import Visits
from confine.keeper.limits import Limits
from confine.keeper.terminal import VARIABLES
from confine.model.errors import CrewError
from confine.model.status import Status
from confine.policy import programs
from confine.policy.places import Places
from confine.store import side_processes


class LocalVisits(LocalReviews, Visits):
    def attach_argv(self, name: str, *, interrupt: bool = False) -> list[str]:
        self.check_can_attach(name)
        return self.crew_argv("attach", *(["--interrupt"] if interrupt else []), name)

    def shell_argv(self, name: str, command: Sequence[str] = ()) -> list[str]:
        if "shell" not in self.client.status(name).actions:
            raise CrewError(f"{name} has not run yet.", f"Run: crew show {name}")
        return self.crew_argv("shell", name, "--", *command)

    def browse(self, url: str) -> bool:
        return browsing.browse(self.places, url)

    def run(self, name: str) -> Status:
        self.client.check_not_a_worker()
        serving.start(self._store.find(name))
        return self.client.status(name)

    def stop_run(self, name: str) -> Status:
        serving.stop(self._store.find(name))
        return self.client.status(name)

    def run_output(self, name: str) -> str:
        return files.load(side_processes.run_output_path(self._store.find(name)), str) or ""

    # What those command lines do, on the terminal of this process

    def check_can_attach(self, name: str) -> Status:
        status = self.client.status(name)
        if not registry.attaches(status.engine, foreground=status.foreground):
            raise CrewError(f"{name} has no interface of its own.", f"Open a shell in it: crew shell {name}")
        if status.attached:
            raise CrewError(f"{name} is open in another terminal.", "Leave that first.")
        if status.check == "running":
            raise CrewError(f"{name} is running the hidden check.", "Try again after that.")
        if status.session_id is None:
            raise CrewError(f"{name} has no conversation yet.", f"Run: crew show {name}")
        used_up = Limits(self._store, self._store.record(name).spec(), status).exceeded()
        if used_up:
            raise CrewError(f"{name} can't go on. {used_up}", f"Raise it: crew cap {name}, or in the crew's file.")
        return status

    def attach(self, name: str, *, interrupt: bool) -> Status:
        from confine.host import visits  # asyncio and the sandbox

        self.client.check_not_a_worker()
        self.check_can_attach(name)
        return visits.attach(self.client, name, interrupt=interrupt)

    def shell(self, name: str, command: Sequence[str]) -> int:
        from confine.host import visits

        self.client.check_not_a_worker()
        return visits.shell(self.client, name, command)

    def crew_argv(self, *arguments: str) -> list[str]:
        command = [sys.executable, "-P", "-m", "tui", *arguments]
        if self.places.env == Places.from_env().env:
            return command
        # This host has a made-up environment, as the demo's does. The user's own must not reach its workers.
        env = {name: os.environ[name] for name in VARIABLES if name in os.environ}
        env |= programs.keeper_environment(self.places)
        return ["/usr/bin/env", "-i", *(f"{name}={value}" for name, value in env.items()), *command]
