"""The macOS back end: starts, supervises and ends one Seatbelt sandbox."""

import os
import re
import socket
import subprocess
import time
from typing import TYPE_CHECKING

from msgspec import structs

from confine.model.denial import Denial, Report
from confine.model.errors import Refused
from confine.policy import hosts
from confine.policy.git import with_git_settings
from confine.policy.places import Places
from confine.policy.verdicts import Verdicts, Visibility
from confine.sandbox import own_home, process_tree
from confine.sandbox.base import TREE_MARK, Backend, Launch, Sandbox
from confine.sandbox.network.proxy import Proxy
from confine.sandbox.own_home import link_in
from confine.sandbox.process import EntrySandbox
from confine.sandbox.seatbelt.compile import compile_profile
from confine.sandbox.seatbelt.log_monitor import LogMonitor, stream_command

if TYPE_CHECKING:
    from confine.sandbox.entry import Plan

_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_LOG_PATIENCE = 3.0
_NO_MONITOR = "blocked attempts are not reported: `log stream` can't be read, which takes an admin user"


def variables(launch: Launch, tag: str) -> dict[str, str]:
    """Points a worker's tools at places that it may write, since macOS has no mounts. It also makes those places."""
    found = own_home.variables(launch, links_credentials=False)
    if launch.profile.keychain and "HOME" in found:  # the `security` program looks for it under HOME
        link_in(found["HOME"], {"Library/Keychains": f"{launch.env['HOME']}/Library/Keychains"})
    found["xcrun_db"] = f"{found['TMPDIR']}/xcrun_db"  # the user's says which program /usr/bin/git runs
    found["CLANG_MODULE_CACHE_PATH"] = f"{found['TMPDIR']}/clang"
    found["DIRHELPER_USER_DIR_SUFFIX"] = tag  # a folder of its own in /var/folders, for programs that ignore TMPDIR
    found[TREE_MARK] = launch.private
    # Nothing writes git's config for the worker here, so `git switch` would fail to note an upstream.
    return found | with_git_settings({**launch.env, **found}, [("branch.autoSetupMerge", "false")])


class SeatbeltSandbox(EntrySandbox):
    backend = "seatbelt"

    def __init__(self, places: Places, launch: Launch, report: Report) -> None:
        super().__init__(places, launch, report)
        self._tag = "crew-" + os.urandom(12).hex()
        self._monitor: LogMonitor | None = None
        self._verdicts = Verdicts(launch.profile)
        self._canary = launch.private
        """A path whose denials show that the log is live, and are no news."""

    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: "Plan") -> None:
        profile, env = self.launch.profile, plan["env"]
        plan["folder"] = env["PWD"] = self.launch.folder_without_mounts
        home = os.path.realpath(env.get("HOME", "/"))
        ports = hosts.loopback_ports(profile.local_hosts if profile.hosts is None else profile.hosts)
        if self.gateway.needs_proxy or self.gateway.provider:
            listener = socket.create_server(("127.0.0.1", 0))
            ports.append(listener.getsockname()[1])
            env |= self._proxy_variables(ports[-1], is_the_only_way=True)
            self.gateway.submit(self.gateway.accept_all(listener, Proxy(self.gateway).answer))
        taken = sorted(set(_ports_in_use()) - set(ports)) if profile.hosts is None else []

        env |= variables(self.launch, self._tag)
        self._start_monitor()
        compiled = compile_profile(profile, home, self._tag, ports, taken)
        self._popen([_SANDBOX_EXEC, *compiled.arguments, *entry], [entry_fd], plan)
        if self._monitor and self.launch.speaks_protocol:
            self._monitor.engine = self.process.pid

    def _start_monitor(self) -> None:
        """The stream says that it is live before it is, so provoke denials until one comes back."""
        self._monitor = monitor = LogMonitor(stream_command(self._tag), self._tag, self._logged)
        monitor.start()
        denying = f'(version 1)(allow default)(deny file-read* (literal (param "P")) (with message "{self._tag}"))'
        deadline = time.monotonic() + _LOG_PATIENCE
        while monitor.is_alive() and time.monotonic() < deadline:
            command = [_SANDBOX_EXEC, "-p", denying, f"-DP={self._canary}", "/bin/cat", self._canary]
            subprocess.run(command, capture_output=True, env={})
            if monitor.heard.wait(0.1):
                return
        monitor.stop()
        self._monitor = None
        self.monitor_problems.append(_NO_MONITOR)

    def _logged(self, denial: Denial) -> None:
        if denial.path != self._canary:
            is_probe = denial.operation == "read" and self._verdicts.look(denial.path).visibility is Visibility.WITHHELD
            self._blocked(structs.replace(denial, went_on=is_probe))

    def _unreported(self, paths: list[str]) -> str | None:
        deadline = time.monotonic() + _LOG_PATIENCE
        while self._monitor and (unseen := super()._unreported(paths)):
            if time.monotonic() > deadline:
                return unseen
            time.sleep(0.02)
        return None

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def fault(self) -> str | None:
        if self._monitor and not self._monitor.is_alive():  # the profile still holds, so the worker may go on
            self._monitor = None
            self.monitor_problems.append(_NO_MONITOR)
        return None

    def restore_guard(self, path: str) -> bool:
        return True  # rules follow names, whatever the host puts there

    def _end(self) -> None:
        if self._spawned:
            process_tree.kill_tree(self.launch.private, self.process.pid)
        self._reap()
        own_home.sweep(self.launch.private)
        if self._monitor:
            time.sleep(0.3)  # the last denials are still on their way through the log
            self._monitor.stop()
            self._monitor = None


def _ports_in_use() -> list[int]:
    """Seatbelt can't tell the worker's own servers from the user's, so it closes the ports that are taken by now."""
    listing = subprocess.run(["/usr/sbin/netstat", "-an", "-p", "tcp"], capture_output=True, env={}).stdout
    return listening_ports(listing.decode(errors="replace"))


def listening_ports(listing: str) -> list[int]:
    return [int(port) for port in re.findall(r"(?m)^tcp\S*\s+\d+\s+\d+\s+\S+\.(\d+)\s+\S+\s+LISTEN", listing)]


class SeatbeltBackend(Backend):
    name = SeatbeltSandbox.backend

    def probe(self) -> str:
        trial = [_SANDBOX_EXEC, "-p", '(version 1)(allow default)(deny file-read* (literal "/none"))', "/usr/bin/true"]
        if not os.path.exists(_SANDBOX_EXEC) or subprocess.run(trial, capture_output=True, env={}).returncode:
            reason = "sandbox-exec does not work here."
            raise Refused("sandbox_unavailable", reason, "Run crew from a terminal that is not itself in a sandbox.")
        return "sandbox-exec runs"

    def start(self, launch: Launch, report: Report) -> Sandbox:
        return SeatbeltSandbox(self.places, launch, report).start()

    def sweep(self, private: str) -> None:
        process_tree.kill_tree(private)
        own_home.sweep(private)
