"""Tells which program a waiting thread belongs to, and reports what the gate or the seccomp supervisor refuses it."""

import os

from confine.model.denial import Actor, Denial, Operation, Report
from confine.model.paths import parents
from confine.model.profile import Access, Rule
from confine.policy.places import read_link
from confine.policy.verdicts import reads_its_own_credentials
from confine.sandbox.base import Launch
from confine.sandbox.linux import procfs


class Callers:
    def __init__(self, launch: Launch, report: Report) -> None:
        self.main: int | None = None
        """The process that crew started."""
        self._report = report
        self._profile = launch.profile
        self._stdin = read_link(f"/proc/self/fd/{launch.stdio[0]}")
        self._speaks_protocol = launch.speaks_protocol
        self._engine: tuple[int, int] | None = None

    def actor(self, thread: int) -> Actor:
        return procfs.actor(thread, self._stdin if self._speaks_protocol else None)

    def report(
        self, thread: int, path: str, operation: Operation, stopped_at: str | None = None, *, went_on: bool = False
    ) -> None:
        if procfs.process_of(thread) != os.getpid():  # the keeper looks into the sandbox too
            self._report(Denial(path, operation, self.actor(thread), stopped_at, went_on))

    def is_its_tool(self, thread: int, rule: Rule) -> bool:
        """Whether the thread is of a program whose own credentials this rule closes."""
        return bool(rule.readers) and reads_its_own_credentials(rule, self.actor(thread))

    def is_sign_in_code(self, thread: int, path: str) -> bool:
        """Whether the agent itself asks for this file, by its own name.

        The agent also loads skills and instructions from the worker's folder, where any of them may be a link.
        """
        if not self.is_engine(thread):
            return False
        spelled = procfs.being_opened(thread)
        if spelled is None:
            return True
        links = (place for place in (spelled, *parents(spelled)) if os.path.islink(place))
        places = (os.path.join(os.path.realpath(os.path.dirname(link)), os.path.basename(link)) for link in links)
        is_planted = any(self._profile.decide(place).access is Access.WRITE for place in places)
        return os.path.isabs(spelled) and os.path.realpath(spelled) == path and not is_planted

    def is_engine(self, thread: int) -> bool:
        """Whether the thread is the agent's own, and none of its tools'.

        A version manager's shim may stand between crew and the agent. So the agent is the first process with the
        launch's stdin that asks: it looks for its sign-in before it runs anything. No later process can take its place.
        """
        process = procfs.process_of(thread)
        if process is None:
            return False
        asker = process, procfs.start_of(process)
        if self._engine is None and (process == self.main or procfs.stdin_of(process) == self._stdin):
            self._engine = asker
        return asker == self._engine
