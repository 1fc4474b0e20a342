"""Measures what the processes of one sandbox take of the machine, and holds them to their limits."""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from confine.agents.protocol import Emit, Protocol
from confine.launch.plan import Plan
from confine.launch.run import Run
from confine.model.denial import Report
from confine.model.errors import CrewError
from confine.model.paths import parents
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import Use
from confine.model.text import in_binary_units
from confine.policy import programs
from confine.policy.places import Places
from confine.store.records import Record

if TYPE_CHECKING:
    import psutil  # slow to load, so a launch does without it

S = TypeVar("S")
T = TypeVar("T")
_MOST_PORTS = 16
_SHORTEST_SAMPLE = 0.5
_MEASURE_EVERY = 0.2
_FASTEST_GROWTH = 4 * 2**30
"""In bytes a second. A worker that is far from its limit is measured less often."""
_SHARE_OF_MEMORY = 2 / 3
"""The limit if the profile names none. It leaves room to overshoot, short of three quarters."""
_CGROUPS = "/sys/fs/cgroup"
_PATIENCE = 2.0
_HEADROOM = 1.25
"""The kernel kills one process and says nothing. With this margin a measurement is usually first, and ends them all."""
_THREADS_EACH = 32
"""The kernel counts threads, and the limit is on processes."""


class MeteredRun(Run):
    """A run that can be measured, and that is ended when it passes a limit. Measuring blocks."""

    def __init__(
        self, record: Record, plan: Plan, report: Report, *, foreground: bool = False, terminal: int | None = None
    ) -> None:
        self.overrun: str | None = None
        """The limit for which it was ended, as the end of a sentence."""
        self._sampled = time.monotonic()
        self._cpu_seconds = self._cores = 0.0
        super().__init__(record, plan, report, foreground=foreground, terminal=terminal)
        limits = plan.profile_spec
        is_limited = limits.max_memory or limits.max_processes
        self._scope = _enter_scope(record.places, limits, self.sandbox.processes()) if is_limited else None
        self._most_memory = limits.max_memory or int(machine_memory() * _SHARE_OF_MEMORY)
        self._resident = 0

    async def attend(self, protocol: Protocol, emit: Emit) -> int:
        async with asyncio.TaskGroup() as tasks:
            self._limiting = tasks.create_task(self._hold_limits())
            return await super().attend(protocol, emit)

    def ports(self) -> dict[int, int]:
        """The worker's own port for each at which the user reaches one of its servers."""
        of_agent = self.plan.agent.own_port if self.plan.agent else None
        return {outer: own for outer, own in self._listening().items() if own != of_agent}

    def _listening(self) -> dict[int, int]:
        forwarded = self.sandbox.forwarded_ports()
        if forwarded is not None:
            return forwarded
        found = _ask(self._processes(), lambda process: process.net_connections("tcp"))
        listening = {one.laddr.port for sockets in found for one in sockets if one.status == "LISTEN"}
        return {port: port for port in sorted(listening)[:_MOST_PORTS]}

    def use(self) -> Use:
        processes, now = self._processes(), time.monotonic()
        if now - self._sampled >= _SHORTEST_SAMPLE:
            seconds = sum(_ask(processes, lambda process: sum(process.cpu_times()[:4])))
            self._cores = max(seconds - self._cpu_seconds, 0) / (now - self._sampled)
            self._sampled, self._cpu_seconds = now, seconds
        return Use(cpu=round(self._cores, 2), memory=sum(_ask(processes, _fair_share)), processes=len(processes))

    async def _hold_limits(self) -> None:
        """The processes get no time to end by themselves, since each moment may cost the machine more."""
        while True:
            room = 0 if self.plan.profile_spec.max_processes else self._most_memory - self._resident
            await asyncio.sleep(max(room / _FASTEST_GROWTH, _MEASURE_EVERY))
            self.overrun = (self._scope and self._scope.overrun()) or await asyncio.to_thread(self._measure_overrun)
            if self.overrun:
                self.sandbox.close()
                return

    def _note_exit(self) -> None:
        self._limiting.cancel()
        self.overrun = self.overrun or (self._scope.overrun() if self._scope else None)

    def _measure_overrun(self) -> str | None:
        limits, processes = self.plan.profile_spec, self._processes()
        if limits.max_processes and len(processes) > limits.max_processes:
            return _too_many_processes(limits)
        # The quick sum counts shared pages once for each process, so the slow one has to confirm it.
        self._resident = sum(_ask(processes, _resident))
        if self._resident > self._most_memory and sum(_ask(processes, _fair_share)) > self._most_memory:
            return _too_much_memory(limits, self._most_memory)
        return None

    def _processes(self) -> "list[psutil.Process]":
        import psutil

        return _ask(self.sandbox.processes(), psutil.Process)


def machine_memory() -> int:
    """Or less, if crew runs in a container or a slice that has less."""
    own = _cgroup_of(os.getpid())
    paths = [f"{_CGROUPS}{group}/memory.max" for group in (own, *parents(own or "/"))]
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in (*paths, f"{_CGROUPS}/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError), open(path) as file:
            limits.append(int(file.read()))
    return min(limits)


def _too_much_memory(limits: ProfileSpec, most: int) -> str:
    if limits.max_memory:
        return f"it used more than the {in_binary_units(most)} of profile {limits.name}'s max_memory"
    return f"it used more than {in_binary_units(most)}, two thirds of the memory. A profile's max_memory changes that"


def _too_many_processes(limits: ProfileSpec) -> str:
    return f"it ran more than the {limits.max_processes} processes of profile {limits.name}'s max_processes"


def _resident(process: "psutil.Process") -> int:
    return process.memory_info().rss


def _fair_share(process: "psutil.Process") -> int:
    """With shared pages divided among their users, where the system tells."""
    import psutil

    try:
        whole = process.memory_full_info()
    except psutil.AccessDenied:
        return _resident(process)
    return int(getattr(whole, "pss", whole.rss))


def _ask(subjects: list[S], question: Callable[[S], T]) -> list[T]:
    """A process may end at any moment."""
    import psutil

    answers = []
    for subject in subjects:
        try:
            answers.append(question(subject))
        except (psutil.Error, OSError):
            continue
    return answers


class Scope:
    """A scope of the user's systemd, in which the kernel holds a sandbox's limits between two measurements."""

    def __init__(self, folder: str, limits: ProfileSpec) -> None:
        """`folder` is its cgroup."""
        self._folder = folder
        self._limits = limits

    def overrun(self) -> str | None:
        """The limit at which the kernel has stepped in, as the end of a sentence."""
        if self._limits.max_memory and self._count("memory.events", "oom_kill"):
            return _too_much_memory(self._limits, self._limits.max_memory)
        if self._limits.max_processes and self._count("pids.events", "max"):
            return _too_many_processes(self._limits)
        return None

    def _count(self, name: str, event: str) -> int:
        with suppress(OSError, ValueError), open(f"{self._folder}/{name}") as file:
            return int(dict(line.split() for line in file).get(event, 0))
        return 0


def _enter_scope(places: Places, limits: ProfileSpec, processes: list[int]) -> Scope | None:
    """Blocks. For a sandbox that has not been released. None where the user has no systemd that will do it."""
    if not processes or not os.path.exists(f"{places.env.get('XDG_RUNTIME_DIR', os.devnull)}/systemd"):
        return None
    unit = f"crew-{processes[0]}-{time.time_ns()}.scope"
    try:
        busctl = programs.find(places, "busctl")
        if busctl is None:
            return None
        command = [busctl, "--user", "call", *_request(unit, limits, processes)]
        subprocess.run(command, env=programs.environment(places), capture_output=True, check=True, timeout=_PATIENCE)
    except (CrewError, OSError, subprocess.SubprocessError):
        return None
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:  # systemd answers first, and moves them afterwards
        groups = {_cgroup_of(process) for process in processes}
        if all(group.endswith(f"/{unit}") for group in groups):
            return Scope(_CGROUPS + groups.pop(), limits)
        time.sleep(0.01)
    return None


def _request(unit: str, limits: ProfileSpec, processes: list[int]) -> list[str]:
    properties: list[tuple[object, ...]] = [
        ("PIDs", "au", len(processes), *processes),
        ("CollectMode", "s", "inactive-or-failed"),
    ]
    if limits.max_memory:
        properties += [("MemoryMax", "t", int(limits.max_memory * _HEADROOM)), ("MemorySwapMax", "t", 0)]
    if limits.max_processes:
        properties.append(("TasksMax", "t", limits.max_processes * _THREADS_EACH))
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    words = [str(word) for entry in properties for word in entry]
    return [*manager, "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", str(len(properties)), *words, "0"]


def _cgroup_of(process: int) -> str:
    with suppress(OSError), open(f"/proc/{process}/cgroup") as file:
        return next((line[3:].strip() for line in file if line.startswith("0::")), "")
    return ""
