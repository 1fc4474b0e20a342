"""The calls that run a worker's checks again, and that hand a failure back to it.

A keeper runs them, as it does at the end of a turn. So they show in the row, can be killed, and are flagged.
"""

from collections.abc import Callable
from functools import partial

from confine import files
from confine.host import client
from confine.host.calls import call
from confine.host.workers import AboutWorkers
from confine.keeper.lifecycle.phase import CheckAgain
from confine.model import actions
from confine.model.checks import Recheck
from confine.model.errors import CrewError, suggest
from confine.model.events import Ended
from confine.model.shown import Worker

Progress = Callable[[Worker], object]
"""Is told how a worker stands while its checks run."""
_TICK = 0.25


class Verdicts(AboutWorkers):
    def judge(self, name: str, tree: str | None, open_check: str | None, progress: Progress) -> Worker:
        """Returns once the checks have passed or failed on `tree`, which is None for a worker with no checkout."""
        worker = self.begin(name, tree, open_check)
        try:
            while worker.is_live and worker.recheck:
                progress(worker)
                worker = self.await_end(name, _TICK)
        except KeyboardInterrupt:
            self.workers.kill(name)
            raise
        if not worker.has_fresh_verdict:
            reason = f"{name}'s check did not run to its end. {worker.detail}".rstrip()
            raise CrewError(reason, suggest("check", name, "To try again"))
        return worker

    @call("once")
    def begin(self, name: str, tree: str | None, open_check: str | None) -> Worker:
        """An idle worker is ended first, since a check needs a result that has stopped changing."""
        client.check_not_a_worker(self.places)
        worker, record = self.workers.checked("check", name), self.store.find(name)
        if worker.is_live:
            self.workers.end_run(name)
        with client.at_rest(record, partial(self.workers.checked, "resume", name)) as lock:
            life = client.life_of(record)
            was = life.status
            ending = Ended(was.state, was.detail, was.exit_code, blocked=was.blocked, capped=was.capped)
            recheck = Recheck(tree, open_check, Ended("done") if worker.is_live else ending, was.check)
            news = client.apply(life, lock, CheckAgain(recheck))
        client.await_keeper(record, news)
        return self.workers.get(name, with_work=False)

    @call("quick")
    def await_end(self, name: str, seconds: float) -> Worker:
        """Returns after that long, however it stands."""
        return self.workers.wait_for_up_to(name, seconds, lambda worker: not worker.is_live)

    @call("once")
    def tell_of_failure(self, name: str) -> Worker:
        from confine.launch.check import feedback, output_path

        record = self.store.find(name)
        worker = self.workers.get(name, with_work=False)
        actions.check("send", worker)
        output = files.load(output_path(record), str) or worker.check_output
        return self.workers.send(name, feedback(record.spec(), worker.checks[-1] if worker.checks else None, output))
