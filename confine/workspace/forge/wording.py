"""The title and body that a pull request gets unless the person writes their own. Others will read them."""

import os
import re
import textwrap

from confine.model.credentials import without_logins
from confine.model.forge import Proposal
from confine.model.shown import Worker
from confine.model.spec import Spec
from confine.model.text import clean, clip, one_line
from confine.policy.places import Places

_MOST_COMMITS = 50
_LONGEST_PART = 4000
_SHORTEST_SECRET = 8
_PATH = re.compile(r"(?:file://|(?<![\w/.~-]))(?:~|/([\w.-]+))/[^\s`'\"<>()\[\],;]*")
_ALIKE_EVERYWHERE = ("bin", "dev", "etc", "lib", "proc", "sbin", "sys", "usr")
_CHECKS = {
    None: "No check was run.",
    "passed": "The work passed its check.",
    "failed": "The work failed its check.",
}


def describe(places: Places, worker: Worker, spec: Spec, subjects: list[str], newest: str = "") -> Proposal:
    """`subjects` are those of the worker's own commits. The `newest` commit may be crew's, of uncommitted work."""

    def public(text: str) -> str:
        return clip(_without_paths(places, worker, _without_check(worker, spec, clean(text))), _LONGEST_PART).strip()

    # A command's task is a shell line, which may hold a token. An issue's text is on the forge already.
    task = public(spec.task) if worker.converses and not spec.issue else ""
    subjects = [one_line(public(subject), 200) for subject in subjects]
    titles = [
        spec.issue.title if spec.issue else "",
        *subjects * (len(subjects) == 1),
        task.partition("\n")[0],
        *subjects,
        public(newest),
    ]
    title = next(filter(None, titles), f"The work of {worker.branch}")
    more = len(subjects) - _MOST_COMMITS
    commits = [*subjects[:_MOST_COMMITS], *([f"and {more:,} more"] if more > 0 else [])]
    # After another try, the answer may retell what the hidden check printed.
    may_retell = spec.check and (worker.runs > 1 or worker.retried)
    answer = public(worker.result) if worker.converses and not may_retell else ""
    sections = {
        "Task": textwrap.indent(task, "> ", lambda _: True),
        "Commits": "\n".join(f"- {subject}" for subject in commits),
        "What the agent says (not verified)": answer and _fenced(answer),
        "What crew saw when this was opened": "\n".join(f"- {fact}" for fact in _facts(worker)),
    }
    parts = [f"### {heading}\n\n{text}" for heading, text in sections.items() if text]
    body = "\n\n".join([*([f"Closes #{spec.issue.number}"] if spec.issue else []), *parts])
    return Proposal(one_line(" ".join(title.split()), 100), body)


def _facts(worker: Worker) -> list[str]:
    size, facts = worker.size, [_CHECKS.get(worker.check, "Its check has not run on the work as it is now.")]
    if size and size.files:
        facts.append(f"{size.files:,} file{'s' * (size.files > 1)} changed, +{size.added:,} -{size.removed:,}.")
    if worker.unfinished:
        facts.append("The worker had not finished.")
    return facts


def _fenced(text: str) -> str:
    """In a code block, an agent's words mention nobody, close no issue, and can't pass for crew's."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    lines = (textwrap.fill(line, 100, break_long_words=False, break_on_hyphens=False) for line in text.split("\n"))
    return "\n".join([f"{fence}text", *lines, fence])


def _without_check(worker: Worker, spec: Spec, text: str) -> str:
    hidden = clean(f"{spec.check}\n{worker.check_output}") if spec.check else ""
    for line in sorted({line.strip() for line in hidden.split("\n")}, key=len, reverse=True):
        if len(line) >= _SHORTEST_SECRET:
            text = text.replace(line, "[the check]")
    return text


def _without_paths(places: Places, worker: Worker, text: str) -> str:
    """A path in the repository becomes relative. One such as /api/users, which is in no folder here, stays."""

    def replaced(found: re.Match[str]) -> str:
        top = found[1]
        is_local = top is None or worker.folder.startswith(f"/{top}/") or os.path.isdir(f"/{top}")
        return "[path]" if is_local and top not in _ALIKE_EVERYWHERE else found[0]

    for folder in filter(None, (worker.folder, worker.repository)):
        text = text.replace(f"{folder}/", "")
    for folder in (worker.folder, places.data, places.home):
        if folder.count("/") > 1:
            text = re.sub(rf"{re.escape(folder)}(?![\w-])", "~/", text)
    return _PATH.sub(replaced, without_logins(text))
