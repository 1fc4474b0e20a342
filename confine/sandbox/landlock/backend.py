"""The Landlock back end: checks what this kernel offers, and starts, supervises and ends one sandbox."""

import errno
import marshal
import os
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from confine.model.denial import Denial, Report
from confine.model.errors import Refused
from confine.policy.places import Places
from confine.sandbox import own_home
from confine.sandbox.base import TREE_MARK, Backend, Launch, Sandbox
from confine.sandbox.landlock import ruleset, seccomp_filter
from confine.sandbox.landlock.ruleset import Layout
from confine.sandbox.landlock.seccomp_supervisor import SeccompSupervisor, give_up_privileges
from confine.sandbox.linux import procfs, seccomp
from confine.sandbox.linux.callers import Callers
from confine.sandbox.linux.observer import Observer
from confine.sandbox.linux.procfs import ProcessHandle
from confine.sandbox.network.gateway import PROXY
from confine.sandbox.process import EntrySandbox
from confine.syscalls import NUMBERS

if TYPE_CHECKING:
    from confine.sandbox.entry import Plan
    from confine.sandbox.landlock.reaper import Confinement


_NEWER = "Use Linux 5.19 or later. Under WSL 2, run: wsl --update"
_FIXES = {
    errno.EOPNOTSUPP: "Add landlock to the kernel's lsm= boot parameter.",
    errno.EPERM: "Let the container make Landlock's calls, as Docker's default profile does from version 23.",
}
_ONE_LISTENER = (
    "Under WSL 2, set networkingMode=nat in .wslconfig. Elsewhere, run crew outside other seccomp supervisors."
)
_REAPER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "reaper.py")
_PATIENCE = 10


def _usable_abi(env: Mapping[str, str]) -> int:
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


def _unavailable(reason: str, fix: str) -> Refused:
    return Refused("sandbox_unavailable", reason, fix)


class LandlockSandbox(EntrySandbox):
    backend = "landlock"

    def __init__(self, places: Places, launch: Launch, report: Report, abi: int) -> None:
        super().__init__(places, launch, report)
        self._abi = abi
        self._rules: int | None = None
        self._supervisor: SeccompSupervisor | None = None
        self._observer: Observer | None = None
        self._main: ProcessHandle | None = None
        self._callers = Callers(launch, self._refused)

    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: "Plan") -> None:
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
            self._supervisor = SeccompSupervisor(
                self.places, layout, self._callers, self.gateway, abi=self._abi, rules=rules, reaper=self.process.pid
            )
            ours.settimeout(channel.gettimeout())
            code = seccomp_filter.build(self._abi)
            confinement: Confinement = {"ruleset": rules, "seccomp": code, "closed": plan["closed"], "calls": NUMBERS}
            try:
                ours.sendall(marshal.dumps(dict(confinement)))
                main, (listener,), _, _ = socket.recv_fds(ours, 32, 1)
            except (OSError, ValueError):
                raise self._failed_to_start() from None
        os.set_inheritable(listener, False)
        self._callers.main = int(main)
        self._observer = Observer(listener, self._supervisor.judge, give_up_privileges)
        self._observer.start()
        self._main = ProcessHandle(int(main))

    def _refused(self, denial: Denial) -> None:
        self._blocked(denial)
        if self._supervisor and self._supervisor.permissions.stopped_by:
            self._supervisor.is_ending = True
            self.process.terminate()

    def _failed_to_start(self) -> Refused:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        refusal = super()._failed_to_start()
        if self.process.returncode == errno.EBUSY:  # a process can have only one seccomp listener above it
            refusal.fix = _ONE_LISTENER
        return refusal

    def signal(self, number: int) -> None:
        if self._main:
            self._main.signal(number)

    def fault(self) -> str | None:
        tried = self._supervisor.permissions.stopped_by if self._supervisor else None
        if tried:
            return (
                f"it tried to change {tried}, which your git would run. Nothing was changed. "
                "Resume it, or use --checkout, where it has a repository of its own"
            )
        if self._main and self._observer and not self._main.has_exited():
            return (
                None
                if self._observer.is_alive() or self._observer.outlived_worker
                else "its seccomp supervisor stopped"
            )
        return None

    def restore_guard(self, path: str) -> bool:
        return True  # the supervisor goes by names, whatever the host puts there

    def _end(self) -> None:
        if self._supervisor:
            self._supervisor.is_ending = True
        if self._spawned:
            self._end_processes()
        self._reap()
        main, self._main = self._main, None
        if main:
            main.close()
        if self._rules is not None:
            os.close(self._rules)
        if self._supervisor:
            self._supervisor.clear()
            self.gateway.when_closed(self._supervisor.network.close)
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
        return f"Landlock ABI {_usable_abi(self.places.env)}, with seccomp"

    def start(self, launch: Launch, report: Report) -> Sandbox:
        return LandlockSandbox(self.places, launch, report, _usable_abi(self.places.env)).start()

    def sweep(self, private: str) -> None:
        """The reaper ends the worker by itself, unless it was killed along with the keeper."""
        if own_home.sweep(private):
            from confine.sandbox import process_tree  # psutil

            process_tree.kill_tree(private)
