"""Asks git what a repository's config says, and tells the settings that run nothing from all the others."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable

from confine.policy.git import Setting, ask_git
from confine.policy.places import Places

_LONGEST_CONFIG = 2**20
_HARMLESS = re.compile(
    r"branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base)|remote\..+\.(fetch|prune|tagopt)"
    r"|submodule\.(active|.+\.(active|branch))|user\.(name|email)|init\.defaultbranch|lfs\.repositoryformatversion"
    r"|core\.(autocrlf|eol|filemode|ignorecase|symlinks|precomposeunicode|logallrefupdates|quotepath|longpaths)"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune|rerere\.enabled|merge\.conflictstyle"
    r"|rebase\.(autostash|autosquash|updaterefs)|gc\.auto|(advice|color|column)\..+|remote\..+\.gh-resolved"
    r"|diff\.(algorithm|renames|renamelimit|colormoved)|blame\.ignorerevsfile|http\.postbuffer|commit\.verbose"
    r"|core\.(safecrlf|whitespace|abbrev)|merge\.ff|fetch\.prunetags|rerere\.autoupdate|(branch|tag)\.sort|log\.date"
)
_LAYOUT = re.compile(r"core\.(repositoryformatversion|bare|worktree)|extensions\.(objectformat|refstorage)")
"""What `git init` and `git clone` write."""
_CHOOSES_REMOTE = re.compile(r"branch\..+\.(remote|pushremote)|remote\.pushdefault")
_URL = re.compile(r"(remote|submodule)\.(.+)\.url")
_HOOK = re.compile(
    r"pre-(applypatch|commit|merge-commit|rebase|push|auto-gc)|(applypatch|commit|prepare-commit)-msg"
    r"|post-(applypatch|commit|checkout|merge|rewrite|index-change)|reference-transaction"
)
_OVER_THE_NETWORK = re.compile(r"(https?|ssh|git)://\w|\w[\w.-]*@\w[\w.-]*:(?!:)")


def read(path: str) -> bytes | None:
    """A config file's bytes. None for anything but a regular file of a sane size."""
    if not os.path.isfile(path):
        return None
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            text = file.read(_LONGEST_CONFIG + 1)
    except OSError:
        return None
    return text if len(text) <= _LONGEST_CONFIG else None


def parse(places: Places, text: bytes | None) -> list[Setting] | None:
    listing = None if text is None else ask_git(places, "/", "config", "-z", "--list", "--file", "-", stdin=text)
    if listing is None:
        return None
    pairs = (entry.partition("\n") for entry in os.fsdecode(listing).split("\0")[:-1])
    return [(key, value) for key, _, value in pairs]


def is_harmless_change(before: list[Setting], after: list[Setting]) -> bool:
    """Whether the user's git would run nothing new. Pushing to a local folder counts, as that runs its hooks."""
    remotes = {key.removeprefix("remote.").removesuffix(".url") for key, _ in after if _is_remote_url(key)}

    def may_be_set(key: str, value: str) -> bool:
        if _CHOOSES_REMOTE.fullmatch(key):
            return value in remotes or value == "."  # git takes any other word for a path
        if _is_remote_url(key):
            return _OVER_THE_NETWORK.match(value) is not None
        return _HARMLESS.fullmatch(key) is not None or _is_plain_url(key, value)

    def may_go(key: str) -> bool:
        if _is_remote_url(key):
            return any(key == other for other, _ in after)
        return _may_change(key)

    added, removed = Counter(after) - Counter(before), Counter(before) - Counter(after)
    if not all(may_be_set(*setting) for setting in added) or not all(may_go(key) for key, _ in removed):
        return False
    # Of two values for one key the later wins, so the others must also keep their order.
    return _fixed_part(before) == _fixed_part(after)


def could_run_something(settings: list[Setting]) -> set[Setting]:
    """Those that a plain new repository would not have."""
    plain = (_HARMLESS, _LAYOUT, _CHOOSES_REMOTE)
    return {
        (key, value)
        for key, value in settings
        if not any(pattern.fullmatch(key) for pattern in plain) and not _is_plain_url(key, value)
    }


def _fixed_part(settings: list[Setting]) -> list[Setting]:
    return [setting for setting in settings if not _may_change(setting[0])]


def _may_change(key: str) -> bool:
    return any(pattern.fullmatch(key) for pattern in (_HARMLESS, _CHOOSES_REMOTE, _URL))


def _is_remote_url(key: str) -> bool:
    return key.startswith("remote.") and _URL.fullmatch(key) is not None


def _is_plain_url(key: str, value: str) -> bool:
    return _URL.fullmatch(key) is not None and "::" not in value and not value.startswith("-")


def of_user(places: Places, folder: str) -> list[Setting]:
    """The user's own settings, as they apply in this folder. A key that has no value means true."""
    listing = ask_git(places, folder if os.path.isdir(folder) else "/", "config", "-z", "--list", "--show-scope") or b""
    fields = os.fsdecode(listing).split("\0")[:-1]
    pairs = (entry.partition("\n") for scope, entry in zip(fields[::2], fields[1::2], strict=True) if scope == "global")
    return [(key, value if has_value else "true") for key, has_value, value in pairs]


def hooks_elsewhere(places: Places, folder: str) -> list[str]:
    """The hooks in a folder that a repository's own config names by its full path.

    A worker may have made that repository, so the setting gives only programs that really have a hook's name.
    """
    named = ask_git(places, folder, "config", "--local", "--includes", "--path", "core.hooksPath")
    hooks = os.fsdecode(named or b"").removesuffix("\n")
    if not os.path.isabs(hooks):
        return []
    found = (path for path in glob.glob(f"{glob.escape(hooks)}/*") if os.path.isfile(path) and os.access(path, os.X_OK))
    return [path for path in found if _HOOK.fullmatch(os.path.basename(os.path.realpath(path)))]


def render(settings: Iterable[Setting]) -> str:
    """The text of a config file. `git config` would take a process for each line."""
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        header = f"{section} {_quote(subsection)}" if subsection else section
        lines.append(f"[{header}]\n\t{name} = {_quote(value)}\n")
    return "".join(lines)


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
