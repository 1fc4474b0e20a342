"""When a worker spent what. Its status has only the totals."""

import time

from confine import files
from confine.model.status import Status
from confine.store.records import Record


def note(record: Record, dollars: float, tokens: int) -> None:
    with open(_path(record), "ab", buffering=0) as file:
        file.write(files.encode((time.time(), dollars, tokens)) + b"\n")


def since(record: Record, status: Status, moment: float) -> tuple[float, int]:
    """Dollars and tokens. What an earlier release has not noted counts as spent when the worker finished."""
    if status.created >= moment:
        return status.cost_usd, status.tokens
    if status.finished and status.finished < moment and not status.is_live:
        return 0.0, 0
    try:
        with open(_path(record), "rb") as file:
            noted = [entry for line in file if (entry := files.decode(line, tuple[float, float, int]))]
    except FileNotFoundError:
        return (status.cost_usd, status.tokens) if (status.finished or 0) >= moment else (0.0, 0)
    later = [entry for entry in noted if entry[0] >= moment]
    return sum(dollars for _, dollars, _ in later), sum(tokens for _, _, tokens in later)


def _path(record: Record) -> str:
    return f"{record.folder}/spent.jsonl"
