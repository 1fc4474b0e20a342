"""The calls that lead from an issue to a merged pull request. `gh` runs on this machine, wherever the worker is."""

import os
import threading
from contextlib import suppress

from msgspec import structs

from confine.host import client
from confine.host.calls import Watch
from confine.host.work import Work, offering_to_send
from confine.host.workers import AboutWorkers, Workers
from confine.model import actions
from confine.model.changes import PullRequest
from confine.model.errors import CrewError, suggest
from confine.model.forge import FeedbackSent, Proposal
from confine.model.shown import Worker
from confine.model.spec import Spec
from confine.policy.places import Places
from confine.workspace import tracking

_LOOK_SECONDS = 1.0


class PullRequests(AboutWorkers):
    def __init__(self, workers: Workers, work: Work) -> None:
        super().__init__(workers)
        self._work = work

    def from_issue(self, spec: Spec, number: int) -> Spec:
        """With its task taken from an issue of its folder's repository. The task that it had is added."""
        from confine.workspace.forge import reading
        from confine.workspace.forge.gh import Gh
        from confine.workspace.git.repository import Repository

        client.check_not_a_worker(self.places)
        if spec.engine == "command":
            raise CrewError("A command would run the issue's text as a shell line.", "Give the issue to an agent.")
        gh = Gh(self.places, Repository(self.places, spec.folder).online())
        task, issue = reading.task_from(gh, number, spec.task)
        return structs.replace(spec, task=task, issue=issue)

    def wording(self, name: str) -> Proposal:
        """What a new pull request would say."""
        from confine.workspace.forge.wording import describe

        workspace, checkout, *_ = self._work.open(name)
        with workspace.read(checkout) as work:
            subjects = [line.partition(" ")[2] for line in work.own_commits()]
            of_all = work.shadow.git("log", "-1", "--format=%s", work.snapshot.tip)
            has_lost_task = work.shadow.notes.has_lost_task  # to a rewind
        spec = self.workers.spec(name)
        spec = structs.replace(spec, task="") if has_lost_task else spec
        return describe(self.places, self.workers.get(name), spec, subjects, of_all)

    def propose(
        self, name: str, asked: Proposal | None = None, *, force: bool = False, verify: bool = True
    ) -> PullRequest:
        """Push the work, with what others have added to its branch, and open or update its pull request."""
        from confine.workspace.land import additions

        worker, asked = self.workers.checked("pull_request", name), asked or Proposal()
        asked.check()
        if not force and (doubt := actions.doubt(worker, "pr")):
            raise doubt
        with offering_to_send(worker):
            self._check_is_not_merged(worker)
            has_additions = self._bring_additions(worker, verify=verify)
            wording = self.wording(name)
            workspace, checkout, *_ = self._work.open(name)
            opened = workspace.pull_request(checkout, asked, wording, verify=verify)
        if opened.has_commit_of_crews:
            with suppress(CrewError):  # it is pushed all the same
                self.workers.checked("update", name)
                self._work.merge_branch_in(name, additions.adopt)
        return structs.replace(opened, has_additions=has_additions)

    def send_feedback(self, name: str) -> FeedbackSent:
        """Send the worker its pull request's failed runs and open comments, as they are now."""
        from confine.workspace.forge import polling, reading
        from confine.workspace.forge.gh import Gh

        private = tracking.folders(self.places).get(name)
        tracked = polling.refresh(self.places, private) if private else None
        self.workers.checked("feedback", name)
        if tracked is None:
            raise actions.no_pull_request(name)
        message, sent = reading.feedback(Gh(self.places), tracked, name)
        if sent.runs or sent.comments:
            self.workers.send(name, message)
        return sent

    def poll(self, name: str) -> None:
        """Ask the forge how its pull request stands, if that is due."""
        if private := tracking.folders(self.places).get(name):
            from confine.workspace.forge import polling

            polling.poll(self.places, [private])

    def following(self, watch: Watch) -> Watch:
        """The same watch, which also polls the forge."""
        return _ForgeWatch(self.places, watch)

    def _check_is_not_merged(self, worker: Worker) -> None:
        """A push would bring the deleted branch back, and open a second pull request for the same work."""
        from confine.workspace.forge import polling

        name, private = worker.name, tracking.folders(self.places).get(worker.name)
        tracked = polling.refresh(self.places, private) if private else None
        if tracked and tracked.status.state == "merged" and self.workers.get(name).work == "landed":
            reason = f"{name}'s pull request has been merged, with all of its work: {tracked.status.url}"
            raise CrewError(reason, suggest("rm", name, "To remove the worker"))

    def _bring_additions(self, worker: Worker, *, verify: bool) -> bool:
        """Returns whether there were any. A conflict goes to the worker, and raises."""
        from confine.workspace.land import additions

        name = worker.name
        workspace, checkout, *_ = self._work.open(name)
        with workspace.read(checkout) as work:
            rounds = additions.fetch(work)
        if rounds:
            self.workers.checked("update", name)
        for _ in range(rounds):
            updated = self._work.merge_branch_in(name, additions.bring, verify=verify)
            if updated.conflicts:
                self._work.hand_over_conflicts(worker, updated)
                reason = f"Commits on {updated.branch} conflict with {name}'s work, so nothing was pushed."
                raise CrewError(reason, suggest("pr", name, f"{name} has been asked to resolve that. Then run"))
        return bool(rounds)


class _ForgeWatch(Watch):
    """It polls on a thread of its own, which nothing waits for."""

    def __init__(self, places: Places, watch: Watch) -> None:
        self._places = places
        self._watch = watch
        self._stop = threading.Event()

    def refresh(self, names: list[str] | None = None) -> None:
        self._watch.refresh(names)

    def start(self) -> None:
        self._watch.start()
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self._watch.stop()

    def _follow(self) -> None:
        """A command in another terminal may also have asked, so the files say what has changed."""
        seen: dict[str, int] = {}
        while not self._stop.wait(_LOOK_SECONDS):
            with suppress(CrewError, OSError):  # a worker is being removed
                folders = tracking.folders(self._places)
                if folders:
                    from confine.workspace.forge import polling

                    polling.poll(self._places, folders.values(), self._stop.is_set)
                now = {name: os.stat(tracking.path_of(private)).st_mtime_ns for name, private in folders.items()}
                changed = [name for name in now if now[name] != seen.get(name)]
                if changed and not self._stop.is_set():
                    self._watch.refresh(changed)
                seen = now
