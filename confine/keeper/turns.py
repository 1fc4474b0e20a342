"""Has a checkpoint taken at each end of every turn, on a thread beside the keeper."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec import structs

from confine import files
from confine.keeper.lifecycle import phase
from confine.keeper.lifecycle.stored import Lifecycle
from confine.keeper.recorder import Recorder
from confine.keeper.supervisor import Supervisor
from confine.launch import checkpoints
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import Ended, Message
from confine.model.status import Outcome
from confine.model.turns import Said

_HEAD_START = 0.2
"""Seconds in which an agent has the CPU to itself, to call its model."""


class Turns:
    def __init__(
        self, life: Lifecycle, recorder: Recorder, tasks: Supervisor, apply: Callable[[phase.Input], object]
    ) -> None:
        self._life, self._recorder, self._tasks, self._apply = life, recorder, tasks, apply
        self._record = life.record
        self._prompts: list[str] | None = None
        """Those of the turn under way, if there is one."""
        self._latest: asyncio.Task[None] | None = None
        self._starting = 0
        """How many steps a message has to wait for."""
        self._ending = 0
        self._heartbeat: asyncio.Task[None] | None = None
        self._has_talked = life.record.spec().launched and life.phase.converses
        life.status.saving = False

    def begin(self, prompt: str = "") -> None:
        """A further message joins the turn that is under way.

        A checkout only ever goes back to the end of a turn, so a message waits only while the last end is not kept.
        """
        if self._prompts is not None:
            self._prompts += filter(None, [prompt])
        elif checkpoints.are_kept(spec := self._record.spec()):
            self._prompts = [prompt] if prompt else []
            said = checkpoints.said_so_far(self._life.status if self._has_talked else None)
            self._has_talked = self._life.phase.converses
            earlier = checkpoints.turns_of(self._record)
            if spec.checkout and earlier and earlier[-1].end and not (self._starting or self._ending):
                self._in_order(partial(self._begin, prompt, said, time.time()))
            else:
                self._hold_messages(partial(self._begin, prompt, said, None))

    def end(self, outcome: Outcome | None) -> None:
        """A message that the model has not had belongs to the next turn."""
        if self._prompts is None:
            return
        status, later = self._life.status, [one.text for one in self._life.phase.inbox if not one.heard]
        prompts = [text for text in self._prompts if text not in later] or self._prompts
        said = checkpoints.said_so_far(status if self._life.phase.converses else None)
        self._prompts, self._ending, status.saving = None, self._ending + 1, True
        self._in_order(partial(self._end, "\n\n".join(prompts), outcome, said))

    def go_on(self) -> None:
        """After a turn's end. The agent may already have a message, and then starts the next turn by itself."""
        now = self._life.phase
        later = [one.text for one in now.inbox if not one.heard and not one.returned]
        if later and self._prompts is None and (now.stage, now.state) == ("running", "working"):
            self.begin("\n\n".join(later))

    def then(self, action: Callable[[], None]) -> None:
        """Once the turn has its first checkpoint, and only if the worker still runs."""

        async def act() -> None:
            if self._life.phase.stage == "running":
                action()

        if self._starting:
            self._hold_messages(act)
        else:
            action()

    async def settled(self) -> None:
        while self._latest and not self._latest.done():
            await asyncio.wait([self._latest])

    def with_news(self, message: Message) -> Message:
        """With what the agent has to know of a rewind or a fork. A slash command has to stay at the start."""
        news = None if message.text.startswith("/") else files.load(self._record.news_path, str)
        return structs.replace(message, text=f"{news}\n\n{message.text}") if news else message

    def heard(self, ids: frozenset[str]) -> None:
        if any(one.id in ids and not one.text.startswith("/") for one in self._life.phase.inbox):
            with suppress(OSError):
                os.unlink(self._record.news_path)

    def _hold_messages(self, step: Callable[[], Awaitable[None]]) -> None:
        async def held() -> None:
            await step()
            self._starting -= 1

        self._starting += 1
        self._in_order(held)

    def _in_order(self, step: Callable[[], Awaitable[None]]) -> None:
        earlier = self._latest

        async def run() -> None:
            if earlier:
                await asyncio.wait([earlier])
            await step()

        self._latest = self._tasks.spawn(run())

    async def _begin(self, prompt: str, said: Said | None, under_way_since: float | None) -> None:
        def take() -> int:
            with checkpoints.timeline_of(self._record) as timeline:
                return timeline.begin(prompt, said, under_way_since)

        if under_way_since and self._life.phase.converses:
            await asyncio.sleep(_HEAD_START)
        try:
            self._life.status.turns = await asyncio.to_thread(take)
        except (CrewError, OSError) as error:
            problem = CrewError.of(error)
            if self._record.spec().checkout is None:
                reason = f"Stopped, because its folder can't be put back after this turn. {problem.with_fix}"
                self._apply(phase.Stop(Ended("failed", f"{reason} {checkpoints.WITHOUT}")))
            else:
                self._warn(problem)
        else:
            self._heartbeat = self._tasks.spawn(self._beat())

    async def _beat(self) -> None:
        from confine.workspace.checkpoints.timeline import HEARTBEAT, beat

        while True:
            await asyncio.sleep(HEARTBEAT)
            beat(self._record.checkpoints)

    async def _end(self, prompt: str, outcome: Outcome | None, said: Said | None) -> None:
        def take() -> None:
            with checkpoints.timeline_of(self._record) as timeline:
                timeline.end(prompt, outcome, said)

        def tidy() -> None:
            with suppress(CrewError, OSError), checkpoints.timeline_of(self._record) as timeline:
                timeline.tidy()  # if it fails, nothing is lost, and the next turn tries again

        heartbeat, self._heartbeat = self._heartbeat, None
        if heartbeat:
            heartbeat.cancel()
            try:
                await asyncio.to_thread(take)
            except (CrewError, OSError) as error:
                self._warn(CrewError.of(error))
        self._ending -= 1
        self._life.status.saving = bool(self._ending)
        self._recorder.save()
        if heartbeat and self._prompts is None:
            await asyncio.to_thread(tidy)

    def _warn(self, problem: CrewError) -> None:
        self._recorder.record(events.Notice(f"This turn has no checkpoint. {problem.with_fix}", "warning"))
