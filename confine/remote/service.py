"""On the far side: what a client on another machine may ask, beyond what `Host` has.

The client is trusted, since whoever can run `crew serve` has a shell here. Git is imported by the calls that need it.
"""

import os
import time
from typing import TYPE_CHECKING

from msgspec import structs

from confine import __version__, files
from confine.host.claims import NameTaken
from confine.host.local import LocalHost
from confine.launch import checkout as checkouts
from confine.launch.checkout import workspace_of
from confine.model.advice import Diagnosis
from confine.model.errors import CrewError
from confine.model.shown import Machine
from confine.model.spec import Caps, Checkout
from confine.model.status import Status
from confine.remote import arrivals, wire
from confine.remote.receipts import short_lived

if TYPE_CHECKING:
    from confine.workspace.workspace import Workspace


class Service:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._places = host.places
        self._client = host.client

    # The machine

    def vitals(self) -> wire.Vitals:
        import psutil

        return wire.Vitals(__version__, psutil.virtual_memory().available, time.time())

    def machine(self) -> Machine:
        return self._host.machine

    def doctor(self) -> list[Diagnosis]:
        return list(self._host.doctor())

    # Starting and waiting

    def preview(self, name: str, order: wire.Order, draft: bool) -> None:
        arrivals.preview(self._host, order, draft=draft)

    def is_free(self, name: str) -> bool:
        try:
            self._client.check_name_is_free(name)
        except NameTaken:
            return False
        return True

    def start(self, name: str, order: wire.Order, held: bool) -> Status:
        spec = arrivals.settle(self._places, order)
        try:
            return self._host.add(spec) if held else self._host.start(spec)
        finally:
            arrivals.drop_unused_parcel(self._places, spec)

    def bring_up(self, orders: list[wire.Order]) -> list[tuple[Status, bool]]:
        from confine.crews.up import bring_up

        specs = [arrivals.settle(self._places, order) for order in orders]
        try:
            return list(bring_up(self._client, specs))
        finally:
            for spec in specs:
                arrivals.drop_unused_parcel(self._places, spec)

    def resume(self, name: str, message: str | None, caps: Caps | None, order: wire.Order | None) -> Status:
        """`order` brings another profile."""
        if order is None or order.shape is None:
            return self._host.resume(name, message, profile=order.spec.profile if order else None, caps=caps)
        spec = self._host.spec(name)
        shape = arrivals.shape_here(self._places, order, spec.source_folder)
        return self._client.resume(
            name, message, profile=shape.name, shape=shape, caps=(caps or Caps()).over(spec.caps)
        )

    def wait(self, name: str, seconds: float, background: bool) -> Status:
        """Returns after that long, however the worker stands."""
        deadline = time.monotonic() + seconds
        return self._client.wait(name, None, lambda status: status.rests(background) or time.monotonic() >= deadline)

    # Files on their way

    def put(self, transfer: str, offset: int, data: bytes) -> None:
        with open(os.open(self._transfer(transfer), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)

    def get(self, transfer: str, offset: int) -> bytes:
        with open(self._transfer(transfer), "rb") as file:
            file.seek(offset)
            return file.read(wire.CHUNK)

    def drop(self, transfer: str) -> None:
        files.remove(self._transfer(transfer))

    def _transfer(self, token: str) -> str:
        return short_lived(self._places, "transfers", token)

    # Checkouts

    def has_checkout(self, name: str) -> bool:
        record = self._client.store.find(name)
        return record.spec().checkout is not None and os.path.isdir(workspace_of(self._places, record).folder)

    def mirror_tips(self, place: wire.Place) -> list[str]:
        from confine.remote.mirror import Mirror

        return Mirror(self._places, place).tips()

    def take_push(self, push: wire.Push) -> None:
        from confine.remote.mirror import Mirror

        mirror = Mirror(self._places, push.place)
        if push.pack is None:
            mirror.take(push, None)
            return
        with open(self._transfer(push.pack), "rb") as pack:
            mirror.take(push, pack)
        self.drop(push.pack)

    def pack_work(self, name: str, have: str, shared: list[str]) -> wire.Packed:
        from confine.workspace.git import objects
        from confine.workspace.read import fetched

        workspace, checkout = self._workspace(name)
        with workspace.read(checkout) as work:
            snapshot = work.snapshot
            packed = wire.Packed(work_id=snapshot.id, elsewhere=work.elsewhere())
            if snapshot.id == have:
                return packed
            transfer, commit = os.urandom(16).hex(), fetched.wrap(work.shadow, snapshot)
            with open(self._transfer(transfer), "w+b", buffering=0) as pack:
                objects.write_pack(work.shadow.git, [commit], shared, pack)
        state = {key: getattr(snapshot, key) for key in ("unfinished", "unresolved", "nested")}
        return structs.replace(packed, commit=commit, transfer=transfer, **state)

    def run_git(self, name: str, line: str) -> tuple[int, str]:
        """In the worker's sandbox, once its checkout has all that the mirror has."""
        from confine.launch.side_sandbox import run_line

        workspace, checkout = self._workspace(name)
        record = self._client.store.find(name)
        workspace.follow(checkout)
        try:
            return run_line(self._places, record, line)
        finally:
            checkouts.settle_after_visit(record)

    def remove_landed(self, name: str, work_id: str) -> None:
        """The user's repository has this work. Anything else that would be lost still stops the removal."""
        workspace, checkout = self._workspace(name)
        with workspace.read(checkout) as work:
            if work.snapshot.id == work_id:
                work.shadow.notes.handed = [*work.shadow.notes.handed, (work.snapshot.tip, work.shadow.target())]
                work.shadow.save()
        self._host.remove(name)

    def _workspace(self, name: str) -> tuple["Workspace", Checkout]:
        record = self._client.store.find(name)
        checkout = record.spec().checkout
        if checkout is None:
            raise CrewError(f"{name} has no checkout yet.", f"Run: crew show {name}")
        return workspace_of(self._places, record), checkout
