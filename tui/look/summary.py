"""What has happened, by crew, in the same words for `crew summary` and the dashboard."""

from collections import Counter
from collections.abc import Callable

from confine.host import reports
from confine.model import news
from confine.model.news import Happened
from confine.model.text import plain_line
from tui.look import cells, words
from tui.look.tones import Span

KINDS: dict[str | None, Span] = {
    "asks": ("◆ waiting", "warn"),
    "failed": ("✗ failed", "bad"),
    "finished": ("✓ finished", "good"),
    "working": ("● working", "accent"),
    None: ("", "dim"),
}


def by_crew(found: list[Happened]) -> dict[str | None, list[Happened]]:
    """What needs the person comes first in each crew. The workers of no crew come last."""
    crews: dict[str | None, list[Happened]] = {}
    for each in sorted(found, key=lambda each: (list(KINDS).index(each.kind), each.worker.created)):
        crews.setdefault(each.worker.crew, []).append(each)
    return dict(sorted(crews.items(), key=lambda crew: (crew[0] is None, crew[0])))


def heading(crew: str | None, members: list[Happened], abbreviate: Callable[[str], str]) -> str:
    return f"{abbreviate(crew) if crew else 'In no crew'}: {totals(members)}"


def totals(found: list[Happened]) -> str:
    kinds = Counter[str | None](each.kind for each in found)
    flags, tokens = sum(len(each.flags) for each in found), sum(each.tokens for each in found)
    said = [f"{kinds[kind]} {label[2:]}" for kind, (label, _) in KINDS.items() if kind and kinds[kind]]
    said += [f"{words.plural(flags, 'attempt')} blocked"] * bool(flags)
    said += [words.money(sum(each.cost_usd for each in found)), *[words.plural(tokens, "token")] * bool(tokens)]
    return ", ".join(said)


def what(happened: Happened) -> str:
    worker = happened.worker
    if happened.kind == "finished":
        work = f"{cells.work(worker)[0]} {cells.change(worker)[0]}".strip()
        said = [", ".join(filter(None, (news.sentence(worker) * bool(worker.check), work))), plain_line(worker.result)]
        text = ": ".join(filter(None, said)) or words.doing(worker)
    else:
        text = words.doing(worker)
    return "(removed) " * happened.is_removed + text


def blocked(happened: Happened) -> Span:
    high = sum(flag.severity == "high" for flag in happened.flags)
    return cells.flag_marks(high, len(happened.flags) - high, is_blind=bool(happened.worker.monitor_problems))


def period(since: float) -> str:
    return f"Since {words.clock(since, seconds=False)}" if since else "Since the start"


def spent(happened: Happened) -> str:
    return words.money(happened.cost_usd) if happened.cost_usd else ""


def tokens(happened: Happened) -> str:
    return words.count(happened.tokens) if happened.tokens else ""


def as_json(crew: str | None, members: list[Happened]) -> reports.Report:
    workers = [
        {
            "name": each.worker.name,
            "outcome": each.kind,
            "what": what(each),
            "blocked": len(each.flags),
            "cost_usd": round(each.cost_usd, 6),
            "tokens": each.tokens,
            "removed": each.is_removed,
        }
        for each in members
    ]
    return {
        "crew": crew,
        **{kind: [each.worker.name for each in members if each.kind == kind] for kind in KINDS if kind},
        "blocked": sum(len(each.flags) for each in members),
        "cost_usd": round(sum(each.cost_usd for each in members), 6),
        "tokens": sum(each.tokens for each in members),
        "workers": workers,
    }
