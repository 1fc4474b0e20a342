"""The command line that opens a worker's files in the user's editor, which runs outside any sandbox."""

import os
import shlex

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.model.status import Status
from confine.policy import programs
from confine.policy.given import checkouts
from confine.policy.places import Places

_TAKE_A_LINE = ("vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak", "hx")
_SET_ONE = "Set $VISUAL or $EDITOR, as in: export EDITOR=vim"


def editor_argv(places: Places, status: Status, path: str, line: int) -> list[str]:
    program, *options = _editor(places)
    target = status.folder
    if path:
        top = os.path.realpath(checkouts.folder_of(places, status.name))
        target = os.path.realpath(os.path.join(top, path))
        if not within(target, top):  # or saving would change a file that the worker chose and can't write itself
            raise CrewError(f"{path} is a link that leads out of the checkout.", "Read it in the review.")
    if not os.path.exists(target):
        raise CrewError(f"{path or target} is not there.", "It may have been removed.")
    at_line = [f"+{line}"] if line and os.path.basename(program) in _TAKE_A_LINE else []
    return [program, *options, *at_line, target]


def _editor(places: Places) -> list[str]:
    try:
        words = shlex.split(places.env.get("VISUAL") or places.env.get("EDITOR") or "")
    except ValueError as error:
        raise CrewError(f"Your editor's command line can't be read: {error}.", _SET_ONE) from None
    if not words:
        raise CrewError("No editor is set.", _SET_ONE)
    program = programs.find(places, words[0])
    if program is None:
        raise CrewError(f"Your editor, {words[0]}, is not installed.", _SET_ONE)
    return [program, *words[1:]]
