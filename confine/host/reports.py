"""The JSON that scripts and leads read. Fields may be added; none may change or go."""

import json
from datetime import datetime
from typing import Any

from msgspec import structs, to_builtins

from confine.host.host import Host
from confine.model import actions
from confine.model.events import Flag, PlanLimit, Refusal
from confine.model.forge import PullStatus
from confine.model.removed import Removed
from confine.model.shown import Review, Worker
from confine.model.turns import Turn

Report = dict[str, Any]


def to_json(value: object) -> str:
    """ASCII only, so that no control or bidi character from a worker reaches a terminal."""
    return json.dumps(value, separators=(", ", ": ")).replace("\x7f", "\\u007f")


def iso(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="milliseconds")


def worker(shown: Worker, *, whole: bool = False) -> Report:
    report: Report = {
        "name": shown.name,
        "state": shown.state,
        "engine": shown.engine,
        "session_id": shown.session_id,
        "folder": shown.folder,
        "prepared_folders": shown.prepared_folders,
        "profile": shown.profile,
        "cost_usd": round(shown.cost_usd, 6),
        "tokens": shown.tokens,
        "flags": shown.flags,
        "created": iso(shown.created),
        "seconds": round(shown.seconds, 1),
        "activity": shown.activity,
        "detail": shown.detail,
        "question": shown.question,
        "todo": to_builtins(shown.todo),
        "plan_limits": [_plan_limit(window) for window in shown.plan_limits],
        "silent_seconds": round(shown.silent_seconds, 1),
        "exit_code": shown.exit_code,
        "check": shown.check,
        "branch": shown.branch,
        "repository": shown.repository,
        "sandbox": shown.sandbox,
        "host": shown.host,
        "work": shown.work,
        "overlaps": list(shown.overlaps),
        "turns": shown.turns,
        "lead": shown.lead,
        "crew": shown.crew,
        "monitor_problems": shown.monitor_problems,
        "warnings": shown.warnings,
        "background": shown.background,
        "waiting": shown.waiting,
        "finished": shown.finished and iso(shown.finished),
        "high_flags": shown.high_flags,
        "max_cost": shown.caps.cost_usd,
        "max_time": shown.caps.seconds,
        "max_tokens": shown.caps.tokens,
        "from": shown.sources,
        "copy_of": shown.copy_of,
        "retries": shown.retries,
        "retried": shown.retried,
        "retry_at": shown.retry_at and iso(shown.retry_at),
        "attached": shown.attached,
        "ports": shown.ports,
        "serving": shown.serving,
        "pull_request": shown.pull_request and _pull_request(shown.pull_request),
        "actions": actions.available(shown),
    }
    if whole:
        report |= {
            "task": shown.task,
            "result": shown.result,
            "check_output": shown.check_output,
            "asks": to_builtins(shown.asks),
            "earlier_session_ids": shown.earlier_session_ids,
        }
    return report


def turn(listed: Turn) -> Report:
    size = listed.size
    return {
        "turn": listed.number,
        "kind": listed.kind,
        "time": iso(listed.began),
        "prompt": listed.prompt,
        "to": listed.to,
        "outcome": listed.outcome,
        "commit": listed.commit,
        "files": size and size.files,
        "added": size and size.added,
        "removed": size and size.removed,
        "kept": not listed.dropped,
    }


def _plan_limit(window: PlanLimit) -> Report:
    return {"name": window.name, "used": window.used, "resets_at": window.resets_at and iso(window.resets_at)}


def _pull_request(status: PullStatus) -> Report:
    return structs.asdict(status) | {"checked": status.checked and iso(status.checked)}


def removed(gone: Removed, *, whole: bool = False) -> Report:
    own = {"task": gone.worker.task, "removed": iso(gone.time), "archived_as": gone.reference, "actions": []}
    return worker(gone.worker, whole=whole) | own


def all_flags(reviews: list[Review], *, routine: bool) -> list[tuple[Flag, bool]]:
    """Oldest first, each with whether it is reviewed."""
    found = ((flag, flag.id in review.reviewed) for review in reviews for flag in review.flags)
    return sorted((pair for pair in found if routine or not pair[0].routine), key=lambda pair: pair[0].time)


def flags(reviews: list[Review], *, routine: bool) -> list[Report]:
    return [_flag(flag, reviewed=reviewed) for flag, reviewed in all_flags(reviews, routine=routine)]


def withheld(review: Review) -> list[Report]:
    """What a worker's tools looked for and were not given."""
    found = (pair for pair in all_flags([review], routine=True) if pair[0].withheld)
    return [_flag(flag, reviewed=reviewed) | {"missed": flag.missed} for flag, reviewed in found]


def _flag(flag: Flag, *, reviewed: bool) -> Report:
    return {
        "worker": flag.worker,
        "time": iso(flag.time),
        "path": flag.path,
        "reason": flag.reason,
        "process": flag.process,
        "source": flag.source,
        "count": flag.count,
        "routine": flag.routine,
        "id": flag.id,
        "operation": flag.operation,
        "command": flag.command,
        "rule": flag.rule,
        "tool_call": flag.call_summary or None,
        "allowable": flag.allowable,
        "reviewed": reviewed,
        "severity": flag.severity,
        "about": flag.about,
    }


def all_refusals(statuses: list[Worker]) -> list[Refusal]:
    return sorted((refusal for shown in statuses for refusal in shown.refusals), key=lambda refusal: refusal.time)


def refusals(host: Host) -> list[Report]:
    return [to_builtins(refusal) | {"time": iso(refusal.time)} for refusal in all_refusals(host.workers.all())]
