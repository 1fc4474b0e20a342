"""Starts, supervises and ends one Landlock sandbox with its warden."""

import marshal
import os
import socket
import subprocess
from contextlib import suppress
from typing import Any

from confine.model.denial import Denial, Report
from confine.model.errors import Refused
from confine.policy.places import Places
from confine.sandbox import stand_ins
from confine.sandbox.base import TREE_MARK, Launch
from confine.sandbox.landlock import calls, ruleset, system
from confine.sandbox.landlock.layout import Layout
from confine.sandbox.landlock.warden import Warden, give_up_privileges
from confine.sandbox.linux.observer import Observer
from confine.sandbox.linux.process_handle import ProcessHandle
from confine.sandbox.linux.witness import Witness
from confine.sandbox.network.gateway import PROXY
from confine.sandbox.process import Ancillary, EntrySandbox

_SHEPHERD = os.path.join(os.path.dirname(os.path.realpath(__file__)), "shepherd.py")
_PATIENCE = 10


class LandlockSandbox(EntrySandbox):
    backend = "landlock"

    def __init__(self, places: Places, launch: Launch, report: Report, abi: int) -> None:
        super().__init__(places, launch, report)
        self._abi = abi
        self._rules: int | None = None
        self._warden: Warden | None = None
        self._observer: Observer | None = None
        self._main: ProcessHandle | None = None
        self._witness = Witness(launch, self._refused)

    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: dict[str, Any]) -> None:
        launch = self.launch
        plan["env"] |= stand_ins.variables(launch, links_credentials=True) | {TREE_MARK: launch.private}
        plan["env"] |= self._proxy_variables(PROXY[1]) if self.gateway.needs_proxy else {}
        layout = Layout(launch)
        plan["folder"] = plan["env"]["PWD"] = layout.folder
        plan["read_only"] = []  # `access` knows nothing of Landlock
        self._rules = rules = ruleset.build(layout, self._abi)

        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                shepherd = [*entry[:3], _SHEPHERD, str(theirs.fileno())]
                self._popen([*shepherd, *entry], (entry_fd, theirs.fileno(), rules), plan)
            self._warden = Warden(
                self.places, layout, self._witness, self.gateway, abi=self._abi, rules=rules, shepherd=self.process.pid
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
        return system.failed_to_start(self._complaint())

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
        stand_ins.sweep(self.launch.private)

    def _end_processes(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_PATIENCE)
        if self.process.returncode is None or self.process.returncode < 0:  # the shepherd was killed before it could
            from confine.sandbox import tree  # psutil

            tree.kill_tree(self.launch.private)
