"""The one table of what a client may ask of a host.

A call is a method of one of the host's parts, marked with `@call`. That is its only definition. On this machine it
simply runs. If its `name` is `box:name`, or its `host` or `spec.host` is `box`, it is sent there, and `crew serve`
answers only what is in this table. So its arguments and its result are plain values that msgspec can encode, and a path
is one of the host's machine. A call that can't be carried out raises `CrewError`, or `OSError`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar, cast

from confine.model.advice import Diagnosis
from confine.model.errors import CrewError
from confine.model.shown import Update
from confine.model.spec import Spec
from confine.policy.places import Places
from confine.store.records import Store

Delivery = Literal["quick", "slow", "once", "never"]
"""How a call goes to another machine.

- `quick`: the host knows the answer at once, and it does no harm to ask twice.
- `slow`: it takes long, and does no harm twice.
- `once`: it changes something, so it is carried out once however often the connection is cut.
- `never`: it is not sent as it is. `remote/near/overrides.py` says what happens instead.
"""
Method = TypeVar("Method", bound=Callable[..., Any])
Listener = Callable[[Update], None]


class Call(NamedTuple):
    function: Callable[..., Any]
    delivery: Delivery
    everywhere: bool
    """Every machine is asked, and their lists are joined."""


CALLS: dict[str, Call] = {}
"""By the name of the part and the method, as in `Workers.kill`."""


def call(delivery: Delivery, *, everywhere: bool = False) -> Callable[[Method], Method]:
    def register(function: Method) -> Method:
        entry = CALLS[function.__qualname__] = Call(function, delivery, everywhere)

        @functools.wraps(function)
        def routed(part: Part, *arguments: Any, **options: Any) -> Any:
            if part.others is None:
                return function(part, *arguments, **options)
            return part.others.route(entry, part, arguments, options)

        return cast(Method, routed)

    return register


class Part:
    """A group of calls. It holds no state, so clients can come and go. An unmarked method concerns this machine."""

    def __init__(self, places: Places, others: "OtherHosts | None" = None) -> None:
        self.places = places
        self.store = Store(places)
        self.others = others


class Watch(ABC):
    """Passes a host's changes to one listener, one at a time and in order, from any thread."""

    @abstractmethod
    def refresh(self, names: list[str] | None = None) -> None:
        """Look at these workers now, or at all. The listener has had the update when this returns."""

    @abstractmethod
    def start(self) -> None:
        """From now on, pass on changes as they happen."""

    @abstractmethod
    def stop(self) -> None: ...


class OtherHosts(ABC):
    """The machines in hosts.toml. `remote/` has the implementation, and is loaded only if there is such a file."""

    silent: list[CrewError]
    """Why the last call to every machine has left some out."""

    @abstractmethod
    def route(self, entry: Call, part: Part, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Carry out a call on the machine that it is about."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def sent_workers(self) -> list[str]:
        """The full names of the workers that were started from here. No machine is asked."""

    @abstractmethod
    def place(self, spec: Spec, *, draft: bool = False) -> Spec:
        """With its machine chosen, and with the work that it starts from within reach of that machine."""

    @abstractmethod
    def watch(self, here: Callable[[Listener], Watch], listener: Listener) -> Watch: ...

    @abstractmethod
    def doctor(self) -> Iterator[Diagnosis]:
        """The machines are examined from now on, and not only once the result is read."""
