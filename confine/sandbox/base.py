"""What both back ends share: start the entry program, judge its self-test, and only then let the worker run."""

import marshal
import os
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from confine.model.denial import Denial, Report
from confine.model.errors import RUN_DOCTOR, Refused
from confine.model.profile import Access, Profile
from confine.policy import hosts, programs
from confine.policy.places import Places
from confine.sandbox import ENTRY

_START_TIMEOUT = 60.0
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class Launch(Struct, frozen=True, kw_only=True):
    places: Places
    profile: Profile
    command: Sequence[str]
    env: Mapping[str, str]
    folder: str
    private: str
    canary: str
    """A file that exists and that the profile closes."""
    stdio: tuple[int, int, int]
    speaks_protocol: bool = False
    """Whoever reads the worker's stdin is an engine, and its housekeeping may be routine."""


class Sandbox(ABC):
    """One confined process tree."""

    process: "subprocess.Popen[bytes]"

    def __init__(self, launch: Launch, report: Report) -> None:
        self.launch = launch
        self.monitor_problems: list[str] = []
        """What this launch can't report, in words for the dashboard."""
        self.listeners: dict[int | None, socket.socket] = {}
        """Where a closed network leaves: the proxy under None, and each of the host's loopback ports."""
        self._report = report
        self._probes: list[Denial] | None = []
        self._spawned = False

    @classmethod
    @abstractmethod
    def check_installed(cls, places: Places) -> None:
        """Raise Refused, with the fix for this system, if a part of the sandbox is missing."""

    @classmethod
    @abstractmethod
    def check_works(cls, places: Places) -> None:
        """Like `check_installed`, and then try it, to learn without a launch what a launch would find."""

    @classmethod
    @abstractmethod
    def sweep(cls, places: Places, private: str) -> None:
        """Clear away what a launch left behind when its keeper was killed."""

    def start(self) -> None:
        """Run the worker, or raise Refused with nothing left running."""
        ours, theirs = socket.socketpair()
        try:
            with ours, theirs:
                ours.settimeout(_START_TIMEOUT)
                python = os.path.realpath(sys.executable)
                plan = self._plan()
                self._spawn([python, "-I", "-S", ENTRY, str(theirs.fileno())], theirs.fileno(), ours, plan)
                theirs.close()
                self._admit(ours, plan)
        except BaseException:
            self.close()
            raise

    def _plan(self) -> dict[str, Any]:
        launch = self.launch
        projects = f"{launch.profile.config}/projects"
        guarded = (rule.path for rule in launch.profile.rules if rule.guard and not os.path.islink(rule.path))
        return {
            "command": list(launch.command),
            "env": {**launch.env, "PWD": launch.folder},
            "folder": launch.folder,
            "closed": [*filter(os.path.isdir, [projects]), launch.canary],
            "read_only": [path for path in ("/", *guarded) if launch.profile.decide(path).access is Access.READ],
            "mounted": {},
        }

    def _admit(self, channel: socket.socket, plan: dict[str, Any]) -> None:
        try:
            channel.sendall(marshal.dumps(plan))
            message, ancillary, _, _ = channel.recvmsg(65536, 4096)
        except OSError:
            message, ancillary = b"", []
        if not message:
            raise self._failed_to_start()
        verdict = marshal.loads(message)
        problem = verdict["problem"]
        if not problem and (unseen := self._unreported(plan["closed"])):
            problem = f"the blocked attempt on {unseen} was not reported"
        if problem:
            raise Refused("self_test_failed", f"The sandbox failed its self-test: {problem}.", RUN_DOCTOR)
        self._adopt(verdict, ancillary)
        self._probes = None
        channel.sendall(b"!")
        if error := channel.recv(4096):  # the channel closes on a successful exec
            program = self.launch.command[0]
            reason = f"Can't run {program} in the sandbox: {error.decode(errors='replace')}."
            raise Refused("engine_missing", reason, "Install it, and check that the profile lets it be read.", program)

    def _blocked(self, denial: Denial) -> None:
        if (probes := self._probes) is not None:
            probes.append(denial)
        else:
            self._report(denial)

    def _unreported(self, paths: list[str]) -> str | None:
        seen = {denial.path for denial in self._probes or ()}
        return next((path for path in paths if path not in seen), None)

    def _route_through_proxy(self, env: dict[str, str], port: int) -> None:
        """This is for convenience. A program that ignores it finds no other way out."""
        for name in _PROXY_VARIABLES:
            env[name] = env[name.lower()] = f"http://127.0.0.1:{port}"
        env["NO_PROXY"] = env["no_proxy"] = ",".join(hosts.LOOPBACK)
        env["NODE_USE_ENV_PROXY"] = "1"

    def _popen(self, argv: list[str], pass_fds: Sequence[int], plan: dict[str, Any]) -> None:
        """The launcher complains into a pipe of its own. The entry program puts the worker's stderr in place."""
        stdin, stdout, stderr = self.launch.stdio
        plan["stderr"] = os.dup(stderr)
        try:
            self.process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                pass_fds=(*pass_fds, plan["stderr"]),
                env=programs.library_path(self.launch.places),
                cwd="/",
                start_new_session=True,
            )
            self._spawned = True
        finally:
            os.close(plan["stderr"])

    def _complaint(self) -> str:
        """The last thing that the launcher said before it gave up."""
        assert self.process.stderr is not None
        os.set_blocking(self.process.stderr.fileno(), False)
        lines = (self.process.stderr.read() or b"").decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it ended without a word"

    @abstractmethod
    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: dict[str, Any]) -> None:
        """Start `entry` under the profile as `self.process`, adding the back end's part to `plan`."""

    @abstractmethod
    def _adopt(self, verdict: dict[str, Any], ancillary: list[tuple[int, int, bytes]]) -> None:
        """Take over what the entry program handed out."""

    @abstractmethod
    def _failed_to_start(self) -> Refused:
        """Why the entry program never answered."""

    @abstractmethod
    def signal(self, number: int) -> None:
        """Signal the worker's main process."""

    @abstractmethod
    def fault(self) -> str | None:
        """Why the worker must not go on, if a part of the sandbox has died."""

    @abstractmethod
    def restore_guard(self, path: str) -> bool:
        """Make a guarded path read-only again after the host replaced it. Returns whether it now is."""

    @abstractmethod
    def close(self) -> None:
        """End every process in the sandbox, and wait until they are gone. Safe to call again."""

    def _reap(self) -> None:
        for listener in self.listeners.values():
            listener.close()
        if self._spawned:
            self.process.kill()
            self.process.wait()
            assert self.process.stderr is not None
            self.process.stderr.close()
