"""Sets up a project, and accepts files, each after showing what that grants."""

from collections.abc import Callable
from functools import partial

from msgspec import structs

from confine.crews import accept
from confine.model.advice import ProjectProposal
from confine.model.errors import CrewError
from confine.model.text import one_line
from tui.asking import ask_then
from tui.look.words import file_to_accept
from tui.messages import Flash, HoldKeys
from tui.screens.requests import Requests

_PATIENCE = 3


def set_up(requests: Requests, folder: str) -> None:
    def look() -> ProjectProposal | str | None:
        try:
            return requests.host.projects.propose(folder)
        except CrewError as error:
            if path := file_to_accept(error.fix):
                return path
            raise

    def found(result: ProjectProposal | str | None) -> None:
        if isinstance(result, str):
            offer_to_accept(requests, result)
        elif result:
            _propose(requests, result)
        else:
            where = requests.board.machine.abbreviate(folder)
            requests.app.post_message(
                Flash(f"{where} has no lock file that lacks a set-up line, and nothing to accept.")
            )

    requests.app.post_message(HoldKeys(ask_then(requests.app, look, found), _PATIENCE))


def _propose(requests: Requests, proposal: ProjectProposal) -> None:
    def write(key: str) -> str:
        requests.host.projects.write(proposal if key == "Y" else structs.replace(proposal, copy=()))
        return "Wrote .crew/project.toml. New workers get it. Commit it to share it."

    copied = ", ".join(proposal.copy)
    lines = [
        f"It has {' and '.join(proposal.lock_files)}, and a checkout starts without dependencies.\n",
        f"setup  {proposal.setup}\n       runs in the sandbox, before the task",
        *[f"check  {proposal.check}\n       must pass before work is merged"] * bool(proposal.check),
        *[f"copy   {copied}\n       workers, and so their models, can then read any secret in it"] * bool(copied),
    ]
    options = {"y": "write it, without copy", "Y": "write all of it"} if copied else {"y": "write it"}
    question = f"Write .crew/project.toml in {requests.board.machine.abbreviate(proposal.top)}?"
    requests.choose(question, "\n".join(lines), options, lambda key: requests.submit(partial(write, key)))


def offer_to_accept(requests: Requests, path: str, then: Callable[[], object] | None = None) -> None:
    """What is accepted is what was shown, whatever has happened to the file since."""
    places, abbreviate = requests.host.places, requests.board.machine.abbreviate

    def offer(reading: accept.Reading) -> None:
        def agree() -> str:
            reading.accept(places)
            return f"Accepted {abbreviate(reading.path)}."

        grants = "".join(f"\n  {one_line(grant)}" for grant in reading.grants)
        text = f"{one_line(abbreviate(reading.path))}\n\n{f'It grants:{grants}' if grants else 'It grants nothing.'}"
        requests.choose("Accept this file as it is now?", text, {"y": "accept"}, lambda _: requests.submit(agree, then))

    is_over = ask_then(requests.app, partial(accept.read, places, path, "/"), offer)
    requests.app.post_message(HoldKeys(is_over, _PATIENCE))
