"""What the user's own tools would run from a folder, unconfined and without being asked. git itself is asked."""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.policy import mentions, runnable
from confine.policy.git import HOOK_EVENTS, NAMES_A_PROGRAM, ask_git
from confine.policy.places import Places, steps_to

_REASON = "the lead's git would run what is written here"
_MOST_REPOSITORIES = 256
_GITLINK = re.compile(rb"(?:^|\0)160000 [0-9a-f]+ \d\t([^\0]+)")
_INCLUDE = re.compile(r"include(if\..*)?\.path")


class Repository(Struct, frozen=True):
    top: str
    git_folder: str
    common: str
    """The git folder that holds the objects and refs. It differs for a linked worktree."""
    hooks: str


def find_repository(places: Places, folder: str) -> Repository | None:
    if not any(os.path.lexists(f"{place}/.git") for place in (folder, *parents(folder))):
        return None
    questions = ("--show-toplevel", "--git-dir", "--git-common-dir")
    answer = ask_git(
        places,
        folder,
        "rev-parse",
        "--path-format=absolute",
        *questions,
        "--path-format=relative",
        "--git-path",
        "hooks",
    )
    lines = os.fsdecode(answer or b"").splitlines()
    if len(lines) != 4:
        return None
    top, git_folder, common, hooks = lines
    return Repository(top, git_folder, common, os.path.normpath(os.path.join(folder, hooks)))


def git_folder_rules(places: Places, folder: str, repository: Repository | None) -> Iterator[Rule]:
    """Lets a worker commit from a subfolder or a linked worktree, whose git folder lies outside its own."""
    if repository is None or within(repository.common, folder) or within(places.home, repository.top):
        return
    if belongs_to(places, folder, repository):
        yield Rule(repository.common, Access.WRITE, "its repository's objects and refs, so that it can commit")


def belongs_to(places: Places, folder: str, repository: Repository) -> bool:
    """Whether a folder is really part of the repository that git finds from it."""
    return _belongs_together(places, repository) and ask_git(places, folder, "check-ignore", "-q", ".") is None


def inventory(
    places: Places, folder: str, repository: Repository | None, of_agents: Iterable[Rule], *, nested: bool = True
) -> Iterator[Rule]:
    """For git, the agents and what `runnable` lists. A worker in place can't change it, and a merge needs trust for it.

    Without `nested`, the other repositories inside the folder are left out.
    """
    if nested:
        yield from guard_rules(places, folder, repository)
    elif repository:
        yield from _of_repository(places, repository)
    yield from of_agents
    yield from runnable.guard_rules(places, folder, has_hooks=bool(repository and _has_hooks(repository)))


def guard_rules(places: Places, folder: str, repository: Repository | None) -> Iterator[Rule]:
    """For this repository, its submodules and worktrees, and the repositories inside the folder."""
    if not os.path.isfile(f"{folder}/.git"):  # also if there is none yet, or git can't read it
        yield from _in_git_folder(f"{folder}/.git")
    pattern = glob.escape(folder)
    nested = [os.path.dirname(path) for depth in ("*", "*/*") for path in glob.glob(f"{pattern}/{depth}/.git")]
    ahead: list[Repository | str | None] = [repository, *nested]
    seen: set[str] = set()
    while ahead and len(seen) < _MOST_REPOSITORIES:
        found = ahead.pop(0)
        current = find_repository(places, found) if isinstance(found, str) else found
        if current and current.top not in seen:
            seen.add(current.top)
            yield from _of_repository(places, current)
            # These go first, since the user's git looks into them by itself.
            ahead[:0] = [path for path in _others(places, current) if within(path, folder) and path not in seen]


def held(rules: Iterable[Rule], profile: Profile) -> list[Rule]:
    """Each guard, with every link on the way to it, as far as those lie where the worker could write."""
    kept: dict[str, Rule] = {}
    for rule in rules:
        for step in steps_to(rule.path):
            around = profile.decide(step)
            if around.access is Access.WRITE and around.path != step and not around.by_name:
                kept.setdefault(step, structs.replace(rule, path=step))
    read_only = {path for path, rule in kept.items() if rule.access is Access.READ and os.path.isdir(path)}

    def is_covered(rule: Rule) -> bool:
        above = next((kept[parent] for parent in parents(rule.path) if parent in kept), None)
        return rule.access is Access.READ and above is not None and above.path in read_only

    return [rule for rule in kept.values() if not is_covered(rule)]


def _has_hooks(repository: Repository) -> bool:
    return any(os.access(f"{repository.hooks}/{event}", os.X_OK) for event in HOOK_EVENTS)


def _of_repository(places: Places, repository: Repository) -> Iterator[Rule]:
    if os.path.isfile(f"{repository.top}/.git"):
        yield _guard(f"{repository.top}/.git", "the file that tells your git where a repository is")
    yield from _in_git_folder(repository.common)
    yield from (_husky if repository.hooks.endswith("/.husky/_") else _hooks)(repository.hooks)
    listing = ask_git(places, repository.top, "config", "-z", "--list", "--show-origin") or b""
    fields, variables = os.fsdecode(listing).split("\0")[:-1], {"HOME": places.home}
    for origin, setting in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = setting.partition("\n")
        config = os.path.normpath(os.path.join(repository.top, origin.removeprefix("file:")))
        if origin.startswith("file:"):
            yield _config(config)
        if _INCLUDE.fullmatch(key):  # also one that does not exist, or apply, yet
            yield _config(places.expand(value, os.path.dirname(config)))
        elif re.fullmatch(NAMES_A_PROGRAM, key):
            for script in mentions.scripts_in(value, repository.top, variables):
                yield _guard(script, f"a script that your git runs for {key}")


def _in_git_folder(git_folder: str) -> Iterator[Rule]:
    """Also the git folders of its worktrees and submodules, at any depth."""
    yield from map(_config, (f"{git_folder}/config", f"{git_folder}/config.worktree"))
    yield _guard(f"{git_folder}/commondir", "the file that tells your git where its config is")
    yield from _hooks(f"{git_folder}/hooks")
    for kind in ("worktrees", "modules"):
        for folder, inner, names in os.walk(f"{git_folder}/{kind}"):
            if "HEAD" in names:
                inner.clear()
                yield from _in_git_folder(folder)


def _hooks(folder: str) -> Iterator[Rule]:
    yield _guard(folder, "your git's hooks")
    for hook in glob.glob(f"{glob.escape(folder)}/*"):
        if os.path.islink(hook):
            yield _guard(hook, f"your git's {os.path.basename(hook)} hook")


def _husky(generated: str) -> Iterator[Rule]:
    """Every `npm ci` writes these hooks again. They pass on to the scripts in the folder above."""
    yield from _hooks(os.path.dirname(generated))
    if os.path.isdir(generated) and os.path.realpath(generated) == generated:
        yield Rule(generated, Access.COPY, "what husky writes here stays the worker's own", about="your git's hooks")


def _others(places: Places, repository: Repository) -> Iterator[str]:
    """The work trees that `git status` looks into, and the repository's other ones."""
    index = ask_git(places, repository.top, "ls-files", "-z", "--stage") or b""
    for path in _GITLINK.findall(index):
        if os.path.lexists(f"{repository.top}/{os.fsdecode(path)}/.git"):
            yield f"{repository.top}/{os.fsdecode(path)}"
    for pointer in glob.glob(f"{glob.escape(repository.common)}/worktrees/*/gitdir"):
        yield os.path.dirname(_pointed_at(pointer))


def _belongs_together(places: Places, repository: Repository) -> bool:
    """A worker could have written a `.git` file that names any repository. A real worktree is named in return."""
    own = f"{repository.top}/.git"
    if repository.git_folder != repository.common:
        is_listed = os.path.dirname(repository.git_folder) == f"{repository.common}/worktrees"
        return is_listed and _pointed_at(f"{repository.git_folder}/gitdir") == own
    if repository.common == own and not os.path.islink(own):
        return True
    named = ask_git(places, "/", "config", "--file", f"{repository.common}/config", "core.worktree")  # a submodule
    return bool(named) and places.expand(os.fsdecode(named or b"").strip(), repository.common) == repository.top


def _pointed_at(pointer: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(pointer), mentions.text_of(pointer).strip()))


def _config(path: str) -> Rule:
    return structs.replace(_guard(path, "your git's config"), git_config=True)


def _guard(path: str, about: str) -> Rule:
    return Rule(path, Access.READ, _REASON, guard=True, stops_worker=True, about=about)
