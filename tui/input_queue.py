"""Lets keys and clicks in one at a time, so that those that arrive together act as if they were typed slowly.

Textual picks each key's widget the moment the key is read, and every widget then works through its own queue. So the
second key of a burst would go where the first one went: to a dialog that has closed since, or past one that is opening.
Work in the background that decides where the next key goes says so with `HoldKeys`.
"""

import asyncio
import time
from collections import deque

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.worker import Worker

from tui.messages import HoldKeys

_MOST_ROUNDS = 12
"""Workers that never stop printing must not keep the next key out."""
_POLL_SECONDS = 0.01


class InputQueue:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._held: deque[events.Event] = deque()
        self._holds: deque[HoldKeys] = deque()
        self._released: events.Event | None = None
        self._releaser: Worker[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._releaser is not None and not self._releaser.is_finished

    def admits(self, event: events.Event) -> bool:
        """Whether the app may handle this event now. If not, it is posted to the app again when its turn comes."""
        is_input = isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded
        if not is_input or event is self._released:
            return True
        if self.is_busy:
            self._held.append(event)
            return False
        if not isinstance(event, events.MouseMove):
            self._releaser = self._app.run_worker(self._release_in_turn())
        return True

    def hold(self, hold: HoldKeys) -> None:
        if self.is_busy or not hold.is_over():  # with no key under way, one that is over would only pile up
            self._holds.append(hold)

    async def _release_in_turn(self) -> None:
        await self._settle()
        while self._held:
            self._released = self._held.popleft()
            self._app.post_message(self._released)
            await self._settle()

    async def _settle(self) -> None:
        """Wait until the latest event has had all its effects on where the next one goes."""
        await self._drain()
        while self._holds:
            is_over = await _sit_out(self._holds.popleft())
            await self._drain()
            if not is_over:  # a host that hangs costs each key one wait, however many calls are stuck
                self._holds.clear()

    async def _drain(self) -> None:
        """Wait until the messages under way, and those that they give rise to, have been handled."""
        app = self._app
        await _catch_up(app)
        for _ in range(_MOST_ROUNDS):
            if not app.screen_stack:  # the app is closing
                return
            screen, focused = app.screen, app.focused
            for node in self._on_the_way():
                await _catch_up(node)
            if app.screen_stack and app.screen is screen and app.focused is focused and not self._with_messages():
                return

    def _with_messages(self) -> list[DOMNode]:
        """Children come before their parents, which is the way that messages bubble."""
        nodes: list[DOMNode] = [*reversed(self._app.screen.walk_children(with_self=True)), self._app]
        return [node for node in nodes if node.message_queue_size]

    def _on_the_way(self) -> list[DOMNode]:
        app = self._app
        return [*self._with_messages(), *(app.focused or app.screen).ancestors_with_self]


async def _sit_out(hold: HoldKeys) -> bool:
    deadline = time.monotonic() + hold.patience
    while not hold.is_over() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return hold.is_over()


async def _catch_up(node: DOMNode) -> None:
    """Wait until a node has handled the messages that it has now, or is gone. It handles none until it is mounted."""
    reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if node.call_later(reached.set_result, None):
        gone = [] if isinstance(node, App) else [node.task]  # when the app goes, it cancels this wait
        await asyncio.wait([reached, *gone], return_when=asyncio.FIRST_COMPLETED)
