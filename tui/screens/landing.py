"""The ways in which a worker's work comes home, from the list or from a review."""

from functools import partial
from typing import Literal

from confine.model import actions
from confine.model.changes import Landing, Overview, name_some
from confine.model.errors import CrewError
from confine.model.forge import Proposal
from confine.model.shown import Worker, with_work_for
from confine.model.text import one_line
from tui.asking import ask_then
from tui.look import outcomes, words
from tui.look.outcomes import sentence
from tui.messages import READ_PATIENCE, Flash, HoldKeys
from tui.screens.requests import Requests

_WAYS = {
    "y": "merge",
    "s": "squash into one commit",
    "m": "squash, with a message of your own",
    "Y": "merge, and remove the worker",
    "S": "squash, and remove the worker",
    "b": "put it on a branch, and leave your files alone",
    "p": "push it, and open or update its pull request",
}


class Landings:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._host = requests.host
        self._unsent: dict[tuple[str, float], Proposal] = {}
        """What the person wrote for a pull request that could not be opened."""

    def land(self, worker: Worker, read: Overview | None = None) -> None:
        """With what a person has `read`, only that is merged, and its guarded files can be trusted."""

        def chosen(key: str) -> None:
            if key == "b":
                self.branch(worker)
            elif key == "p":
                self.pull_request(worker)
            elif key == "U":
                self._requests.perform(worker.name, "update", lambda: sentence(self._host.work.update(worker.name)))
            elif key == "m":
                self._ask_for_message(worker, read)
            else:
                self._merge(worker, read, squash=key in "sS", remove=key.isupper())

        text, ways = "Its work, committed or not, goes to your current branch. A conflict changes nothing.", _WAYS
        if worker.work == "conflicts":
            text = "Its work conflicts with your current branch, and can't be merged until that is resolved."
            ways = {"U": "bring your branch in, and have the worker resolve it"} | {key: _WAYS[key] for key in "bp"}
        self._requests.choose(f"Merge {worker.name}?", text, ways, chosen)

    def land_all(self, repository: str | None) -> None:
        requests = self._requests
        found = [worker for worker in with_work_for(repository, requests.board.everyone) if not worker.is_busy]
        workers, passed_over = [worker for worker in found if worker.lands_with_all], outcomes.of_passed_over(found)
        names = [worker.name for worker in workers]

        def merge() -> str:
            try:
                return outcomes.of_several(list(self._host.work.land_each(names, Landing())))
            finally:
                requests.board.refresh(*names)

        if not names:
            requests.app.post_message(Flash(passed_over or "No worker has work to merge."))
            return
        text = "Each lands in turn, once its checks pass on the result. B sends back one that is left out."
        said = [text, passed_over, *(warning for worker in workers for warning in _unreviewed(worker))]
        requests.confirm(names[0], f"Merge {name_some(names)}?", "\n\n".join(filter(None, said)), merge)

    def undo(self, folder: str) -> None:
        requests = self._requests
        text = "Your uncommitted edits stay. If it has been pushed or built on, a new commit reverts it."

        def undo(_: str) -> None:
            requests.in_order(("undo",), lambda: sentence(self._host.work.undo(folder)))

        def confirm(landing: tuple[str, str]) -> None:
            where = f"It went to {landing[1]}, in {requests.board.machine.abbreviate(folder)}."
            requests.choose(f"Take back {landing[0]}'s landing?", f"{where} {text}", {"y": "yes"}, undo)

        is_over = ask_then(requests.app, partial(self._host.work.last_landing, folder), confirm)
        requests.app.post_message(HoldKeys(is_over, READ_PATIENCE))

    def check(self, worker: Worker) -> None:
        self._requests.perform(worker.name, "check", lambda: outcomes.of_check(self._host.work.check(worker.name)))

    def update(self, worker: Worker) -> None:
        name = worker.name
        text = "Your current branch is merged into its checkout. A conflict goes to the worker as a message."
        self._requests.confirm(name, f"Update {name}?", text, lambda: sentence(self._host.work.update(name)))

    def branch(self, worker: Worker) -> None:
        from tui.screens.dialogs import Fields

        name = worker.name

        def named(values: list[str] | None) -> None:
            if values:
                self._requests.perform(
                    name, f"branch {values}", lambda: sentence(self._host.work.branch(name, values[0] or None))
                )

        text = "Your files and your current branch stay as they are."
        self._requests.app.push_screen(Fields(f"Branch for {name}", text, {"Branch": worker.branch or ""}), named)

    def pull_request(self, worker: Worker) -> None:
        from tui.screens.pull_requests import PullRequestForm

        name, pull, doubts = worker.name, worker.pull_request, _doubts(worker, "pr")

        def propose(asked: Proposal | None = None) -> str:
            said = sentence(self._host.pull_requests.propose(name, asked, force=bool(doubts)))
            self._unsent.pop((name, worker.created), None)
            return said

        def wording() -> Proposal:
            return self._unsent.get((name, worker.created)) or self._host.pull_requests.wording(name)

        def written(asked: Proposal | None) -> None:
            if asked:
                self._unsent[name, worker.created] = asked
                self._requests.perform(name, "pull request", partial(propose, asked))

        if pull and pull.is_open:
            text = f"Commits that others have added to {worker.branch} go into the checkout. Then the work is pushed."
            self._requests.confirm(name, f"Update pull request #{pull.number}?", "\n\n".join([text, *doubts]), propose)
        else:
            text = " ".join([f"crew will push {worker.branch}, and have gh open a pull request.", *doubts])
            self._requests.app.push_screen(PullRequestForm(name, text, wording), written)

    def send_feedback(self, worker: Worker) -> None:
        name = worker.name
        text = "It gets the logs of the failed CI runs and the open review comments, marked as untrusted text."
        question = f"Send {name} the feedback on its pull request?"
        self._requests.confirm(name, question, text, lambda: sentence(self._host.pull_requests.send_feedback(name)))

    def _ask_for_message(self, worker: Worker, read: Overview | None) -> None:
        from tui.screens.dialogs import Compose

        def written(message: str | None) -> None:
            if message:
                self._merge(worker, read, squash=True, remove=False, message=message)

        draft = one_line(worker.task.strip().partition("\n")[0], 72)
        self._requests.app.push_screen(Compose(f"Squash {worker.name}", draft, "The commit's message"), written)

    def _merge(
        self, worker: Worker, read: Overview | None, *, squash: bool, remove: bool, message: str | None = None
    ) -> None:
        name, doubts = worker.name, _doubts(worker)
        guarded = read.guarded if read else []
        reviewed = read.version if read else None
        how = Landing(force=bool(doubts), squash=squash, message=message, trust=bool(guarded), reviewed=reviewed)
        doubts += _unreviewed(worker)
        if guarded:
            doubts.append(f"Your own tools will run its changes to {name_some(guarded, 100)}, outside any sandbox.")
        others = [each.name for each in self._requests.board.copies_of(worker) if each.name != name]

        def merge() -> str:
            said = sentence(self._host.work.land(name, how))
            return f"{said} {self._remove_after_merge(name)}" if remove else said

        then = partial(self._offer_to_remove, name, others) if others and worker.work != "none" else None
        if doubts:
            self._requests.confirm(name, f"Merge {name} all the same?", "\n\n".join(doubts), merge, then)
        else:
            self._requests.perform(name, "merge", merge, then)

    def _remove_after_merge(self, name: str) -> str:
        try:
            if self._host.workers.get(name).is_live:
                self._host.workers.kill(name)
            self._host.workers.remove(name)
        except (CrewError, OSError) as error:
            return f"It was not removed: {CrewError.of(error).with_fix}"
        return f"Removed {name}."

    def _offer_to_remove(self, landed: str, others: list[str]) -> None:
        def remove(_: str) -> None:
            for name in others:
                self._requests.perform(name, "remove", partial(self._discard, name))

        # This dialog comes unbidden, so its key is not one that may just have been typed twice.
        text = f"{landed} has landed. The other tries at its task are {name_some(others, 16)}."
        if self._requests.app.screen.is_modal:
            self._requests.app.post_message(Flash(f"{text} D removes one."))
        else:
            self._requests.choose("Remove the other copies?", text, {"X": "remove them, with their work"}, remove)

    def _discard(self, name: str) -> str:
        self._host.workers.remove(name, force=True)
        return f"Removed {name}."


def _unreviewed(worker: Worker) -> list[str]:
    flags = words.plural(worker.unreviewed_high, "high flag")
    return [f"{worker.name} has {flags} that you have not reviewed. In the list, f shows it."] * bool(
        worker.unreviewed_high
    )


def _doubts(worker: Worker, command: Literal["merge", "pr"] = "merge") -> list[str]:
    """What the host would refuse, unless it is forced."""
    doubt = actions.doubt(worker, command)
    return [doubt.reason] if doubt else []
