"""Asks several hosts at once, so that the slowest alone decides how long it takes."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


def each(call: Callable[[Item], Value], items: Iterable[Item]) -> list[Future[Value]]:
    """A pool's threads would keep the process from ending while a host hangs."""

    def run(item: Item, future: Future[Value]) -> None:
        try:
            future.set_result(call(item))
        except Exception as error:
            future.set_exception(error)

    futures: list[Future[Value]] = []
    for item in items:
        futures.append(Future())
        threading.Thread(target=run, args=(item, futures[-1]), daemon=True).start()
    return futures
