"""The folders beside a repository that its project needs, such as `../lib`.

A checkout reaches them through real links, since Landlock has no mounts. Such a checkout lies deeper than others, in a
folder of its worker's own, so that the links of two projects, or a worker named `lib`, never meet.
"""

import os

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.model.spec import Neighbour
from confine.policy import trust
from confine.policy.places import Places, overlap
from confine.policy.programs import steps_to


def find(places: Places, top: str, names: tuple[str, ...], project_file: str) -> tuple[Neighbour, ...]:
    """What each name leads to from the top of the user's work tree. Raises if it can't be shown."""
    found = []
    for name in names:
        path = os.path.normpath(f"{top}/{name}")
        *links, real = steps_to(path)
        problem = None
        if not os.path.isdir(real) or _depth(name) > top.count("/"):
            problem = "is not a folder"
        elif within(path, top) or overlap(real, top):
            problem = "overlaps the repository itself"
        elif within(places.home, real) or real.startswith(f"{places.home}/."):
            problem = "is your home, or a hidden folder in it, where tools keep their sign-ins"
        elif any(overlap(real, kept) for kept in (places.config, places.data, places.checkouts, places.mirrors)):
            problem = "overlaps a folder of Claude's or of crew's"
        elif any(trust.workers_could_edit(places, os.path.dirname(link), []) for link in links):
            problem = "leads through a link that a worker could have made"
        if problem:
            raise CrewError(f"{project_file} asks for {name}, but {real} {problem}.", "Mend that, or take it out.")
        found.append(Neighbour(name, real))
    return tuple(found)


def nesting(top: str, neighbours: tuple[Neighbour, ...]) -> str:
    """Where a checkout lies in its worker's folder: the last names of the user's path, one for each `..`."""
    depth = max((_depth(neighbour.name) for neighbour in neighbours), default=0)
    return "/".join(top.split("/")[-depth:]) if depth else ""


def link(folder: str, neighbours: tuple[Neighbour, ...]) -> None:
    """Make each name work from `folder`, a checkout or a copy of one that no worker is in yet."""
    for neighbour in neighbours:
        path = os.path.normpath(f"{folder}/{neighbour.name}")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(neighbour.folder, path)


def _depth(name: str) -> int:
    return name.split("/").count("..")
