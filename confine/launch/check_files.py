"""Finds the files and folders that a hidden check names by path. The check gets them, and no worker does."""

import os
from contextlib import suppress

from confine.agents import registry
from confine.model.errors import CrewError
from confine.model.paths import parents, within
from confine.model.profile import Access, Rule
from confine.model.profile_spec import BUILT_IN
from confine.model.spec import CheckFiles, Spec
from confine.policy import mentions, trust
from confine.policy.config import profile_files
from confine.policy.git import ask_git
from confine.policy.given.rules import build_profile
from confine.policy.needs import Needs
from confine.policy.places import Places, steps_to
from confine.workspace.make import hiding, project

_SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/dev", "/proc", "/sys", "/run", "/nix", "/gnu",
    "/snap", "/System", "/Library",
)  # fmt: skip
_MARKS_OF_AN_INSTALLATION = ("pyvenv.cfg", "conda-meta", "Cellar")
_NOWHERE = "/dev/null/a/b/c/d/e/f/g/h"
"""Stands for a checkout, from which a relative path reaches nothing of the user's."""


def named_by(places: Places, spec: Spec) -> CheckFiles:
    """As they are now. Raises CrewError for a folder or a profile that the worker's launch will refuse too."""
    folder = os.path.realpath(spec.source_folder)
    words = mentions.paths_in(spec.check or "", _NOWHERE if spec.wants_checkout else folder, places.env)
    paths = [path for path in dict.fromkeys(words) if os.path.isfile(path) or os.path.isdir(path)]
    paths = [path for path in paths if not any(within(path, top) for top in _SYSTEM)]
    if not paths:
        return CheckFiles()
    profile_spec = (
        spec.profile_spec or BUILT_IN.get(spec.profile) or profile_files.load_profile(places, spec.profile, folder)
    )
    closed = tuple(registry.closed_to_all(places, folder))
    usual = build_profile(places, BUILT_IN["read-only"], Needs(folder=folder, private=places.data, closed=closed))
    top = os.fsdecode(ask_git(places, folder, "rev-parse", "--show-toplevel") or b"").removesuffix("\n")
    top = top if top and not within(places.home, top) else folder
    needed = [top]
    with suppress(CrewError):
        needed += [neighbour.folder for neighbour in project.neighbours(places, top)]
    passed_over = [*_SYSTEM, *profile_spec.closed, *profile_spec.writable, *([] if spec.wants_checkout else [folder])]

    opened, hidden = [], []
    for path in paths:
        *links, real = steps_to(path)
        rule = usual.decide(real)
        if within(places.home, real) or any(within(real, place) for place in passed_over):
            continue
        if any(trust.workers_could_edit(places, os.path.dirname(link), []) for link in links):
            continue
        # No worker sees the user's temp files. Any but a script is likelier to be where the check writes.
        is_temporary = rule.temp and mentions.is_script(real)
        if usual.is_locked(real) or not (is_temporary or _is_ordinary(places, real, rule, (top, folder))):
            continue
        opened += [*links, real]
        is_tracked = within(real, top) and _is_tracked(places, real)
        is_the_projects = is_tracked or any(within(place, real) for place in needed)
        if not (is_temporary or is_the_projects or _is_a_tools(places, path) or _is_a_tools(places, real)):
            hidden.append(real)
    return CheckFiles(tuple(dict.fromkeys(opened)), tuple(dict.fromkeys(hidden)))


def _is_ordinary(places: Places, path: str, rule: Rule, project_folders: tuple[str, ...]) -> bool:
    """A tool's cache or settings, a secret store and a conversation each have a rule of their own, which stays."""
    is_only_not_given = rule.access is Access.CLOSED and not rule.about
    lies_among_commands = rule.access is Access.READ and os.path.dirname(path) in _folders_on_path(places)
    return is_only_not_given or lies_among_commands or rule.path in ("/", "/opt", places.home, *project_folders)


def _is_tracked(places: Places, path: str) -> bool:
    parent, name = os.path.split(path)
    return bool(ask_git(places, parent, "ls-files", "--", f":(literal){name}")) or hiding.is_in_history(places, path)


def _is_a_tools(places: Places, path: str) -> bool:
    """A program, a part of its installation, or a dot file such as ~/.profile. Honest workers reach for these."""
    parent, name = os.path.split(path)
    if parent == places.home and name.startswith(".") and os.path.isfile(path):
        return True
    if any(_is_an_installation(folder) for folder in (path, *parents(path)) if not within(places.home, folder)):
        return True
    on_path = _folders_on_path(places)
    # A command has no ending, unlike a script of the user's that happens to lie beside it.
    is_a_command = parent in on_path and not name.endswith(mentions.SCRIPT_ENDINGS)
    return is_a_command or any(within(folder, path) for folder in on_path)


def _is_an_installation(folder: str) -> bool:
    def has(*names: str) -> bool:
        return any(os.path.exists(f"{folder}/{name}") for name in names)

    is_laid_out_as_one = has("bin") and has("lib", "libexec", "pkg") and not has(".git")
    return is_laid_out_as_one or has(*_MARKS_OF_AN_INSTALLATION) or os.path.basename(folder) == "node_modules"


def _folders_on_path(places: Places) -> list[str]:
    return list(map(os.path.realpath, filter(os.path.isabs, places.env.get("PATH", "").split(os.pathsep))))
