"""What a review says about a change as a whole."""

from confine.model.changes import name_some
from confine.model.reading import ChangedFile
from confine.model.text import clean
from confine.model.updates import Worker
from tui.look import cells, words
from tui.look.tones import Span
from tui.review.reader import Reader

_GROUPS = {"conflict": " · as a merge would leave it", "guarded": " · your tools will run this", "changed": ""}
_HOW = {"A": " · new", "D": " · deleted", "R": " · renamed"}


def summary(worker: Worker, reader: Reader) -> list[Span]:
    marks = reader.marks
    parts: list[Span] = [(worker.name, "strong"), cells.state(worker), cells.work(worker)]
    if reader.shows_new:
        parts.append(("since your comments", "attention"))
    if reader.change:
        parts.append((words.extent(reader.change.overview.size), "plain"))
    if marks.comments:
        parts.append((f"✎ {len(marks.comments)} to send", "warn"))
    if worker.status.contacted:
        parts.append((f"reached {name_some(list(map(words.host_of, worker.status.contacted)), 4)}", "dim"))
    return [part for span in parts if span[0] for part in ((" ", "plain"), span, (" ", "plain"))]


def warnings(reader: Reader) -> str:
    whole, said = reader.whole, []
    problem = reader.problem or (reader.change.problem if reader.change else None)
    if problem and reader.change:
        said.append(f"⊘ {problem.with_fix}")
    if whole and whole.conflicts:
        said.append(f"✗ Conflicts in {name_some(whole.conflicts, 3)}. U has the worker resolve that.")
    if whole and whole.guarded:
        said.append(f"! Your git or Claude will run {name_some(whole.guarded, 3)}.")
    return clean("\n".join([*said, *(whole.notes if whole else [])]))


def why_empty(reader: Reader) -> str:
    if reader.change is None:
        return reader.problem.with_fix if reader.problem else "Reading the checkout…"
    if reader.shows_new:
        return "Nothing has changed since your comments. Press d for the whole change."
    return "Your branch has all of this worker's work."


def file_title(file: ChangedFile, number: int, count: int) -> str:
    return f"{number + 1:,}/{count:,} {file.path}{_HOW.get(file.how, '')}{_GROUPS[file.group]}"
