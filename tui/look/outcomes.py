"""What came of a request, in the same words for the commands and the dashboard."""

from confine.model import actions, checks
from confine.model.changes import Branched, Landed, LeftOut, PullRequest, Undone, Updated, name_some
from confine.model.errors import CrewError, Suggestion, suggest
from confine.model.forge import FeedbackSent
from confine.model.shown import Worker
from confine.model.text import one_line
from confine.model.turns import WentBack
from tui.look.words import plural


def sentence(result: Landed | Undone | Branched | Updated | PullRequest | FeedbackSent) -> str:
    match result:
        case Landed():
            return " ".join(filter(None, (*_of_landing(result), *result.notes, _note(result.unfinished))))
        case Undone(worker, branch, None, kept):
            where = f"Its work is kept as {kept}." if kept else "Its work is still in its checkout."
            return f"Took back {worker}'s landing: {branch} is where it was before. {where}"
        case Undone(worker, branch, revert):
            again = f"To have it again: git revert {(revert or '')[:12]}"
            return f"{worker}'s landing was pushed or built on, so a new commit on {branch} reverts it. {again}"
        case Branched(worker, branch, unfinished):
            return f"{worker}'s work is on the branch {branch}. {_note(unfinished)}".rstrip()
        case Updated(worker, branch, was_behind=False):
            return f"{worker} already has all of {branch}."
        case Updated(worker, branch, conflicts=()):
            return f"Brought {branch} into {worker}'s checkout."
        case Updated(worker, branch):
            conflict = f"{branch} conflicts with {worker}'s work in {name_some(result.conflicts)}."
            return f"{conflict} {worker} has been asked to resolve that."
        case PullRequest(url, is_new, has_additions):
            brought = "Brought the commits that others had added into the checkout. " * has_additions
            return brought + (url if is_new else f"The pull request already exists, and now has the work: {url}")
        case FeedbackSent(worker, number, runs=0, comments=0):
            return f"#{number} has no failed runs and no open comments, so nothing was sent to {worker}."
        case FeedbackSent(worker, number, runs, comments, left_out):
            sent = f"Sent {worker} {plural(runs, 'failed run')} and {plural(comments, 'comment')} from #{number}."
            return sent + f" {left_out} of those did not fit: send again once the rest are resolved." * bool(left_out)


def of_rewind(name: str, went: WentBack) -> str:
    what = "files and conversation are" if went.forgets else "files are"
    said = [f"{name}'s {what} back at the {f'end of turn {went.turn}' if went.turn else 'start'}."]
    if went.converses and not went.forgets:
        said.append("Its conversation can't go back, so it is told what happened with your next message.")
    if went.kept:
        said.append(f"You changed {name_some(went.kept)} since, so {name}'s changes stay where they meet yours.")
    if went.unstaged:
        said.append(f"Its changes to {name_some(went.unstaged)} are no longer staged.")
    if went.pushed:
        said.append(f"A remote still has commits that this took off {name_some(went.pushed)}: a pull brings them back.")
    if went.set_aside:
        said.append(f"No checkpoint has {name_some(went.set_aside)}, so that was moved to {went.aside}.")
    return " ".join([*said, *_not_written(went), f"To take this back: crew rewind {name} {went.undo}"])


def of_fork(name: str, fork: Worker, went: WentBack) -> str:
    said = [f"Forked {fork.name} from turn {went.turn} of {name}."]
    if went.converses and not went.forgets:
        said.append("The conversation can't be copied, so it is told what was asked with your next message.")
    then = f"It waits for: crew send {fork.name} TEXT" if went.converses else f"To run it: crew resume {fork.name}"
    return " ".join([*said, *_not_written(went), then])


def _not_written(went: WentBack) -> list[str]:
    said = [f"Something is in the way of {name_some(went.skipped)}, which stays as it is."] if went.skipped else []
    if went.missing:
        said.append(f"That turn also had {name_some(went.missing)}, which no checkpoint has and which is not back.")
    return said


def of_passed_over(workers: list[Worker]) -> str:
    """Those that a merge of all work leaves alone."""
    undoing = (worker.name for worker in workers if worker.only_undoes and not worker.is_in_review)
    said = (f"{name} was rewound, and only undoes what has landed. To do that: crew merge {name}" for name in undoing)
    return "\n".join(filter(None, (of_reviews(workers), *said)))


def of_several(results: list[Landed | LeftOut]) -> str:
    """For the dashboard's few lines. Raises if any was left out, and names all of those before the first reason."""
    landed = [result.worker for result in results if isinstance(result, Landed)]
    left_out = {result.worker: result.reason.split(":\n")[0] for result in results if isinstance(result, LeftOut)}
    said = f"Merged {name_some(landed)}." if landed else "Nothing was merged."
    if left_out:
        reasons = [f"{name}: {one_line(reason, 120)}" for name, reason in left_out.items()]
        fix = "B sends one back, and M says all of why it does not land."
        raise CrewError("\n".join([f"{said} Left out: {name_some(list(left_out), 32)}.", *reasons[:2]]), fix)
    return said


def of_reviews(workers: list[Worker]) -> str:
    """What is said of those that a merge of all passes over."""
    names = [worker.name for worker in workers if worker.is_in_review]
    return f"Left to an open pull request: {name_some(names)}." if names else ""


def of_check(worker: Worker) -> str:
    verb = "fails" if worker.check == "failed" else "passes"
    return f"{worker.name} {verb} its checks{' on what would land' * bool(worker.branch)}."


def _of_landing(landed: Landed) -> list[str]:
    name, branch = landed.worker, landed.branch
    if landed.commit is None:
        what = f"what {name} has checked out" if landed.has_other_work else f"{name}'s work"
        return [f"{branch} already has all of {what}."]
    said = [f"Merged {name} into {branch}."]
    if landed.is_checked:
        said.append("Its checks passed on the result.")
    if landed.high_flags:
        said.append(f"Nobody has reviewed its high flag on {name_some(landed.high_flags, 3)} (crew flags {name}).")
    if landed.had_to_squash:
        said.append(f"It is one commit, since its history has commits that {branch} has squashed or rewritten.")
    if landed.guarded:
        said.append(f"Your own tools will run its changes to {name_some(landed.guarded)}.")
    if landed.moves_submodule:
        said.append("It moves a submodule: run git submodule update.")
    return said


def _note(unfinished: str | None) -> str:
    return f"Note that {unfinished}." if unfinished else ""


def check_started(worker: Worker) -> None:
    """Raise if a worker that was started, resumed or sent a message came back stopped."""
    name = worker.name
    if worker.state == "refused":
        refusal = worker.refusals[-1]
        raise CrewError(f"{name} was refused: {refusal.reason}", refusal.fix)
    if worker.state in ("killed", "lost"):
        detail = f": {worker.detail}" if worker.detail else "."
        raise CrewError(f"{name} was {worker.state}{detail}", suggest("resume", name))
    ran_as_command = worker.engine == "command" and worker.exit_code is not None
    if worker.state == "failed" and not ran_as_command:
        raise CrewError(f"{name} failed: {worker.detail}", suggest("logs", name))


def delay(worker: Worker) -> str | None:
    """What to say of a worker that is on its way, and not yet running."""
    name = worker.name
    if worker.state == "starting":
        return f"{name} is still starting. Follow it with: crew logs -f {name}"
    if worker.state == "queued":
        return f"{name} is queued: {worker.detail or worker.activity or 'waits for its turn'}"
    return None


def check_succeeded(worker: Worker) -> None:
    """Raise unless the work is finished, and has passed any check."""
    name = worker.name
    if worker.state == "refused":
        check_started(worker)
    if worker.unfinished:
        cause = f" {worker.detail}" if worker.detail else ""
        raise CrewError(f"{name} has not finished: {worker.unfinished}.{cause}", _how_to_finish(worker))
    if worker.check == "failed":
        raise CrewError(f"{name} failed its check.", suggest("show", name, "See the check's output"))
    if worker.check == "stale":  # the user's branch has only moved on, unless its own files have changed too
        own = checks.run_on(worker.checks, worker.own_tree)
        if not own or own.failed:
            raise CrewError(f"{name}'s work has changed since it was checked.", suggest("check", name))
    elif worker.check not in (None, "passed"):
        raise CrewError(f"{name}'s check has not run to its end.", suggest("resume", name))


def _how_to_finish(worker: Worker) -> str | Suggestion:
    name = worker.name
    if worker.asks:
        return suggest("show", name, "See what it asks")
    if worker.capped:
        return f"Raise the cap: crew resume {name} --max-cost USD, --max-time TIME or --max-tokens N"
    if actions.applies("resume", worker) and (worker.waiting or worker.outcome in (None, "cut_off")):
        return suggest("resume", name)
    if actions.applies("send", worker):
        return f"Read crew logs {name}, then tell it how to go on: crew send {name} TEXT"
    return suggest("logs", name)
