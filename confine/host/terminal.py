"""The calls that take a person into a worker: its agent's own interface, a shell, their editor and their browser.

The editor and the browser run outside any sandbox, so neither may be a program that a worker wrote.
"""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from confine.host import client
from confine.host.calls import call
from confine.host.workers import AboutWorkers
from confine.keeper.control import TERMINAL_VARIABLES
from confine.keeper.limits import Limits
from confine.model.errors import CrewError, Suggestion
from confine.model.paths import within
from confine.model.shown import Worker
from confine.policy import programs
from confine.policy.given import checkouts
from confine.policy.places import Places

_TAKE_A_LINE = ("vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak", "hx")
_SET_AN_EDITOR = "Set $VISUAL or $EDITOR, as in: export EDITOR=vim"


class Terminal(AboutWorkers):
    # What the dashboard runs on its terminal

    def attach_argv(self, name: str, *, interrupt: bool = False) -> list[str]:
        """Unless `interrupt`, the command asks before it stops a turn."""
        self.check_can_attach(name)
        return self._crew_argv("attach", *(["--interrupt"] if interrupt else []), name)

    def shell_argv(self, name: str, command: Sequence[str] = ()) -> list[str]:
        self.workers.checked("shell", name)
        return self._crew_argv("shell", name, "--", *command)

    def editor_argv(self, name: str, path: str = "", line: int = 0) -> list[str]:
        """On the worker's folder, or on a path in its checkout."""
        target = self.workers.checked("edit", name).folder
        program, *options = _editor(self.places)
        if path:
            top = os.path.realpath(checkouts.folder_of(self.places, name))
            target = os.path.realpath(os.path.join(top, path))
            if not within(target, top):  # or saving would change a file that the worker chose and can't write itself
                raise CrewError(f"{path} is a link that leads out of the checkout.", "Read it in the review.")
        if not os.path.exists(target):
            raise CrewError(f"{path or target} is not there.", "It may have been removed.")
        at_line = [f"+{line}"] if line and os.path.basename(program) in _TAKE_A_LINE else []
        return [program, *options, *at_line, target]

    def browse(self, url: str) -> bool:
        """Returns whether there is a browser to open it in. `webbrowser` would run one that a worker put on PATH."""
        import subprocess

        program, *options = _browser(self.places) or [""]
        found = program and programs.find(self.places, program)
        if not found:
            return False
        arguments = [word.replace("%s", url) for word in options] if "%s" in "".join(options) else [*options, url]
        nothing, env = subprocess.DEVNULL, programs.environment(self.places)
        subprocess.Popen(
            [found, *arguments], stdin=nothing, stdout=nothing, stderr=nothing, env=env, cwd="/", start_new_session=True
        )
        return True

    # What `crew attach` and `crew shell` do, on the terminal of this process

    @call("quick")
    def check_can_attach(self, name: str) -> Worker:
        worker = self.workers.checked("attach", name)
        used_up = Limits(self.store, self.store.record(name).spec(), worker).exceeded()
        if used_up:
            fix = Suggestion("Raise it: crew cap ", name, ", or in the crew's file.", "cap")
            raise CrewError(f"{name} can't go on. {used_up}", fix)
        return worker

    @call("never")
    def attach(self, name: str, *, interrupt: bool) -> Worker:
        """Returns once the worker is crew's again."""
        from confine.host import attaching  # asyncio and the sandbox

        client.check_not_a_worker(self.places)
        self.check_can_attach(name)
        return attaching.attach(self.workers, name, interrupt=interrupt)

    @call("never")
    def shell(self, name: str, command: Sequence[str]) -> int:
        """Returns its exit code. At a terminal it gets a pty; otherwise this process's stdio."""
        from confine.host import attaching

        client.check_not_a_worker(self.places)
        return attaching.shell(self.store.find(name), command)

    def _crew_argv(self, *arguments: str) -> list[str]:
        command = [sys.executable, "-P", "-m", "tui", *arguments]
        if self.places.env == Places.from_env().env:
            return command
        # This host has a made-up environment, as the demo's does. The user's own must not reach its workers.
        env = {name: os.environ[name] for name in TERMINAL_VARIABLES if name in os.environ}
        env |= programs.keeper_environment(self.places)
        return ["/usr/bin/env", "-i", *(f"{name}={value}" for name, value in env.items()), *command]


def _editor(places: Places) -> list[str]:
    try:
        words = shlex.split(places.env.get("VISUAL") or places.env.get("EDITOR") or "")
    except ValueError as error:
        raise CrewError(f"Your editor's command line can't be read: {error}.", _SET_AN_EDITOR) from None
    if not words:
        raise CrewError("No editor is set.", _SET_AN_EDITOR)
    program = programs.find(places, words[0])
    if program is None:
        raise CrewError(f"Your editor, {words[0]}, is not installed.", _SET_AN_EDITOR)
    return [program, *words[1:]]


def _browser(places: Places) -> list[str]:
    with suppress(ValueError):
        if named := shlex.split(places.env.get("BROWSER", "").partition(":")[0]):
            return named
    if sys.platform == "darwin":
        return ["open"]
    return ["xdg-open"] if places.env.get("DISPLAY") or places.env.get("WAYLAND_DISPLAY") else []
