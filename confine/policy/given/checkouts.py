"""What a worker may do in a checkout. Its files are all source, since only a merge takes them to the user."""

import os
from collections.abc import Iterable, Iterator

from confine.model.errors import CrewError, Refused
from confine.model.paths import within
from confine.model.profile import Access, Rule
from confine.policy.git import with_git_settings
from confine.policy.needs import Needs
from confine.policy.places import Places

SETTINGS = "worker.gitconfig"
"""In the alternates folder of each repository of a checkout: the git settings that only its worker gets."""

NESTING = "nesting"
"""A link in the alternates folder of a checkout that has folders beside it. It spells the way to its top."""

_RUN_BY_GIT = "your git would run what is written here when it looks at the checkout"
_GUARDED = {
    "config": _RUN_BY_GIT,
    "hooks": _RUN_BY_GIT,
    "commondir": _RUN_BY_GIT,
    "objects/info/alternates": "says where the checkout borrows objects from",
}


def alternates_folder(places: Places, name: str) -> str:
    """Holds the objects that a checkout borrows. It can't be a worker's folder, since no name starts with a dot."""
    return f"{places.checkouts}/.lent/{name}"


def worker_settings(places: Places, name: str) -> str:
    return f"{alternates_folder(places, name)}/{SETTINGS}"


def check_is_migrated(places: Places, name: str) -> None:
    """A checkout is converted only once no process of the release that made it is left."""
    if not os.path.exists(worker_settings(places, name)):
        reason = f"{name}'s checkout was made by an earlier version of crew, and has yet to be converted."
        fix = f"End what still runs there: crew kill {name}. If its repository has been moved, put that back."
        raise CrewError(reason, fix)


def folder_of(places: Places, name: str) -> str:
    """The top of a worker's checkout."""
    try:
        return f"{places.checkouts}/{name}/{os.readlink(f'{alternates_folder(places, name)}/{NESTING}')}"
    except OSError:
        return f"{places.checkouts}/{name}"


def top_of(places: Places, folder: str) -> str | None:
    """The checkout that holds a folder. None for any other folder."""
    if not within(os.path.dirname(folder), places.checkouts):
        return None
    name = _worker_of(places, folder)
    return folder_of(places, name) if os.path.exists(worker_settings(places, name)) else None


def alternates_rule(places: Places, top: str) -> Rule:
    """It is locked, since its files are the user's own objects under a second name."""
    reason = "the checkout borrows the repository's objects"
    return Rule(alternates_folder(places, _worker_of(places, top)), Access.READ, reason, locked=True)


def beside_rules(places: Places, needs: Needs, kept: Iterable[Rule]) -> Iterator[Rule]:
    """The folders that the project needs, and the links to them. Raises Refused if a rule in `kept` closes one."""
    closed = [rule for rule in kept if rule.locked or (rule.access is Access.CLOSED and rule.about)]
    for folder in needs.beside:
        why = next((rule.reason for rule in closed if within(folder, rule.path)), None)
        if why or os.path.realpath(folder) != folder:
            reason = f"The project asks for {folder}, which can't be shown: {why or 'it has become a link'}."
            raise Refused("checkout_failed", reason, "Take it out of `beside` in .crew/project.toml.", folder)
        yield Rule(folder, Access.READ, "the project asks for it, read-only")
    if needs.beside and needs.borrowed_objects:
        own = f"{places.checkouts}/{_worker_of(places, needs.folder)}"
        yield Rule(own, Access.READ, "it holds the links to the folders beside the checkout")


def guard_rules(places: Places, top: str) -> Iterator[Rule]:
    for git_folder, _ in _repositories(places, top):
        for name, reason in _GUARDED.items():
            about = f"the checkout's git {name}"
            yield Rule(
                f"{git_folder}/{name}", Access.READ, reason, guard=True, about=about, git_config=name == "config"
            )


def environment(places: Places, folder: str, env: dict[str, str]) -> dict[str, str]:
    """`env`, with what makes git run the user's hooks and filters in this checkout, and in no other repository."""
    top = top_of(places, folder)
    if top is None:
        return env
    for git_folder, settings in _repositories(places, top):
        pattern = "".join(f"\\{letter}" if letter in "*?[\\" else letter for letter in git_folder)
        keys = (f"includeIf.gitdir:{pattern}{ending}.path" for ending in ("", "/worktrees/*"))
        env = with_git_settings(env, ((key, settings) for key in keys))
    return env


def settings_beside(places: Places, config: str) -> str | None:
    """The worker's own settings for the repository that has this config, if crew made it."""
    top = top_of(places, os.path.dirname(config))
    return dict(_repositories(places, top)).get(os.path.dirname(config)) if top else None


def _worker_of(places: Places, folder: str) -> str:
    return os.path.relpath(folder, places.checkouts).partition("/")[0]


def _repositories(places: Places, top: str) -> Iterator[tuple[str, str]]:
    """The git folders that crew made, the submodules' too, each with its worker's settings."""
    alternates = alternates_folder(places, _worker_of(places, top))
    for folder, folders, names in os.walk(alternates):
        if SETTINGS in names:
            folders[:] = [name for name in folders if name == "modules"]
            yield f"{top}/.git{folder.removeprefix(alternates)}", f"{folder}/{SETTINGS}"
