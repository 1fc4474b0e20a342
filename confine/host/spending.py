"""What removed workers have cost, so that the day's total does not fall when one goes."""

import os
import time

from confine import files
from confine.model.shown import spent_today
from confine.model.status import Status
from confine.policy.places import Places


def keep(places: Places, status: Status | None) -> None:
    """Call it before the worker's files go. A removal that is done twice counts once."""
    if status is None or not spent_today(status):
        return
    today = _folder(places)
    files.make_private_folder(today)
    files.save(f"{today}/{status.name}-{status.created}", spent_today(status))


def of_removed(places: Places, present: list[Status]) -> float:
    """Today's. One that is still `present` is being removed, and is counted from its status."""
    today = _folder(places)
    counted = {f"{status.name}-{status.created}" for status in present}
    names = os.listdir(today) if os.path.isdir(today) else []
    return sum(files.load(f"{today}/{name}", float) or 0 for name in names if name not in counted)


def _folder(places: Places) -> str:
    return f"{places.data}/spent/{time.strftime('%F')}"
