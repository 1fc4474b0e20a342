"""Starts, supervises and ends one Seatbelt sandbox."""

import os
import socket
import subprocess
import time
from typing import Any

from confine.model.denial import Denial, Report
from confine.model.errors import RUN_DOCTOR, Refused
from confine.policy import hosts
from confine.policy.places import Places
from confine.sandbox.base import Launch, Sandbox
from confine.sandbox.seatbelt import tree
from confine.sandbox.seatbelt.compile import compile_profile
from confine.sandbox.seatbelt.log_monitor import LogMonitor, stream_command

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_LOG_PATIENCE = 3.0
_NO_MONITOR = "blocked attempts are not reported: `log stream` can't be read, which takes an admin user"


class SeatbeltSandbox(Sandbox):
    def __init__(self, launch: Launch, report: Report) -> None:
        super().__init__(launch, report)
        self._tag = "crew-" + os.urandom(12).hex()
        self._monitor: LogMonitor | None = None
        self._bait = launch.private
        """A path whose denials show that the log is live, and are no news."""

    @classmethod
    def check_installed(cls, places: Places) -> None:
        cls.check_works(places)

    @classmethod
    def check_works(cls, places: Places) -> None:
        trial = [SANDBOX_EXEC, "-p", '(version 1)(allow default)(deny file-read* (literal "/none"))', "/usr/bin/true"]
        if not os.path.exists(SANDBOX_EXEC) or subprocess.run(trial, capture_output=True, env={}).returncode:
            reason = "sandbox-exec does not work here."
            raise Refused("sandbox_unavailable", reason, "Run crew from a terminal that is not itself in a sandbox.")

    @classmethod
    def sweep(cls, places: Places, private: str) -> None:
        tree.kill_tree(private)

    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: dict[str, Any]) -> None:
        profile, env = self.launch.profile, plan["env"]
        home = os.path.realpath(env.get("HOME", "/"))
        if profile.config.startswith("/System/Volumes/Data/"):  # rules match only a firmlink's short name
            fix = f"Set CLAUDE_CONFIG_DIR={profile.config.removeprefix('/System/Volumes/Data')}"
            raise Refused("config_linked", f"{profile.config} is reached through a firmlink.", fix, profile.config)
        ports = hosts.loopback_ports(profile.hosts or ())
        if profile.hosts is not None:
            self.listeners[None] = socket.create_server(("127.0.0.1", 0))
            ports.append(self.listeners[None].getsockname()[1])
            self._route_through_proxy(env, ports[-1])

        def private(path: str) -> str:
            return profile.decide(real := os.path.realpath(path)).real_path(real)

        env |= dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), private("/tmp"))
        env |= {"XDG_CACHE_HOME": private(f"{home}/.cache"), "npm_config_cache": private(f"{home}/.npm")}
        env |= {"GEMINI_CLI_HOME": os.path.dirname(private(f"{home}/.gemini")), tree.MARK: self.launch.private}
        self._start_monitor()
        compiled = compile_profile(profile, home, self._tag, ports)
        self._popen([SANDBOX_EXEC, *compiled.arguments, *entry], [entry_fd], plan)
        if self._monitor and self.launch.speaks_protocol:
            self._monitor.engine = self.process.pid

    def _start_monitor(self) -> None:
        """The stream says that it is live before it is, so provoke denials until one comes back."""
        self._monitor = monitor = LogMonitor(stream_command(self._tag), self._tag, self._logged)
        monitor.start()
        bait = f'(version 1)(allow default)(deny file-read* (literal (param "P")) (with message "{self._tag}"))'
        deadline = time.monotonic() + _LOG_PATIENCE
        while monitor.is_alive() and time.monotonic() < deadline:
            command = [SANDBOX_EXEC, "-p", bait, f"-DP={self._bait}", "/bin/cat", self._bait]
            subprocess.run(command, capture_output=True, env={})
            if monitor.heard.wait(0.1):
                return
        monitor.stop()
        self._monitor = None
        self.monitor_problems.append(_NO_MONITOR)

    def _logged(self, denial: Denial) -> None:
        if denial.path != self._bait:
            self._blocked(denial)

    def _adopt(self, verdict: dict[str, Any], ancillary: list[tuple[int, int, bytes]]) -> None:
        """The entry program hands out nothing here."""

    def _unreported(self, paths: list[str]) -> str | None:
        deadline = time.monotonic() + _LOG_PATIENCE
        while self._monitor and (unseen := super()._unreported(paths)):
            if time.monotonic() > deadline:
                return unseen
            time.sleep(0.02)
        return None

    def _failed_to_start(self) -> Refused:
        return Refused("self_test_failed", f"The sandbox did not start ({self._complaint()}).", RUN_DOCTOR)

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def fault(self) -> str | None:
        if self._monitor and not self._monitor.is_alive():  # the profile still holds, so the worker may go on
            self._monitor = None
            self.monitor_problems.append(_NO_MONITOR)
        return None

    def restore_guard(self, path: str) -> bool:
        return True  # rules follow names, whatever the host puts there

    def close(self) -> None:
        if self._spawned:
            tree.kill_tree(self.launch.private, self.process.pid)
        self._reap()
        if self._monitor:
            time.sleep(0.3)  # the last denials are still on their way through the log
            self._monitor.stop()
            self._monitor = None
