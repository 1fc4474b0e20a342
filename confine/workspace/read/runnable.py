"""Which files of the user's work tree their git or their Claude would run, without being asked to."""

import os
import re
from collections.abc import Iterator

from confine.model.paths import within
from confine.policy import trust
from confine.policy.git import NAMES_A_PROGRAM, words_of
from confine.policy.places import steps_to
from confine.workspace.git.entries import LINK
from confine.workspace.git.filters import LFS
from confine.workspace.git.repository import Repository
from confine.workspace.git.shadow import Shadow

_CLAUDE = re.compile(r"(.*/)?(\.claude(/.*)?|\.mcp\.json)", re.IGNORECASE | re.DOTALL)
_CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json", ".mcp.json")
_HOOK_MANAGERS = re.compile(r"\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.(ya?ml|toml|json)|\.husky/.*", re.DOTALL)
"""Their hooks only pass on to what these files say."""
_CONFINES_WORKERS = re.compile(r"(.*/)?(\.crew/profiles(/.*)?|crew\.toml)", re.IGNORECASE | re.DOTALL)
_LONGEST_SCRIPT = 2**18


def runnable_among(shadow: Shadow, paths: list[str], tree: str) -> set[str]:
    """`tree` is what the work tree would become. A path counts if it is such a file, lies in one, or leads to one."""
    found = {path for path in paths if _CLAUDE.fullmatch(path)}
    repository = shadow.repository
    if not paths or repository is None or repository.bare:
        return found
    found |= {path for path in paths if path.endswith(".gitattributes") and _lifts_a_filter(shadow, path, tree)}
    top = repository.top
    hooks = [hook for hook in _entries(repository.hooks) if not hook.endswith(".sample")]
    for command in repository.matching(r"hook\..*\.command").values():
        hooks += _files_named(repository, command, top)
    if hooks or repository.matching(r"hook\..*\.command"):
        found |= {path for path in paths if _HOOK_MANAGERS.fullmatch(path)}
    found |= {path for path in paths if _CONFINES_WORKERS.fullmatch(path)}
    named = {
        *trust.files_in_use(repository.places),
        *_git_files(repository, hooks),
        *_claude_files(repository, shadow.checkout.subfolder),
    }
    steps = {step for path in named for step in steps_to(path)}
    inside = {os.path.relpath(step, top) for step in steps if within(step, top) and step != top}
    inside |= set(_new_link_targets(shadow, tree, [path for path in paths if path in found or _touches(path, inside)]))
    return found | {path for path in paths if _touches(path, inside)}


def _lifts_a_filter(shadow: Shadow, path: str, tree: str) -> bool:
    """The user's next commit would then store as it is a file that they encrypt."""

    def rules(commit: str) -> set[str]:
        lines = (shadow.git.maybe("cat-file", "blob", f"{commit}:{path}") or "").splitlines()
        return {line.strip() for line in lines if re.search(r"\s[-!]?filter\b", line)}

    known = shadow.need_repository().filters
    if not known:
        return False
    before, after = rules(shadow.target()), rules(tree)
    only_adds = all(f"filter={LFS}" in line.split() and known == {LFS} for line in after - before)
    return bool(before - after) or not only_adds


def _touches(path: str, places: set[str]) -> bool:
    path = path.casefold()  # as the disk may
    return any(within(path, place.casefold()) or within(place.casefold(), path) for place in places)


def _git_files(repository: Repository, hooks: list[str]) -> Iterator[str]:
    top, expand = repository.top, repository.places.expand
    chosen = repository.matching(r"core\.hookspath").get("core.hookspath")
    yield from (repository.hooks, *hooks, *([expand(chosen, top)] if chosen else []))
    for hook in hooks:
        yield from _files_named(repository, _script(hook), top)
    for script in _entries(f"{top}/.husky") if hooks else []:
        yield from _files_named(repository, _script(script), top)
    fields = repository.git.fields("config", "--list", "-z", "--show-origin")
    for origin, setting in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = setting.partition("\n")
        config = os.path.join(top, origin.removeprefix("file:"))
        yield config
        if re.fullmatch(r"include(if\..*)?\.path", key):  # also one that does not exist yet
            yield expand(value, os.path.dirname(config))
        elif re.fullmatch(NAMES_A_PROGRAM, key):
            yield from _files_named(repository, value, top)


def _claude_files(repository: Repository, subfolder: str) -> Iterator[str]:
    for folder in {repository.top, os.path.normpath(f"{repository.top}/{subfolder}")}:
        yield from (f"{folder}/.claude", *_entries(f"{folder}/.claude"), *_entries(f"{folder}/.claude/hooks"))
        own = [f"{folder}/{name}" for name in _CLAUDE_SETTINGS]
        for settings in (*own, f"{repository.places.config}/settings.json"):
            yield settings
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
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        lines = os.fsdecode(file.read(_LONGEST_SCRIPT)).split("\n")
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))
