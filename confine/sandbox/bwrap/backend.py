"""The bubblewrap back end: starts, supervises and ends one sandbox, with its gate and its observer."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from confine.model.denial import Report
from confine.model.errors import Refused
from confine.policy.places import Places, read_link
from confine.policy.verdicts import Verdicts
from confine.sandbox.base import Backend, Launch, Sandbox
from confine.sandbox.bwrap import gate_mount, helpers, system
from confine.sandbox.bwrap.gate import Gate
from confine.sandbox.bwrap.overlay import STAGE
from confine.sandbox.bwrap.own_network import FIRST_SOCKETS, Forwards, OwnNetwork
from confine.sandbox.bwrap.view import View
from confine.sandbox.bwrap.worker_paths import WorkerPaths
from confine.sandbox.bwrap.write_monitor import WriteMonitor, seccomp_filter
from confine.sandbox.linux import procfs
from confine.sandbox.linux.broker import Broker
from confine.sandbox.linux.callers import Callers
from confine.sandbox.linux.observer import Answer, Observer
from confine.sandbox.linux.procfs import ProcessHandle
from confine.sandbox.network.gateway import PROXY
from confine.sandbox.process import Ancillary, EntrySandbox
from confine.syscalls import NUMBERS

if TYPE_CHECKING:
    from confine.sandbox.entry import Outcome, Plan


_ISOLATION = (
    "--unshare-user", "--unshare-ipc", "--unshare-net",
    "--unshare-pid",  # ending the pid namespace ends detached children too
    "--cap-drop", "ALL",  # or root could unmount the gate
    "--die-with-parent", "--new-session", "--chdir", "/",
)  # fmt: skip
_ONLY_OF_THE_NETWORK = ("listen", "sendto", "sendmsg", "sendmmsg")
_OF_THE_NETWORK = (*_ONLY_OF_THE_NETWORK, "bind", "connect")
_UNOBSERVED = (
    "blocked writes are not reported, and only programs that use a proxy reach the network: "
    "seccomp notification is unavailable"
)
_NO_LAYER = "the data folder's disk can't hold a layer. To keep it, set CREW_HOME to a folder on a local disk."


class BubblewrapSandbox(EntrySandbox):
    backend = "bubblewrap"

    def __init__(self, places: Places, launch: Launch, report: Report) -> None:
        super().__init__(places, launch, report)
        self._bwrap = system.tool(places, "bwrap")
        self._gate: threading.Thread | None = None
        self._observer: Observer | None = None
        self._finisher: helpers.Finisher | None = None
        self._main = self._init = 0
        self._forbids_nesting = False
        self._processes: list[ProcessHandle] = []
        """The worker's main process, then the sandbox's init."""
        self._network: OwnNetwork | None = None
        self._forwards: Forwards | None = None
        self._callers = Callers(launch, self._blocked)
        self._verdicts = Verdicts(launch.profile)

    def _spawn(self, entry: list[str], entry_fd: int, channel: socket.socket, plan: "Plan") -> None:
        profile = self.launch.profile
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        gate_mount.detach(self.places, self.launch.private)
        point = gate_mount.make_point(self.launch.private)
        libraries = {os.path.realpath(f"{sys.base_prefix}/{name}") for name in ("lib", sys.platlibdir)}
        self._view = view = View(self._verdicts, point, self.launch.scratch, [entry[0], *libraries])
        self._homes = [home.plan(self._verdicts, view.mounted) for home in view.homes]
        self._forbids_nesting = view.covers_real_entries and not profile.nested_sandboxes
        plan["namespaces"] = {
            "mounted": view.identities,
            "absent": [STAGE],
            "first_sockets": [tuple(map(int, kind)) for kind in FIRST_SOCKETS],
            # Once Landlock holds any rule about files, nothing can be mounted, so it can't where sandboxes may nest.
            "given_sockets": self._verdicts.given_sockets() if self._forbids_nesting else None,
            "seccomp": seccomp_filter(report_nesting=self._forbids_nesting),
            "env_if_unobserved": self._proxy_variables(PROXY[1], is_the_only_way=True),
            "calls": NUMBERS,
        }
        plan["env"]["TMPDIR"] = "/tmp"
        plan["env"] |= self._proxy_variables(PROXY[1]) if self.gateway.needs_proxy else {}

        connection = gate_mount.mount(self.places, point)
        try:
            self._start_bubblewrap([*_ISOLATION, *view.arguments], entry, entry_fd, plan)
            self._finisher = helpers.Finisher(self.places)
            # libfuse loads while bubblewrap works.
            self._gate = gate_mount.serve(self.places, connection, partial(Gate, self._verdicts, view, self._callers))
        except BaseException:
            os.close(connection)
            raise

    def _start_bubblewrap(self, arguments: list[str], entry: list[str], entry_fd: int, plan: "Plan") -> None:
        """The arguments go through a pipe, since a large home folder would make the command line too long."""
        theirs, ours = os.pipe()
        with suppress(BrokenPipeError), open(ours, "wb") as listing:  # if it has given up, it says why on stderr
            with open(theirs, "rb"):
                self._popen([self._bwrap, "--args", str(theirs), "--", *entry], (entry_fd, theirs), plan)
            listing.write(b"".join(os.fsencode(argument) + b"\0" for argument in arguments))

    def _finish(self, ancillary: Ancillary) -> None:
        self._main = struct.unpack("iII", ancillary[socket.SCM_CREDENTIALS])[0]
        if read_link(f"/proc/{self._main}/ns/pid") == read_link("/proc/self/ns/pid"):
            return  # it is in no sandbox, as its self-test is about to say, and its parent may be this process
        self._init = procfs.parent_of(self._main)
        self._processes = [ProcessHandle(self._main), ProcessHandle(self._init)]
        gate_mount.detach(self.places, self.launch.private)
        assert self._finisher is not None
        self._callers.main = self._main
        in_memory = self._finisher.run(
            {"process": self._main, "stage": STAGE, "homes": self._homes, "forbid_nesting": self._forbids_nesting}
        )
        for home in in_memory:
            self.notices.append(f"What it saves in {home} lasts only for this run: {_NO_LAYER}")

    def resolve(self, path: str) -> str:
        paths = WorkerPaths(self._verdicts, self._view)
        return paths.resolve(self._main, (b"", b"/"), path, follow_last=True)

    def _adopt(self, outcome: "Outcome", ancillary: Ancillary) -> None:
        handles = [handle for (handle,) in struct.iter_unpack("i", ancillary.get(socket.SCM_RIGHTS, b""))]
        for handle in handles:
            os.set_inheritable(handle, False)
        listener = handles.pop() if outcome["is_observed"] else None
        sockets = [socket.socket(fileno=handle) for handle in handles]
        make_more = partial(helpers.make_sockets, self.places, self._init)
        self._network = network = OwnNetwork(self.gateway, self._callers, sockets, make_more)
        self._forwards = Forwards(self.gateway, network)
        if listener is None:
            self.monitor_problems.append(_UNOBSERVED)
            network.serve_proxy()
            return
        open_up = partial(helpers.remount, self.places, self._init, writable=True)
        broker = Broker(self.places, self.launch.profile, open_up)
        writes = WriteMonitor(self._verdicts, self._view, broker, self._callers)

        def judge(thread: int, call: str, arguments: list[int]) -> Answer:
            answer = None if call in _ONLY_OF_THE_NETWORK else writes.check(thread, call, arguments)
            return network.check(thread, call, arguments) if answer is None and call in _OF_THE_NETWORK else answer

        self._observer = Observer(listener, judge)
        self._observer.start()

    def forwarded_ports(self) -> dict[int, int]:
        with suppress(OSError):  # it has just ended
            return self._forwards.refresh() if self._forwards else {}
        return {}

    def _failed_to_start(self) -> Refused:
        return system.bubblewrap_failed(self._complaint(), self._bwrap)

    def signal(self, number: int) -> None:
        if self._processes:
            self._processes[0].signal(number)

    def fault(self) -> str | None:
        if not self._processes or self._processes[0].has_exited():
            return None
        if self._gate and not self._gate.is_alive():
            return "the sandbox's gate stopped"
        if self._observer and not self._observer.is_alive() and not self._observer.outlived_worker:
            return "the sandbox's observer stopped"
        return None

    def restore_guard(self, path: str) -> bool:
        return helpers.remount(self.places, self._init, path)

    def _end(self) -> None:
        processes, self._processes = self._processes, []
        for process in processes:
            process.signal(signal.SIGKILL)
        for process in processes:  # init is the last to go: the kernel first ends everything in its namespace
            process.has_exited(within=10)
            process.close()
        if self._finisher:
            self._finisher.close()
        if self._network:
            self.gateway.when_closed(self._network.close)
        self._reap()
        gate_mount.detach(self.places, self.launch.private)


class BubblewrapBackend(Backend):
    name = BubblewrapSandbox.backend

    def probe(self) -> str:
        system.check_tools(self.places)
        self._try_namespaces()
        system.check_may_mount()
        return "bubblewrap makes its namespaces, and FUSE is there"

    def start(self, launch: Launch, report: Report) -> Sandbox:
        return BubblewrapSandbox(self.places, launch, report).start()

    def sweep(self, private: str) -> None:
        gate_mount.detach(self.places, private)

    def _try_namespaces(self) -> None:
        """With nothing mounted there is nothing to run. Getting as far as trying shows that the namespaces work."""
        bwrap = system.tool(self.places, "bwrap")
        command = [bwrap, *_ISOLATION, "--proc", "/proc", "/none"]
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={})
        if b"execvp" not in trial.stderr:
            raise system.bubblewrap_failed(trial.stderr.decode(errors="replace").strip().partition("\n")[0], bwrap)
