"""The calls that look at workers and steer them.

Those that only read a journal or a profile give nothing for a worker that is gone, since one may be removed any time.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import structs

from confine import files
from confine.host import client, removal, views
from confine.host.calls import Listener, Part, Watch, call
from confine.host.images import check_takes_images, with_marks
from confine.host.watch import LocalWatch, read_mark
from confine.keeper import control, killing, liveness
from confine.keeper.control import Request, Response
from confine.keeper.lifecycle.phase import Start
from confine.keeper.lifecycle.step import step
from confine.launch import checkout
from confine.launch.caps import check_one_holds
from confine.model import actions
from confine.model.advice import with_hosts
from confine.model.errors import CrewError, suggest
from confine.model.events import Answer
from confine.model.images import Image
from confine.model.profile import Profile
from confine.model.shown import PAGE_BYTES, Page, Use, Worker
from confine.model.spec import Caps, Spec
from confine.policy.conversations import new_session_id
from confine.policy.given.environment import WORKER_MARK
from confine.store import disk, journal, side_processes
from confine.store import images as stored_images

LONGEST_MESSAGE = 100_000


class Workers(Part):
    # Looking

    def all(self) -> list[Worker]:
        """Oldest first."""
        return sorted(self.on_record(), key=lambda worker: worker.created)

    @call("quick", everywhere=True)
    def on_record(self) -> list[Worker]:
        statuses = liveness.statuses(self.store)
        views.refresh_work(self.store, statuses)
        return [views.shown(self.store.record(status.name), status) for status in statuses]

    @call("quick")
    def get(self, name: str, *, with_work: bool = True) -> Worker:
        """Without `with_work`, its work is given as it was last known, and no git runs."""
        record = self.store.find(name)
        status = liveness.status_of(record)
        if status is None:
            raise client.just_removed(name)
        views.refresh_work(self.store, [status] if with_work else [])
        return views.shown(record, status)

    def look(self, name: str) -> Worker | None:
        return views.look(self.store.record(name))

    def likely_names(self) -> list[str]:
        """For completion, which can't wait for another machine."""
        return [*self.store.names(), *(self.others.sent_workers() if self.others else ())]

    def checked(self, action: actions.Action, name: str) -> Worker:
        """The worker, wherever it is. Raises unless the action applies to it."""
        worker = self.get(name, with_work=False)
        actions.check(action, worker)
        return worker

    @call("quick")
    def spec(self, name: str) -> Spec:
        """What was asked of it, with its checkout and all that it has been allowed since."""
        record = self.store.find(name)
        spec = record.spec()
        return structs.replace(
            spec, profile_spec=spec.profile_spec and with_hosts(spec.profile_spec, record.allowed_hosts())
        )

    @call("quick")
    def profile(self, name: str) -> Profile | None:
        """The profile of its latest launch."""
        return self.store.record(name).profile()

    @call("quick")
    def use(self, name: str) -> Use:
        """Its CPU, memory and private disk use. This walks folders, so ask it only for a worker that is on show."""
        record = self.store.find(name)
        use, limits = Use(), record.spec().profile_spec
        with suppress(CrewError):
            response = control.ask(record.socket, Request("measure", name))
            use = response.use if response and response.use else use
        if limits:
            use = structs.replace(use, max_memory=limits.max_memory, max_processes=limits.max_processes)
        return structs.replace(use, disk=disk.size_of(record.private))

    @call("never")
    def wait(self, name: str, timeout: float | None, *, background: bool = False) -> Worker:
        """Until it is idle, needs input or has ended. With `background`, also until its background tasks have ended."""
        return self.wait_until(name, timeout, lambda worker: worker.rests(background))

    def wait_until(self, name: str, timeout: float | None, condition: Callable[[Worker], bool]) -> Worker:
        started = time.monotonic()
        while True:
            worker, waited = self.get(name), time.monotonic() - started
            if condition(worker):
                return worker
            if timeout is not None and waited > timeout:
                raise still_at_work(worker, timeout)
            time.sleep(client.POLL if waited < 5 else 0.2)

    def wait_for_up_to(self, name: str, seconds: float, condition: Callable[[Worker], bool]) -> Worker:
        """Returns after that long, however the worker stands."""
        deadline = time.monotonic() + seconds
        return self.wait_until(name, None, lambda worker: condition(worker) or time.monotonic() >= deadline)

    def watch(self, listener: Listener) -> Watch:
        """The workers, and the conversations in the projects folder. The first update of each kind holds them all."""
        here = partial(LocalWatch, self.store)
        return self.others.watch(here, listener) if self.others else here(listener)

    @call("quick")
    def mark_read(self, name: str, finished: float) -> None:
        """A person has seen what the worker finished at this time."""
        files.save(read_mark(self.store.find(name)), finished)

    # Steering

    @call("never")
    def resume(
        self, name: str, message: str | None = None, *, profile: str | None = None, caps: Caps | None = None
    ) -> Worker:
        """It keeps its profile, and each cap, unless another is given."""
        changes: dict[str, Any] = {"profile": profile, "profile_spec": None} if profile else {}
        return self.resume_with(name, message, caps, **changes)

    def resume_with(self, name: str, message: str | None, caps: Caps | None = None, **changes: Any) -> Worker:
        """Start an ended worker again, with `changes` to its spec. It gets whatever the model has not had yet."""
        client.check_not_a_worker(self.places)
        record = self.store.find(name)
        command = Start() if message is None else _sending(name, message).command()
        assert command is not None
        with client.at_rest(record, partial(self.checked, "resume", name)) as lock:
            life, spec = client.life_of(record), record.spec()
            Response.to(step(life.phase, command)[1], 0).check()  # before anything is changed
            files.save(record.spec_path, structs.replace(spec, caps=(caps or Caps()).over(spec.caps), **changes))
            if "profile" in changes:
                record.forget_allowed_hosts()
            news = client.apply(life, lock, command)
        client.await_keeper(record, news)
        return self.get(name)

    @call("once")
    def send(self, name: str, text: str) -> Worker:
        """A worker that has ended is resumed with the message. Once this returns, the message can't be lost."""
        client.check_not_a_worker(self.places)
        request, record = _sending(name, text), self.store.find(name)
        status = liveness.status_of(record)
        if status and status.is_live and status.branch:
            checkout.follow(self.places, record)
        client.request(self.store, request)
        return self.get(name)

    def send_with(self, name: str, text: str, images: Sequence[Image]) -> Worker:
        check_message(text)
        if images:
            check_takes_images(self.get(name, with_work=False).engine, images)
        for image in images:
            self.give_image(name, image)
        return self.send(name, with_marks(text, images))

    @call("once")
    def give_image(self, name: str, image: Image) -> None:
        """From now on it goes with each of the worker's messages that has its mark."""
        client.check_not_a_worker(self.places)
        stored_images.keep(self.store.find(name), image)

    @call("once")
    def set_caps(self, name: str, caps: Caps) -> Worker:
        """Change the caps that are given, at once if it runs. One that a cap has ended still needs `resume`."""
        if not all(cap is None or 0 < cap < float("inf") for cap in structs.astuple(caps)):
            raise CrewError("A cap must be above zero.", "Leave it out to keep it as it is.")
        spec = self.store.find(name).spec()
        check_one_holds(structs.replace(spec, caps=caps.over(spec.caps)))
        client.request(self.store, Request("caps", name, caps=caps))
        return self.get(name)

    @call("once")
    def interrupt(self, name: str) -> None:
        client.request(self.store, Request("interrupt", name))

    @call("once")
    def answer(self, name: str, ask_id: str, answer: Answer) -> None:
        client.request(self.store, Request("answer", name, ask_id=ask_id, answer=answer))

    @call("once")
    def kill(self, name: str) -> Worker:
        """Returns once its processes are gone, and its run line, which runs what it wrote. Deletes nothing."""
        self.end_run(name)
        side_processes.stop_serving(self.store.find(name))
        return self.get(name)

    def end_run(self, name: str) -> None:
        """Returns once every process of the run that it met is gone, even if another run has begun."""
        worker = self.get(name, with_work=False)
        if worker.is_live or worker.state == "lost" or worker.blocked:
            killing.kill(self.store.find(name))

    @call("once")
    def remove(self, name: str, *, force: bool = False, purge: bool = False) -> list[str]:
        """Move a worker to the archive, or with `purge` delete it. Returns warnings."""
        record = self.store.find(name)
        if force and self.get(name, with_work=False).is_live:
            self.end_run(name)
        with client.at_rest(record, partial(self.checked, "remove", name)):
            return removal.remove(record, force=force, purge=purge)

    def finish_interrupted(self) -> None:
        if WORKER_MARK not in self.places.env:
            liveness.migrate_all(self.store)
            removal.finish_interrupted(self.places)


class AboutWorkers(Part):
    """A part whose calls build on those of `Workers`."""

    def __init__(self, workers: Workers) -> None:
        super().__init__(workers.places, workers.others)
        self.workers = workers


class Journals(Part):
    @call("quick")
    def size(self, name: str) -> int:
        return journal.size(self.store.record(name).journal)

    @call("quick")
    def read_forward(self, name: str, cursor: int, limit: int = PAGE_BYTES) -> Page:
        """About `limit` bytes of events, from a cursor that a page or an entry gave, or from 0."""
        entries, end = journal.read_forward(self.store.record(name).journal, cursor, limit)
        return Page(entries, cursor, end)

    @call("quick")
    def read_backward(self, name: str, before: int, limit: int = PAGE_BYTES) -> Page:
        """About `limit` bytes of the events that end by `before`, which may be any place in the journal."""
        path = self.store.record(name).journal
        end = journal.line_start(path, min(before, journal.size(path)))
        entries, start = journal.read_backward(path, end, limit)
        return Page(entries, start, end)


def check_message(text: str) -> None:
    if not text.strip() or "\0" in text:
        raise CrewError("The task or message is empty, or holds a NUL.", "Say in plain text what the worker should do.")
    check_length(text)


def check_length(text: str) -> None:
    if len(text) > LONGEST_MESSAGE:
        raise CrewError(f"The text is longer than {LONGEST_MESSAGE:,} characters.", "Put it in a file, and name that.")


def still_at_work(worker: Worker, timeout: float) -> CrewError:
    return CrewError(f"{worker.name} is still {worker.state} after {timeout:g} s.", suggest("show", worker.name))


def _sending(name: str, text: str) -> Request:
    check_message(text)
    return Request("send", name, text, new_session_id())
