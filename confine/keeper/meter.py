"""Measures the processes of one sandbox: their ports, their CPU and memory, and whether they pass a limit."""

import time
from collections.abc import Callable
from typing import TypeVar

import psutil

from confine.model.shape import Shape
from confine.model.text import in_binary_units
from confine.model.use import Use
from confine.sandbox.base import Sandbox

S = TypeVar("S")
T = TypeVar("T")
_MOST_PORTS = 16
_SHORTEST_SAMPLE = 0.5


class Meter:
    """Every method blocks for a look at the process table."""

    def __init__(self, sandbox: Sandbox, shape: Shape, since: float) -> None:
        """`since` is when the sandbox started, by the monotonic clock."""
        self._sandbox = sandbox
        self._shape = shape
        self._sampled = since
        self._cpu_seconds = self._cores = 0.0

    def ports(self) -> dict[int, int]:
        """The worker's own port for each at which the user reaches one of its servers."""
        forwarded = self._sandbox.forwarded_ports()
        if forwarded is not None:
            return forwarded
        found = _ask(self._processes(), lambda process: process.net_connections("tcp"))
        listening = {one.laddr.port for sockets in found for one in sockets if one.status == psutil.CONN_LISTEN}
        return {port: port for port in sorted(listening)[:_MOST_PORTS]}

    def use(self) -> Use:
        processes, now = self._processes(), time.monotonic()
        if now - self._sampled >= _SHORTEST_SAMPLE:
            seconds = sum(_ask(processes, lambda process: sum(process.cpu_times()[:4])))
            self._cores = max(seconds - self._cpu_seconds, 0) / (now - self._sampled)
            self._sampled, self._cpu_seconds = now, seconds
        return Use(cpu=round(self._cores, 2), memory=sum(_ask(processes, _fair_share)), processes=len(processes))

    def overrun(self) -> str | None:
        """The limit that they have passed, as the end of a sentence."""
        shape, processes = self._shape, self._processes()
        if shape.max_processes and len(processes) > shape.max_processes:
            return too_many_processes(shape)
        # The quick sum counts shared pages once for each process, so only the slow one may convict.
        measures = (_resident, _fair_share)
        if shape.max_memory and all(sum(_ask(processes, measure)) > shape.max_memory for measure in measures):
            return too_much_memory(shape)
        return None

    def _processes(self) -> list[psutil.Process]:
        return _ask(self._sandbox.processes(), psutil.Process)


def too_much_memory(shape: Shape) -> str:
    return f"it used more than the {in_binary_units(shape.max_memory or 0)} of profile {shape.name}'s max_memory"


def too_many_processes(shape: Shape) -> str:
    return f"it ran more than the {shape.max_processes} processes of profile {shape.name}'s max_processes"


def _resident(process: psutil.Process) -> int:
    return process.memory_info().rss


def _fair_share(process: psutil.Process) -> int:
    """With shared pages divided among their users, where the system tells."""
    try:
        whole = process.memory_full_info()
    except psutil.AccessDenied:
        return _resident(process)
    return int(getattr(whole, "pss", whole.rss))


def _ask(subjects: list[S], question: Callable[[S], T]) -> list[T]:
    """A process may end at any moment."""
    answers = []
    for subject in subjects:
        try:
            answers.append(question(subject))
        except (psutil.Error, OSError):
            continue
    return answers
