"""Calls to a host, made off the thread that draws, since a host may be slow or never answer."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, ParamSpec, TypeVar, cast

from msgspec import Struct
from textual.dom import DOMNode
from textual.worker import Worker

from confine.model.errors import CrewError
from confine.threads import in_background
from tui.messages import Flash

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


async def ask(call: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
    return await asyncio.wrap_future(in_background(call, *args, **kwargs))


def begin(node: DOMNode, work: Callable[[], Awaitable[None]], *, exclusive: bool = False) -> Worker[None]:
    """Run `work` beside the keys, for as long as `node` lives. An `exclusive` one cancels the node's others."""

    async def run() -> None:
        await work()

    # Given as a function, so that work which is cancelled before it begins leaves no coroutine unawaited.
    return node.run_worker(cast(Awaitable[None], run), exclusive=exclusive)


def ask_then(
    node: DOMNode, call: Callable[[], Value], then: Callable[[Value], object] = lambda _: None
) -> Callable[[], bool]:
    """A failure is flashed in place of `then`. Returns a test of whether it is all over."""

    async def run() -> None:
        try:
            value = await ask(call)
        except (CrewError, OSError) as error:
            node.post_message(Flash.of(error))
        else:
            if node.app.is_running:
                then(value)

    worker = begin(node, run)
    return lambda: worker.is_finished


class _Answer(Struct, Generic[Value]):
    version: object
    value: Value | None = None
    problem: CrewError | None = None


class Answers(Generic[Value]):
    """What a host last said, for code that draws and so can't wait. Each key has one call under way at most."""

    def __init__(self, node: DOMNode, arrived: Callable[[], object], keep: int = 16) -> None:
        """`arrived` is called after each answer, and should `get` again whatever is still wanted."""
        self._node = node
        self._arrived = arrived
        self._keep = keep
        self._known: dict[Hashable, _Answer[Value]] = {}
        self._under_way: set[Hashable] = set()

    @property
    def is_waiting(self) -> bool:
        return bool(self._under_way)

    def get(self, key: Hashable, call: Callable[[], Value], version: object = None) -> Value | None:
        """The latest answer, if there is one. If that was for another version, the host is asked again."""
        known = self._known.pop(key, None)
        if known:
            self._known[key] = known  # the last in the dictionary is the last to be forgotten
        if (known is None or known.version != version) and key not in self._under_way:
            self._under_way.add(key)
            begin(self._node, partial(self._fetch, key, call, version))
        return known.value if known else None

    def problem(self, key: Hashable) -> CrewError | None:
        return self._known[key].problem if key in self._known else None

    def forget_problems(self) -> None:
        self._known = {key: known for key, known in self._known.items() if known.problem is None}

    async def _fetch(self, key: Hashable, call: Callable[[], Value], version: object) -> None:
        try:
            self._known[key] = _Answer(version, await ask(call))
        except (CrewError, OSError) as error:
            self._known[key] = _Answer(version, problem=CrewError.of(error))
        self._under_way.discard(key)
        while len(self._known) > self._keep:
            del self._known[next(iter(self._known))]
        if self._node.app.is_running:
            self._arrived()
