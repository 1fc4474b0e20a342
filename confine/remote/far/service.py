"""The calls that only the crew of another machine makes.

The client is trusted, since whoever can run `crew serve` has a shell here. Git is imported by the calls that need it.
"""

import os
import time
from typing import TYPE_CHECKING

from msgspec import structs

from confine import __version__, files
from confine.host.calls import Part, call
from confine.host.host import Host
from confine.launch import checkout as checkouts
from confine.launch.checkout import workspace_of
from confine.model import actions
from confine.model.advice import Diagnosis
from confine.model.shown import Move, Worker
from confine.model.spec import Caps, Checkout, Spec
from confine.remote import wire
from confine.remote.far import arrivals
from confine.remote.far.receipts import short_lived

if TYPE_CHECKING:
    from confine.workspace.workspace import Workspace


class Service(Part):
    def __init__(self, host: Host) -> None:
        super().__init__(host.places)
        self._host = host

    # The machine

    @call("quick")
    def vitals(self) -> wire.Vitals:
        import psutil

        return wire.Vitals(__version__, psutil.virtual_memory().available, time.time())

    @call("slow")
    def doctor(self) -> list[Diagnosis]:
        return list(self._host.machine.doctor())

    # Starting and waiting

    @call("quick")
    def check_plan(self, order: wire.Order) -> None:
        arrivals.check_plan(self.places, order)

    @call("once")
    def start(self, name: str, order: wire.Order, held: bool) -> Worker:
        spec = arrivals.settle(self.places, order)
        try:
            return self._host.starting.put_on_record(spec, held=held)
        finally:
            arrivals.drop_unused_files(self.places, spec)

    @call("slow")
    def plan_up(self, file: str, orders: list[wire.Order], again: bool) -> list[Move]:
        from confine.crews.up import plan

        by_name = {order.spec.name: order for order in orders}

        def try_out(spec: Spec) -> None:
            arrivals.check_plan(self.places, by_name[spec.name])

        specs = [arrivals.draft(self.places, order) for order in orders]
        return plan(self._host, arrivals.crew_file_here(self.places, file), specs, again=again, try_out=try_out)

    @call("once")
    def bring_up(self, file: str, orders: list[wire.Order]) -> list[tuple[Worker, Move]]:
        from confine.crews.up import bring_up

        specs = [arrivals.settle(self.places, order) for order in orders]
        try:
            return list(bring_up(self._host, arrivals.crew_file_here(self.places, file), specs))
        finally:
            for spec in specs:
                arrivals.drop_unused_files(self.places, spec)

    @call("once")
    def resume(self, name: str, message: str | None, caps: Caps | None, order: wire.Order | None) -> Worker:
        """`order` brings another profile."""
        workers = self._host.workers
        if order is None or order.profile_spec is None:
            return workers.resume(name, message, profile=order.spec.profile if order else None, caps=caps)
        profile_spec = arrivals.profile_spec_here(self.places, order, workers.spec(name).source_folder)
        return workers.resume_with(name, message, caps, profile=profile_spec.name, profile_spec=profile_spec)

    @call("quick")
    def wait(self, name: str, seconds: float, background: bool) -> Worker:
        return self._host.workers.wait_for_up_to(name, seconds, lambda worker: worker.rests(background))

    # Files on their way

    @call("slow")
    def put(self, transfer: str, offset: int, data: bytes) -> None:
        path = self._transfer(transfer)
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(offset)
                file.write(data)
        except OSError:
            files.remove(path)
            raise

    @call("slow")
    def get(self, transfer: str, offset: int) -> bytes:
        with open(self._transfer(transfer), "rb") as file:
            file.seek(offset)
            return file.read(wire.CHUNK)

    @call("quick")
    def drop(self, transfer: str) -> None:
        files.remove(self._transfer(transfer))

    def _transfer(self, token: str) -> str:
        return short_lived(self.places, "transfers", token)

    # Checkouts

    @call("quick")
    def has_checkout(self, name: str) -> bool:
        record = self.store.find(name)
        return record.spec().checkout is not None and os.path.isdir(workspace_of(self.places, record).folder)

    @call("quick")
    def mirror_tips(self, place: wire.Place) -> list[str]:
        from confine.remote.far.mirror import Mirror

        return Mirror(self.places, place).tips()

    @call("once")
    def take_push(self, push: wire.Push) -> None:
        from confine.remote.far.mirror import Mirror

        mirror = Mirror(self.places, push.place)
        if push.pack is None:
            mirror.take(push, None)
            return
        with open(self._transfer(push.pack), "rb") as pack:
            self.drop(push.pack)  # from here on it goes with this process, however that ends
            mirror.take(push, pack)

    @call("slow")
    def pack_work(self, name: str, known_as: str, have: str, shared: list[str]) -> wire.Packed:
        from confine.workspace.git import objects
        from confine.workspace.read import fetched

        workspace, checkout = self._workspace(name)
        with workspace.read(checkout) as work:
            snapshot = work.snapshot
            packed = wire.Packed(work_id=snapshot.id, elsewhere=work.elsewhere(known_as))
            if snapshot.id == have:
                return packed
            transfer, commit = os.urandom(16).hex(), fetched.wrap(work.shadow, snapshot)
            try:
                with open(self._transfer(transfer), "w+b", buffering=0) as pack:
                    objects.write_pack(work.shadow.git, [commit], shared, pack)
            except BaseException:
                self.drop(transfer)
                raise
        state = {key: getattr(snapshot, key) for key in ("unfinished", "unresolved", "nested")}
        return structs.replace(packed, commit=commit, transfer=transfer, **state)

    @call("once")
    def run_git(self, name: str, line: str) -> tuple[int, str]:
        """In the worker's sandbox, once its checkout has all that the mirror has."""
        from confine.launch.side_sandbox import run_line

        workspace, checkout = self._workspace(name)
        record = self.store.find(name)
        workspace.follow(checkout)
        try:
            return run_line(self.places, record, line)
        finally:
            checkouts.settle_unwatched(record)

    @call("once")
    def remove_landed(self, name: str, work_id: str, purge: bool) -> list[str]:
        """The user's repository has this work. Anything else that would be lost still stops the removal."""
        workspace, checkout = self._workspace(name)
        with workspace.read(checkout) as work:
            if work.snapshot.id == work_id:
                work.shadow.notes.handed = [*work.shadow.notes.handed, (work.snapshot.tip, work.shadow.target())]
                work.shadow.save()
        return self._host.workers.remove(name, purge=purge)

    @call("slow")
    def tickets(self) -> set[str]:
        return self._host.archive.tickets()

    @call("once")
    def forget_removed(self, origin: str) -> None:
        self._host.archive.forget_removed(arrivals.crew_file_here(self.places, origin))

    def _workspace(self, name: str) -> tuple["Workspace", Checkout]:
        record = self.store.find(name)
        checkout = record.spec().checkout
        if checkout is None:
            raise actions.no_work_yet(name)
        return workspace_of(self.places, record), checkout
