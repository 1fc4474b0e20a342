"""`Visits`, for the workers of another machine. Going into one runs crew there, on a connection of its own."""

import os
import subprocess
from collections.abc import Sequence

from confine.host.visiting import Visits
from confine.model.errors import CrewError
from confine.model.status import Status
from confine.remote.connection import ssh_argv, ssh_environment
from confine.remote.ssh_reviews import SshReviews

_SSH_FAILED = 255


class SshVisits(SshReviews, Visits):
    def attach_argv(self, name: str, *, interrupt: bool = False) -> list[str]:
        self.check_can_attach(name)
        return self.local.crew_argv("attach", *(["--interrupt"] if interrupt else []), name)

    def shell_argv(self, name: str, command: Sequence[str] = ()) -> list[str]:
        if "shell" not in self._told(name).actions:
            raise CrewError(f"{name} has not run yet.", f"Run: crew show {name}")
        return self.local.crew_argv("shell", name, "--", *command)

    def browse(self, url: str) -> bool:
        return self.local.browse(url)

    def run(self, name: str) -> Status:
        return self._changed("run", name)

    def stop_run(self, name: str) -> Status:
        return self._changed("stop_run", name)

    def run_output(self, name: str) -> str:
        return self.link.ask(str, "run_output", name=self._short(name))

    # What those command lines do, on the terminal of this process

    def check_can_attach(self, name: str) -> Status:
        return self.peer.present(self._about(name, self.link.ask(Status, "check_can_attach", name=self._short(name))))

    def attach(self, name: str, *, interrupt: bool) -> Status:
        code = self._on_terminal(["attach", "--quiet", *(["--interrupt"] if interrupt else []), self._short(name)])
        if code == _SSH_FAILED:
            raise CrewError(f"The connection to {self.peer.name} was lost. {name} goes on.", f"Run: crew attach {name}")
        if code > 0 and os.isatty(1):
            raise CrewError(f"{name} could not be opened.", f"Run: crew show {name}")
        return self._look(name)

    def shell(self, name: str, command: Sequence[str]) -> int:
        from confine.host.pty import is_at_terminal

        self._told(name)  # what is wrong with the host or the name is said better than ssh would
        words = ["shell", self._short(name), "--", *command]
        if is_at_terminal():
            return self._on_terminal(words)
        places = self.local.places
        return subprocess.run(ssh_argv(places, self.link.address, words), env=ssh_environment(places)).returncode

    def _on_terminal(self, words: list[str]) -> int:
        """On a pty of its own, so that the person's terminal is put right however the connection ends."""
        import asyncio

        from confine.host.pty import Pty

        places, pty = self.local.places, Pty()
        argv = ssh_argv(places, self.link.address, words, terminal=True)
        process = subprocess.Popen(argv, env=ssh_environment(places), preexec_fn=lambda: os.login_tty(pty.theirs))
        asyncio.run(pty.relay(has_job_control=True))
        try:
            return process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            return _SSH_FAILED
