"""Puts a sandbox in a scope of the user's systemd, so that the kernel holds its limits between two measurements."""

import os
import subprocess
import time
from contextlib import suppress

from confine.keeper.meter import too_many_processes, too_much_memory
from confine.model.errors import CrewError
from confine.model.shape import Shape
from confine.policy import programs
from confine.policy.places import Places

_CGROUPS = "/sys/fs/cgroup"
_PATIENCE = 2.0
_HEADROOM = 1.25
"""The kernel kills one process and says nothing. With this, the meter is usually first, and ends them all."""
_THREADS_EACH = 32
"""The kernel counts threads, and the limit is on processes."""


class Scope:
    def __init__(self, folder: str, shape: Shape) -> None:
        """`folder` is its cgroup."""
        self._folder = folder
        self._shape = shape

    def overrun(self) -> str | None:
        """The limit at which the kernel has stepped in, as the end of a sentence."""
        if self._shape.max_memory and self._count("memory.events", "oom_kill"):
            return too_much_memory(self._shape)
        if self._shape.max_processes and self._count("pids.events", "max"):
            return too_many_processes(self._shape)
        return None

    def _count(self, name: str, event: str) -> int:
        with suppress(OSError, ValueError), open(f"{self._folder}/{name}") as file:
            return int(dict(line.split() for line in file).get(event, 0))
        return 0


def enter(places: Places, shape: Shape, processes: list[int]) -> Scope | None:
    """Blocks. For a sandbox that has not been released. None where the user has no systemd that will do it."""
    if not processes or not os.path.exists(f"{places.env.get('XDG_RUNTIME_DIR', os.devnull)}/systemd"):
        return None
    unit = f"crew-{processes[0]}-{time.time_ns()}.scope"
    try:
        busctl = programs.find(places, "busctl")
        if busctl is None:
            return None
        command = [busctl, "--user", "call", *_request(unit, shape, processes)]
        subprocess.run(command, env=programs.environment(places), capture_output=True, check=True, timeout=_PATIENCE)
    except (CrewError, OSError, subprocess.SubprocessError):
        return None
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:  # systemd answers first, and moves them afterwards
        groups = {_cgroup_of(process) for process in processes}
        if all(group.endswith(f"/{unit}") for group in groups):
            return Scope(_CGROUPS + groups.pop(), shape)
        time.sleep(0.01)
    return None


def _request(unit: str, shape: Shape, processes: list[int]) -> list[str]:
    properties: list[tuple[object, ...]] = [
        ("PIDs", "au", len(processes), *processes),
        ("CollectMode", "s", "inactive-or-failed"),
    ]
    if shape.max_memory:
        properties += [("MemoryMax", "t", int(shape.max_memory * _HEADROOM)), ("MemorySwapMax", "t", 0)]
    if shape.max_processes:
        properties.append(("TasksMax", "t", shape.max_processes * _THREADS_EACH))
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    words = [str(word) for entry in properties for word in entry]
    return [*manager, "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", str(len(properties)), *words, "0"]


def _cgroup_of(process: int) -> str:
    with suppress(OSError), open(f"/proc/{process}/cgroup") as file:
        return next((line[3:].strip() for line in file if line.startswith("0::")), "")
    return ""
