"""Words the commits that crew makes, from the task and from the work. `Shadow.commit_as_user` cleans them."""

import os
import textwrap

from confine.model.changes import spell_out_name
from confine.policy.git import Git
from confine.workspace.git.entries import between
from confine.workspace.git.shadow import Shadow

_WIDTH = 72
_VERBS = {"A": "Add", "D": "Remove"}
_MOST_LISTED = 200


def of_uncommitted(shadow: Shadow, git: Git, parents: tuple[str, ...], tree: str) -> str:
    """The task describes it only while it is all of the work. `git` can read both the commits and the tree.

    A second parent is what has landed. After a rewind, the commit is there to take some of that out.
    """
    is_all = parents == (shadow.checkout.base,) and not shadow.notes.handed
    if is_all and (title := _title(shadow)):
        return _of_task(title)
    return _of_files(git, parents[-1 if shadow.notes.was_rewound else 0], tree)


def of_squash(shadow: Shadow, old: str, new: str, subjects: list[str]) -> str:
    """Once a part of the work has landed, the task has been used up."""
    title = "" if shadow.carried_to([old]) else _title(shadow)
    opening = _of_task(title) if title else _of_files(shadow.git, old, new)
    return opening + "\n" + "".join(f"\n- {subject}" for subject in subjects[:_MOST_LISTED])


def of_revert(subject: str, old: str, new: str, branch: str) -> str:
    return f'Revert "{subject}"\n\nThis reverts {old[:12]}..{new[:12]}, {branch}.'


def revert_of(shadow: Shadow, target: str) -> str | None:
    """The commit by which `undo` has taken some of this work out of `target`, unless that was reverted in turn."""

    def saying(words: str, since: str) -> str:
        return shadow.git("log", "-1", "--format=%H", "--fixed-strings", f"--grep={words}", target, f"^{since}")

    for _, carrier in reversed(shadow.notes.handed):
        revert = saying(f"..{carrier[:12]}, {shadow.checkout.branch}.", carrier)
        if revert and not saying(f"This reverts commit {revert[:7]}", revert):
            return revert
    return None


def _title(shadow: Shadow) -> str:
    return "" if shadow.notes.has_lost_task else shadow.checkout.title


def _of_task(title: str) -> str:
    """A line that is too long for a subject is cut after its first sentence or at a word, and follows in full."""
    sentence = title.partition(". ")[0].rstrip(".:") if len(title) > _WIDTH else title.rstrip(".:")
    subject = textwrap.wrap(sentence, _WIDTH - 3, break_on_hyphens=False)[0] + "..." if sentence[_WIDTH:] else sentence
    return f"{subject}\n\n{textwrap.fill(title, _WIDTH)}" if len(title) > _WIDTH else subject or title


def _of_files(git: Git, old: str, new: str) -> str:
    entries = between(git, old, new)
    if not entries:
        return "Join the work with what has landed"
    statuses = {entry.status for entry in entries}
    verb = _VERBS.get(statuses.pop(), "Update") if len(statuses) == 1 else "Update"
    *others, last = paths = [spell_out_name(entry.path) for entry in entries]
    first, folder = os.path.basename(paths[0]), os.path.commonpath(paths)
    choices = [f"{', '.join(others)} and {last}"] if others else [last, first]
    if others:
        choices += [f"{len(paths)} files in {folder}" if folder else f"{first} and {len(others)} more"]
    fitting = (choice for choice in choices if len(verb) + len(choice) < _WIDTH)
    return f"{verb} {next(fitting, f'{len(paths)} files' if others else 'a file')}"
