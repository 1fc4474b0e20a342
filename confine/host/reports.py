"""The JSON that scripts and leads read. Fields may be added; none may change or go."""

import json
from datetime import datetime
from typing import Any

from msgspec import to_builtins

from confine.host.base import Host
from confine.model.events import Flag, Refusal
from confine.model.status import Status

Report = dict[str, Any]


def to_json(value: object) -> str:
    """ASCII only, so that no control or bidi character from a worker reaches a terminal."""
    return json.dumps(value, separators=(", ", ": ")).replace("\x7f", "\\u007f")


def iso(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="milliseconds")


def worker(status: Status, *, whole: bool = False) -> Report:
    report: Report = {
        "name": status.name,
        "state": status.state,
        "engine": status.engine,
        "session_id": status.session_id,
        "folder": status.folder,
        "prepared_folders": status.prepared_folders,
        "profile": status.profile,
        "cost_usd": round(status.cost_usd, 6),
        "tokens": status.tokens,
        "flags": status.flags,
        "created": iso(status.created),
        "seconds": round(status.seconds, 1),
        "activity": status.activity,
        "detail": status.detail,
        "exit_code": status.exit_code,
        "check": status.check,
        "branch": status.branch,
        "repository": status.repository,
        "sandbox": status.sandbox,
        "host": status.host,
        "work": status.work,
        "lead": status.lead,
        "crew": status.crew,
        "monitor_problems": status.monitor_problems,
        "warnings": status.warnings,
        "background": status.background,
        "waiting": status.waiting,
        "finished": status.finished and iso(status.finished),
        "high_flags": status.high_flags,
        "max_cost": status.caps.cost_usd,
        "max_time": status.caps.seconds,
        "from": status.sources,
        "copy_of": status.copy_of,
        "retries": status.retries,
        "retried": status.retried,
        "retry_at": status.retry_at and iso(status.retry_at),
        "attached": status.attached,
        "ports": status.ports,
        "serving": status.serving,
        "actions": status.actions,
    }
    if whole:
        report |= {
            "task": status.task,
            "result": status.result,
            "check_output": status.check_output,
            "asks": to_builtins(status.asks),
            "earlier_session_ids": status.earlier_session_ids,
        }
    return report


def all_flags(host: Host, name: str | None, *, routine: bool) -> list[tuple[Flag, bool]]:
    """The flags of one worker or of all, oldest first, each with whether it is reviewed."""
    found = []
    for worker_name in [host.status(name).name] if name else host.names():
        review = host.flags(worker_name)
        found += [(flag, flag.id in review.reviewed) for flag in review.flags if routine or not flag.routine]
    return sorted(found, key=lambda pair: pair[0].time)


def flags(host: Host, name: str | None, *, routine: bool) -> list[Report]:
    return [_flag(flag, reviewed=reviewed) for flag, reviewed in all_flags(host, name, routine=routine)]


def withheld(host: Host, name: str) -> list[Report]:
    """What a worker's tools looked for and were not given."""
    found = (pair for pair in all_flags(host, name, routine=True) if pair[0].withheld)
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


def all_refusals(statuses: list[Status]) -> list[Refusal]:
    return sorted((refusal for status in statuses for refusal in status.refusals), key=lambda refusal: refusal.time)


def refusals(host: Host) -> list[Report]:
    return [to_builtins(refusal) | {"time": iso(refusal.time)} for refusal in all_refusals(host.statuses())]
