"""Runs a keeper's tasks and callbacks so that none can fail unnoticed."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class Supervisor:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[None] = self._loop.create_future()
        self._running: set[asyncio.Task[None]] = set()
        # A sandbox ends with the thread that started it, so that thread has to last as long as the keeper.
        self._thread = ThreadPoolExecutor(1, "launch")

    async def run(self, begin: Callable[[], None]) -> BaseException | None:
        """Call `begin`, and go on until `finish` or the first failure, which is returned. No task is left then."""
        self._loop.set_exception_handler(self._unhandled)
        try:
            async with asyncio.TaskGroup() as self._group:
                begin()
                await self._over
                for task in self._running:
                    task.cancel()
        except ExceptionGroup as failures:
            return _first(failures)
        return None

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None] | None:
        try:
            task = self._group.create_task(work)
        except RuntimeError:  # another task has failed, and the keeper is leaving
            work.close()
            return None
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    @contextmanager
    def meanwhile(self, *works: Coroutine[Any, Any, None]) -> Iterator[None]:
        """Run these until the block ends."""
        tasks = list(filter(None, map(self.spawn, works)))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()

    async def blocking(self, work: Callable[[], T]) -> T:
        """Each piece of work starts when the one before has ended, even if nobody waits for that any more."""
        return await self._loop.run_in_executor(self._thread, work)

    def finish(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    def fail(self, error: BaseException) -> None:
        if not self._over.done():
            self._over.set_exception(error)

    def _unhandled(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context:  # a timer or a signal handler
            self.fail(context["exception"])
        elif not isinstance(context.get("exception"), ConnectionError):
            loop.default_exception_handler(context)


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
