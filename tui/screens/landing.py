"""The ways in which a worker's work comes home, from the list or from a review."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from msgspec import structs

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
from tui.screens.requests import Requests, Then

_PATIENCE = 5
Hooked = Callable[[bool], str]
"""A call that the user's git hooks may refuse. It takes whether they run."""


class _Refused(NamedTuple):
    name: str
    what: str
    call: Hooked
    then: Then
    finished: float | None


class Landings:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._host = requests.host
        self._unsent: dict[tuple[str, float], Proposal] = {}
        """What the person wrote for a pull request that could not be opened."""
        self._refused: _Refused | None = None

    def _perform(self, name: str, what: str, call: Hooked, then: Then = None) -> None:
        def attempt() -> str:
            self._refused = None
            try:
                return call(True)
            except CrewError as error:
                if "add --no-verify" in error.fix:
                    self._requests.board.refresh(name)  # its checks may just have run
                    self._refused = _Refused(name, what, call, then, self._finished(name))
                    error.fix = error.fix.replace("add --no-verify", "press W")
                raise

        self._requests.perform(name, what, attempt, then)

    def _finished(self, name: str) -> float | None:
        worker = self._requests.board.workers.get(name)
        return worker.finished if worker else None

    def _confirm(self, name: str, question: str, text: str, call: Hooked, then: Then = None) -> None:
        self._requests.choose(f"{question}?", text, {"y": "yes"}, lambda _: self._perform(name, question, call, then))

    @property
    def can_skip_hooks(self) -> bool:
        """Only for the work that they refused."""
        return self._refused is not None and self._refused.finished == self._finished(self._refused.name)

    def skip_hooks(self) -> None:
        if refused := self._refused:
            text = "None of your git hooks runs, as with --no-verify. Its checks still do."
            question = f"{refused.what} without your hooks"
            self._confirm(refused.name, question, text, lambda _: refused.call(False), refused.then)

    def _with_branch(self, repository: str | None, then: Callable[[str], object]) -> None:
        """`then` gets the name of the branch that work would land on."""

        def branch() -> str:
            found = self._host.machine.repository_at(repository) if repository else None
            return (found and found.branch) or "your branch"

        self._requests.app.post_message(HoldKeys(ask_then(self._requests.app, branch, then), _PATIENCE))

    def land(self, worker: Worker, read: Overview | None = None) -> None:
        """With what a person has `read`, only that is merged, and its guarded files can be trusted."""

        def chosen(branch: str, key: str) -> None:
            if key == "U":
                self._perform(worker.name, f"Update {worker.name}", partial(self._update, worker.name))
            elif key == "m":
                self._ask_for_message(worker, branch, read)
            else:
                self._merge(worker, branch, read, remove=key == "Y")

        def offer(branch: str) -> None:
            size = f" ({words.extent(worker.size)})" if worker.size else ""
            text = f"Its work{size} goes to {branch}. In the list, u takes that back."
            ways = {"y": "merge", "Y": "merge, and remove the worker", "m": "squash into one commit, with a message"}
            if worker.work == "conflicts":
                text = f"Its work conflicts with {branch}, and can't be merged until that is resolved."
                ways = {"U": f"bring {branch} in, and have the worker resolve it"}
            self._requests.choose(f"Merge {worker.name} into {branch}?", text, ways, partial(chosen, branch))

        self._with_branch(worker.repository, offer)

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

        def offer(branch: str) -> None:
            text = "Each lands in turn, once its checks pass on the result. B sends back one that is left out."
            said = [text, passed_over, *(warning for worker in workers for warning in _unreviewed(worker))]
            question = f"Merge {name_some(names, 4)} into {branch}?"
            requests.confirm(names[0], question, "\n\n".join(filter(None, said)), merge)

        if names:
            self._with_branch(repository, offer)
        else:
            requests.app.post_message(Flash(passed_over or "No worker has work to merge."))

    def undo(self, folder: str) -> None:
        requests = self._requests
        text = "Your uncommitted edits stay. If it has been pushed or built on, a new commit reverts it."

        def undo(verify: bool) -> str:
            return sentence(self._host.work.undo(folder, verify=verify))

        def confirm(landing: tuple[str, str]) -> None:
            where = f"It went to {landing[1]}, in {requests.board.machine.abbreviate(folder)}."
            self._confirm(landing[0], f"Take back {landing[0]}'s landing", f"{where} {text}", undo)

        is_over = ask_then(requests.app, partial(self._host.work.last_landing, folder), confirm)
        requests.app.post_message(HoldKeys(is_over, READ_PATIENCE))

    def check(self, worker: Worker) -> None:
        self._requests.perform(worker.name, "check", lambda: outcomes.of_check(self._host.work.check(worker.name)))

    def update(self, worker: Worker) -> None:
        name = worker.name
        text = "Your current branch is merged into its checkout. A conflict goes to the worker as a message."
        self._confirm(name, f"Update {name}", text, partial(self._update, name))

    def _update(self, name: str, verify: bool) -> str:
        return sentence(self._host.work.update(name, verify=verify))

    def branch(self, worker: Worker) -> None:
        from tui.screens.dialogs import Fields

        name = worker.name

        def put(branch: str, verify: bool) -> str:
            return sentence(self._host.work.branch(name, branch or None, verify=verify))

        def named(values: list[str] | None) -> None:
            if values:
                self._perform(name, f"Put {name} on {values[0] or 'a branch'}", partial(put, values[0]))

        text = "Your files and your current branch stay as they are."
        self._requests.app.push_screen(Fields(f"Branch for {name}", text, {"Branch": worker.branch or ""}), named)

    def pull_request(self, worker: Worker) -> None:
        from tui.screens.pull_requests import PullRequestForm, draft_keys

        name, pull, doubts = worker.name, worker.pull_request, _doubts(worker, "pr")

        def propose(asked: Proposal | None, verify: bool) -> str:
            said = sentence(self._host.pull_requests.propose(name, asked, force=bool(doubts), verify=verify))
            self._unsent.pop((name, worker.created), None)
            for draft in draft_keys(name):
                self._requests.drafts.keep(draft, "")
            return said

        def wording() -> Proposal:
            return self._unsent.get((name, worker.created)) or self._host.pull_requests.wording(name)

        def written(asked: Proposal | None) -> None:
            if asked:
                self._unsent[name, worker.created] = asked
                self._perform(name, f"Push {name}", partial(propose, asked))

        if pull and pull.is_open:
            text = f"Commits that others have added to {worker.branch} go into the checkout. Then the work is pushed."
            self._confirm(
                name, f"Update pull request #{pull.number}", "\n\n".join([text, *doubts]), partial(propose, None)
            )
        else:
            text = " ".join([f"crew will push {worker.branch}, and have gh open a pull request.", *doubts])
            self._requests.app.push_screen(PullRequestForm(name, text, wording), written)

    def send_feedback(self, worker: Worker) -> None:
        name = worker.name
        text = "It gets the logs of the failed CI runs and the open review comments, marked as untrusted text."
        question = f"Send {name} the feedback on its pull request?"
        self._requests.confirm(name, question, text, lambda: sentence(self._host.pull_requests.send_feedback(name)))

    def _ask_for_message(self, worker: Worker, branch: str, read: Overview | None) -> None:
        from tui.screens.dialogs import Compose

        def written(message: str | None) -> None:
            if message:
                self._merge(worker, branch, read, message=message, draft=dialog.draft)

        subject = one_line(worker.task.strip().partition("\n")[0], 72)
        dialog = Compose(f"Squash {worker.name} into {branch}", subject, "The commit's message")
        self._requests.app.push_screen(dialog, written)

    def _merge(
        self,
        worker: Worker,
        branch: str,
        read: Overview | None,
        *,
        remove: bool = False,
        message: str | None = None,
        draft: str = "",
    ) -> None:
        """The `draft` of the message is kept until the merge is made."""
        name, doubts = worker.name, _doubts(worker)
        guarded = read.guarded if read else []
        reviewed = read.version if read else None
        how = Landing(force=bool(doubts), squash=bool(message), message=message, trust=bool(guarded), reviewed=reviewed)
        doubts += _unreviewed(worker)
        if guarded:
            doubts.append(f"Your own tools will run its changes to {name_some(guarded, 100)}, outside any sandbox.")
        others = [each.name for each in self._requests.board.copies_of(worker) if each.name != name]

        def merge(verify: bool) -> str:
            said = sentence(self._host.work.land(name, structs.replace(how, verify=verify)))
            self._requests.drafts.keep(draft, "")
            return f"{said} {self._remove_after_merge(name)}" if remove else said

        then = partial(self._offer_to_remove, name, others) if others and worker.work != "none" else None
        if doubts:
            self._confirm(name, f"Merge {name} into {branch} all the same", "\n\n".join(doubts), merge, then)
        else:
            self._perform(name, f"Merge {name} into {branch}", merge, then)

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
        screen = self._requests.app.screen
        if screen.is_modal or (screen.focused and screen.focused.check_consume_key("D", "D")):
            self._requests.app.post_message(Flash(f"{text} D removes one."))
        else:
            self._requests.choose("Remove the other copies?", text, {"D": "remove them, with their work"}, remove)

    def _discard(self, name: str) -> str:
        self._host.workers.remove(name, force=True)
        return f"Removed {name}."


def _unreviewed(worker: Worker) -> list[str]:
    flags = words.plural(worker.unreviewed_high, "high flag")
    return [f"{worker.name} has {flags} that you have not reviewed. f shows it."] * bool(worker.unreviewed_high)


def _doubts(worker: Worker, command: Literal["merge", "pr"] = "merge") -> list[str]:
    """What the host would refuse, unless it is forced."""
    doubt = actions.doubt(worker, command)
    return [doubt.reason] if doubt else []
