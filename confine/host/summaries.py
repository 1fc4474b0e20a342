"""What has happened since some moment, and whether the person can be told of it as it happens."""

import os
import time

from msgspec import structs

from confine import files
from confine.host import views
from confine.host.calls import Part, call
from confine.host.workers import Workers
from confine.model import news
from confine.model.news import Happened
from confine.model.shown import Worker
from confine.store import archive, spending
from confine.store.records import Record

AWAY_SECONDS = 30 * 60


class Summaries(Part):
    @call("slow", everywhere=True)
    def since(self, moment: float) -> list[Happened]:
        """Removed workers count too. One that still works or waits for an answer is always there."""
        here = Workers(self.places).on_record()
        found = [_happened(self.store.record(each.name), each, moment) for each in here]
        for entry in archive.entries(self.places):
            if entry.time + 1 >= moment and (stored := entry.record.stored_status()):
                found.append(_happened(entry.record, views.shown(entry.record, stored), moment, is_removed=True))
        return [each for each in found if each.kind or each.flags or each.cost_usd or each.tokens]

    def last_looked(self) -> float:
        """When the person last read a summary, or last went away from the dashboard. Zero if they never have."""
        looked, used = files.load(f"{self.places.data}/looked.json", tuple[float, float]) or (0.0, 0.0)
        return used if time.time() - used > AWAY_SECONDS else looked

    def note_look(self, moment: float) -> None:
        self._note(moment, moment)

    def note_use(self, moment: float) -> None:
        """It counts only once they have gone away again, or the first key of the morning would empty the summary."""
        self._note(self.last_looked(), moment)

    def _note(self, looked: float, used: float) -> None:
        if os.path.isdir(self.places.data):
            files.save(f"{self.places.data}/looked.json", (looked, used))

    def notify_command(self) -> list[str]:
        """Empty if there is none. Raises if it would not be run."""
        from confine.keeper import notify

        return notify.command(self.places)


def _happened(record: Record, worker: Worker, moment: float, *, is_removed: bool = False) -> Happened:
    flags = [flag for flag in record.flags() if flag.time >= moment and not flag.routine] if worker.flags else []
    spent = spending.since(record, worker, moment)
    if worker.is_busy or (worker.is_live and worker.background):
        return Happened(worker, "working", flags, *spent)
    if is_removed or not worker.is_asking:
        worker = structs.replace(worker, question="")
    if worker.state == "killed" and not worker.detail and worker.outcome in ("succeeded", "errored"):
        worker = structs.replace(worker, state="done")  # its turn had ended before it was tidied away
    is_new = bool(worker.asks or worker.question) or (worker.finished or 0) >= moment
    return Happened(worker, news.kind_of(worker) if is_new else None, flags, *spent, is_removed)
