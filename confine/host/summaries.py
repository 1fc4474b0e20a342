"""What has happened since some moment, and whether the person can be told of it as it happens."""

import os

from confine import files
from confine.host import views
from confine.host.calls import Part, call
from confine.host.workers import Workers
from confine.model import news
from confine.model.news import Happened
from confine.model.shown import Worker
from confine.store import archive, spending
from confine.store.records import Record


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
        """When the person last used the dashboard, or read a summary. Zero if they never have."""
        return files.load(f"{self.places.data}/looked.json", float) or 0.0

    def note_look(self, moment: float) -> None:
        if os.path.isdir(self.places.data):
            files.save(f"{self.places.data}/looked.json", moment)

    def notify_command(self) -> list[str]:
        """Empty if there is none. Raises if it would not be run."""
        from confine.keeper import notify

        return notify.command(self.places)


def _happened(record: Record, worker: Worker, moment: float, *, is_removed: bool = False) -> Happened:
    flags = [flag for flag in record.flags() if flag.time >= moment and not flag.routine] if worker.flags else []
    is_new = bool(worker.asks) or (worker.finished or 0) >= moment
    is_working = worker.is_busy or (worker.is_live and bool(worker.background))
    kind = news.kind_of(worker) if is_new else None
    return Happened(
        worker, "working" if is_working else kind, flags, *spending.since(record, worker, moment), is_removed
    )
