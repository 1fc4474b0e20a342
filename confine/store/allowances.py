"""What a person has allowed for whole projects. It is kept in the data folder, which is closed to every worker."""

import os

from confine import files
from confine.model.advice import ProjectAllowance, widened
from confine.model.paths import within
from confine.model.profile_spec import ProfileSpec
from confine.policy.places import Places


def read(places: Places) -> list[ProjectAllowance]:
    return files.load(_path(places), list[ProjectAllowance]) or []


def add(places: Places, allowance: ProjectAllowance) -> None:
    files.save(_path(places), [*(other for other in read(places) if other != allowance), allowance])


def withdraw(places: Places, allowance: ProjectAllowance) -> None:
    files.save(_path(places), [other for other in read(places) if other != allowance])


def widen(places: Places, profile_spec: ProfileSpec, folder: str) -> ProfileSpec:
    """The profile for a new worker that starts in `folder`."""
    for allowance in read(places):
        if allowance.profile == profile_spec.name and within(folder, allowance.project) and _still_holds(allowance):
            profile_spec = widened(profile_spec, allowance.verb, allowance.target)
    return profile_spec


def hosts_for(places: Places, profile: str, folder: str) -> tuple[str, ...]:
    return widen(places, ProfileSpec(profile), folder).hosts


def _still_holds(allowance: ProjectAllowance) -> bool:
    """A path that has become a link no longer leads to what the person allowed."""
    target = allowance.target
    is_path = allowance.verb in ("read", "write to")
    return not is_path or (os.path.exists(target) and os.path.realpath(target) == target)


def _path(places: Places) -> str:
    return f"{places.data}/allowances.json"
