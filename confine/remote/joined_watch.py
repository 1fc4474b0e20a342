"""The watches of several machines, passed to one listener."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from msgspec import structs

from confine.host.base import Host, Watch
from confine.model.errors import CrewError
from confine.model.shown import HostChanged, Update, WorkersChanged


class JoinedWatch(Watch):
    def __init__(
        self, local: Host, others: Callable[[], Mapping[str, Host]], listener: Callable[[Update], None]
    ) -> None:
        self._listener = listener
        self._turn = threading.Lock()
        self._latest: dict[str, WorkersChanged] = {}
        self._watches = {"": local.watch(partial(self._take, ""))}
        try:
            self._watches |= {name: host.watch(partial(self._take, name)) for name, host in others().items()}
        except CrewError as error:
            listener(HostChanged("hosts.toml", "lost", error.with_fix))

    def refresh(self, names: list[str] | None = None) -> None:
        for host, watch in self._watches.items():
            own = names and [name for name in names if name.rpartition(":")[0] == host]
            if names is None or own:
                watch.refresh(own)

    def start(self) -> None:
        for watch in self._watches.values():
            watch.start()

    def stop(self) -> None:
        for watch in reversed(self._watches.values()):
            watch.stop()

    def _take(self, host: str, update: Update) -> None:
        with self._turn:
            if isinstance(update, WorkersChanged):
                self._latest[host] = update
                polling = any(latest.polling for latest in self._latest.values())
                spent = sum(latest.spent_by_removed for latest in self._latest.values())
                update = structs.replace(update, polling=polling, spent_by_removed=spent)
            self._listener(update)
