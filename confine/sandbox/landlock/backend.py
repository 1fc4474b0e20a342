"""What this Linux system lacks for Landlock, and the exact fix."""

import errno
import marshal
import os
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confine.model.denial import Denial, Report
from confine.model.errors import RUN_DOCTOR, Refused
from confine.policy.places import Places
from confine.sandbox import own_home
from confine.sandbox.base import TREE_MARK, Backend, Launch, Sandbox
from confine.sandbox.landlock import calls, ruleset
from confine.sandbox.landlock.ruleset import Layout
from confine.sandbox.landlock.seccomp_supervisor import SeccompSupervisor, give_up_privileges
from confine.sandbox.linux import procfs, seccomp
from confine.sandbox.linux.observer import Observer, Witness
from confine.sandbox.linux.procfs import ProcessHandle
from confine.sandbox.network.gateway import PROXY
from confine.sandbox.process import Ancillary, EntrySandbox

# What this Linux system lacks for Landlock, and the exact fix.

_NEWER = "Use Linux 5.19 or later. Under WSL 2, run: wsl --update"
_FIXES = {
    errno.EOPNOTSUPP: "Add landlock to the kernel's lsm= boot parameter.",
    errno.EPERM: "Let the container make Landlock's calls, as Docker's default profile does from version 23.",
}
WSL_FIX = "Under WSL 2, set networkingMode=nat in .wslconfig. Elsewhere, run crew outside other seccomp supervisors."


def usable_abi(env: Mapping[str, str]) -> int:
    """The kernel's, or the lower one that CREW_LANDLOCK_ABI names. Raises Refused."""
    if not seccomp.knows_this_machine():
        raise _unavailable(f"Landlock is not supported on {os.uname().machine}.", "Use x86-64 or arm64.")
    try:
        abi = ruleset.kernel_abi()
    except OSError as error:
        raise _unavailable(
            f"There is no Landlock here ({error.strerror}).", _FIXES.get(error.errno or 0, _NEWER)
        ) from None
    held = env.get("CREW_LANDLOCK_ABI") or str(abi)
    if not held.isdecimal():
        raise _unavailable(f"CREW_LANDLOCK_ABI is {held!r}, which is not a number.", "Unset it.")
    abi = min(abi, int(held))
    if abi < ruleset.OLDEST:
        raise _unavailable(f"Landlock's ABI {abi} is too old.", _NEWER)
    if (procfs.number_in("/proc/sys/kernel/yama/ptrace_scope") or 0) >= 2:
        reason = "Yama keeps crew from seeing which paths a worker asks for."
        raise _unavailable(reason, "Run: sudo sysctl kernel.yama.ptrace_scope=1")
    return abi


def failed_to_start(complaint: str) -> Refused:
    fix = WSL_FIX if os.strerror(errno.EBUSY) in complaint else RUN_DOCTOR
    return Refused("self_test_failed", f"The sandbox did not start ({complaint}).", fix)


def _unavailable(reason: str, fix: str) -> Refused:
    return Refused("sandbox_unavailable", reason, fix)


# Starts, supervises and ends one Landlock sandbox with its warden.

_REAPER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "reaper.py")
_PATIENCE = 10


class LandlockSandbox(EntrySandbox):
    backend = "landlock"

    def __init__(self, places: Places, launch: Launch, report: Report, abi: int) -> None:
        super().__init__(places, launch, report)
        self._abi = abi
        self._rules: int | None = None
        self._warden: SeccompSupervisor | None = None
        self._observer: Observer | None = None
        self._main: ProcessHandle | None = None
        self._witness = Witness(launch, self._refused)

    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: dict[str, Any]) -> None:
        launch = self.launch
        plan["env"] |= own_home.variables(launch, links_credentials=True) | {TREE_MARK: launch.private}
        plan["env"] |= self._proxy_variables(PROXY[1]) if self.gateway.needs_proxy else {}
        layout = Layout(launch)
        plan["folder"] = plan["env"]["PWD"] = layout.folder
        plan["read_only"] = []  # `access` knows nothing of Landlock
        self._rules = rules = ruleset.build(layout, self._abi)

        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                reaper = [*entry[:3], _REAPER, str(theirs.fileno())]
                self._popen([*reaper, *entry], (entry_fd, theirs.fileno(), rules), plan)
            self._warden = SeccompSupervisor(
                self.places, layout, self._witness, self.gateway, abi=self._abi, rules=rules, reaper=self.process.pid
            )
            ours.settimeout(channel.gettimeout())
            try:
                ours.sendall(marshal.dumps((rules, *calls.seccomp_filter(self._abi), plan["closed"])))
                main, (listener,), _, _ = socket.recv_fds(ours, 32, 1)
            except (OSError, ValueError):
                raise self._failed_to_start() from None
        os.set_inheritable(listener, False)
        self._witness.main = int(main)
        self._observer = Observer(listener, self._warden.judge, give_up_privileges)
        self._observer.start()
        self._main = ProcessHandle(int(main))

    def _refused(self, denial: Denial) -> None:
        self._blocked(denial)
        if self._warden and self._warden.placing.stopped_by:
            self._warden.dismissed = True
            self.process.terminate()

    def _adopt(self, verdict: dict[str, Any], ancillary: Ancillary) -> None:
        """The entry program hands out nothing here."""

    def _failed_to_start(self) -> Refused:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        return failed_to_start(self._complaint())

    def signal(self, number: int) -> None:
        if self._main:
            self._main.signal(number)

    def fault(self) -> str | None:
        tried = self._warden.placing.stopped_by if self._warden else None
        if tried:
            return (
                f"it tried to change {tried}, which your git would run. Nothing was changed. "
                "Resume it, or use --checkout, where it has a repository of its own"
            )
        if self._main and self._observer and not self._main.has_exited():
            return None if self._observer.is_alive() or self._observer.outlived_worker else "its warden stopped"
        return None

    def restore_guard(self, path: str) -> bool:
        return True  # the warden goes by names, whatever the host puts there

    def _end(self) -> None:
        if self._warden:
            self._warden.dismissed = True
        if self._spawned:
            self._end_processes()
        self._reap()
        main, self._main = self._main, None
        if main:
            main.close()
        if self._rules is not None:
            os.close(self._rules)
        if self._warden:
            self._warden.clear()
            self.gateway.when_closed(self._warden.network.close)
        own_home.sweep(self.launch.private)

    def _end_processes(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_PATIENCE)
        if self.process.returncode is None or self.process.returncode < 0:  # the reaper was killed before it could
            from confine.sandbox import process_tree  # psutil

            process_tree.kill_tree(self.launch.private)


class LandlockBackend(Backend):
    name = LandlockSandbox.backend

    def probe(self) -> str:
        return f"Landlock ABI {usable_abi(self.places.env)}, with seccomp"

    def start(self, launch: Launch, report: Report) -> Sandbox:
        sandbox = LandlockSandbox(self.places, launch, report, usable_abi(self.places.env))
        sandbox.start()
        return sandbox

    def sweep(self, private: str) -> None:
        """The reaper ends the worker by itself, unless it was killed along with the keeper."""
        if own_home.sweep(private):
            from confine.sandbox import process_tree  # psutil

            process_tree.kill_tree(private)
