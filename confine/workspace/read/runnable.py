"""Which of the files that a merge changes the user's own tools would run, without being asked to.

It starts from the inventory that guards a worker in place. A guard has to leave a worker room to work, and a merge only
asks for trust, so this goes further: to what those files mention, and to files that don't exist yet.
"""

import os
import re
from collections.abc import Iterator

from confine.agents import registry
from confine.model.paths import parents, within
from confine.policy import guards, runnable, trust
from confine.policy.git import NAMES_A_PROGRAM
from confine.policy.mentions import text_of, words_of
from confine.policy.places import Places, steps_to
from confine.workspace.git.entries import LINK
from confine.workspace.git.filters import LFS
from confine.workspace.git.repository import Repository
from confine.workspace.git.shadow import Shadow

_CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json", ".mcp.json")


def runnable_among(shadow: Shadow, paths: list[str], tree: str) -> set[str]:
    """`tree` is what the work tree would become. A path counts if it is such a file, lies in one, or leads to one."""
    if not paths:
        return set()
    names = {*_names_that_agents_load(shadow.places), *(name for kind in runnable.IN_A_PROJECT for name in kind.names)}
    found = set(filter(_at_any_depth(names).search, paths))
    repository = shadow.repository
    if repository is None or repository.bare:
        return found
    top = repository.top
    folders = {top, os.path.normpath(f"{top}/{shadow.checkout.subfolder}")}
    hooks = [hook for hook in _entries(repository.hooks) if not hook.endswith(".sample")]
    configured_hooks = repository.matching(r"hook\..*\.command").values()
    hooks += [path for command in configured_hooks for path in _files_named(repository, command, top)]
    found |= {path for path in paths if path.endswith(".gitattributes") and _lifts_a_filter(shadow, path, tree)}
    named = {
        *_inventory(repository, folders),
        *trust.files_in_use(repository.places),
        *(path for _, path in runnable.start_up_files(repository.places)),
        *(f"{folder}/{name}" for folder in folders for name in names),
        *_mentioned_for_git(repository, hooks),
        *_mentioned_for_claude(repository, folders),
    }
    steps = {step for path in named for step in steps_to(path)}
    inside = {os.path.relpath(step, top) for step in steps if within(step, top) and step != top}
    found |= _touching(paths, inside)
    return found | _touching(paths, set(_new_link_targets(shadow, tree, sorted(found))))


def _at_any_depth(names: set[str]) -> re.Pattern[str]:
    """The user may open any folder as a project. A link such as `.vscode` counts for what it would lead to."""
    whole = "|".join(map(re.escape, sorted(names)))
    leading = "|".join(sorted({re.escape(name.partition("/")[0]) for name in names}))
    return re.compile(rf"(?:\A|/)(?:(?:{whole})(?:/|\Z)|(?:{leading})\Z)", re.IGNORECASE)


def _names_that_agents_load(places: Places) -> set[str]:
    """Such as `.claude`."""
    paths = (rule.path for rule in registry.guards_in(places, os.devnull))
    return {os.path.basename(path) for path in paths if os.path.dirname(path) == os.devnull}


def _inventory(repository: Repository, folders: set[str]) -> Iterator[str]:
    places, top = repository.places, repository.top
    chosen = repository.matching(r"core\.hookspath").get("core.hookspath")
    hooks = places.expand(chosen, top) if chosen else f"{repository.common}/hooks"  # with its links unresolved
    layout = guards.Repository(top, repository.git_folder, repository.common, hooks)
    of_agents = (rule for folder in folders for rule in registry.guards_in(places, folder))
    yield from (rule.path for rule in guards.inventory(places, top, layout, of_agents, nested=False) if rule.guard)
    yield repository.hooks


def _lifts_a_filter(shadow: Shadow, path: str, tree: str) -> bool:
    """Without its filter, a file that the user encrypts would go into their next commit in the clear."""

    def rules(commit: str) -> set[str]:
        lines = (shadow.git.maybe("cat-file", "blob", f"{commit}:{path}") or "").splitlines()
        return {line.strip() for line in lines if re.search(r"\s[-!]?filter\b", line)}

    known = shadow.need_repository().filters
    if not known:
        return False
    before, after = rules(shadow.target()), rules(tree)
    only_adds = all(f"filter={LFS}" in line.split() and known == {LFS} for line in after - before)
    return bool(before - after) or not only_adds


def _touching(paths: list[str], places: set[str]) -> set[str]:
    """Those that are one of the places, lie in one, or lead to one. Case does not count, as it may not on the disk."""
    whole = {f"/{place.casefold()}" for place in places}
    leading = {parent for place in whole for parent in parents(place)}
    spelled = ((path, f"/{path.casefold()}") for path in paths)
    return {path for path, name in spelled if name in leading or not whole.isdisjoint((name, *parents(name)))}


def _mentioned_for_git(repository: Repository, hooks: list[str]) -> Iterator[str]:
    top = repository.top
    scripts = [*hooks, *(_entries(f"{top}/.husky") if hooks else [])]
    commands = [value for key, value in repository.settings if re.fullmatch(NAMES_A_PROGRAM, key)]
    yield from hooks
    for text in (*map(_script, scripts), *commands):
        yield from _files_named(repository, text, top)


def _mentioned_for_claude(repository: Repository, folders: set[str]) -> Iterator[str]:
    for folder in folders:
        yield from _entries(f"{folder}/.claude")  # a link there may lead to any file
        own = [f"{folder}/{name}" for name in _CLAUDE_SETTINGS]
        for settings in (*own, f"{repository.places.config}/settings.json"):
            text = re.sub(r'"(permissions)"\s*:\s*\{[^{}]*\}', "", _script(settings)).replace('\\"', "")
            yield from _files_named(repository, re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?", ".", text), folder)
    yield from _entries(repository.places.config)  # dotfiles, linked from this repository


def _files_named(repository: Repository, text: str, folder: str) -> Iterator[str]:
    """The files that a command or a script mentions. One that is yet to be made counts if it is spelled `./NAME`."""
    for word in set(words_of(text)):
        word = word.rstrip(",")
        candidates = {word, word.lstrip("/"), re.sub(r"^\$\w+/|^\$\{\w+\}/", "", word)}  # "$(git rev-parse …)/x"
        for path in (repository.places.expand(candidate, folder) for candidate in candidates if "\0" not in candidate):
            if os.path.isfile(path) or (word.startswith("./") and not os.path.isdir(path)):
                yield path


def _new_link_targets(shadow: Shadow, tree: str, paths: list[str]) -> Iterator[str]:
    git = shadow.git.using(GIT_LITERAL_PATHSPECS="1")
    for line in git.fields("ls-tree", "-z", tree, "--", *paths[:500]) if paths else []:
        summary, _, path = line.partition("\t")
        mode, _, blob = summary.split()
        if mode == LINK:
            yield os.path.normpath(os.path.join(os.path.dirname(path), git("cat-file", "blob", blob)))


def _entries(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in os.listdir(folder)] if os.path.isdir(folder) else []


def _script(path: str) -> str:
    return "\n".join(line for line in text_of(path).split("\n") if not line.lstrip().startswith("#"))
