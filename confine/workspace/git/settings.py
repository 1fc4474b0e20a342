"""A checkout's git settings.

There are two files. `.git/config` is what anybody's git reads there, and names no program. Hooks, filters and drivers
are in a second file, which only the worker's environment includes.
"""

import os
import re
import shutil
from urllib.parse import urlsplit

from confine.model.credentials import without_logins
from confine.model.paths import within
from confine.policy.git import Setting, hook_switches
from confine.policy.git_config import render
from confine.workspace.git.checkout_paths import CheckoutPaths, read_text, write_text
from confine.workspace.git.repository import Repository

CONVERSIONS = r"core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode)"
_INERT = (
    rf"{CONVERSIONS}|core\.(sparsecheckout|sparsecheckoutcone|whitespace|commentchar)|submodule\.active"
    r"|remote\..*\.(fetch|promisor|partialclonefilter|tagopt)|branch\..*\.(merge|rebase)|submodule\..*\.(active|branch)"
)
_ADDRESSES = r"(remote|submodule)\..*\.url|branch\..*\.remote"
_FOR_THE_WORKER = r"(merge|diff|rerere|rebase|pull|apply|blame)\..*|filter\..*\.(clean|smudge|process)"
_SECRETS = r"http\.(.*\.)?(extraheader|cookiefile)|credential\.(.*\.)?password"
_FIXED = {
    "core.bare": "false",
    "core.logAllRefUpdates": "true",
    # The user's own settings could otherwise name a hook or a monitor by a path in the work tree.
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "diff.ignoreSubmodules": "dirty",
    # crew reads the index as one file.
    "core.splitIndex": "false",
    "index.sparse": "false",
    # Signing needs keys, which the worker can't read.
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    # Without this, LFS would try to write to this file.
    "lfs.repositoryFormatVersion": "0",
}


def write_settings(repository: Repository, paths: CheckoutPaths) -> None:
    """Also fills the places that must exist for a sandbox to keep them read-only."""
    shared = [(key, value) for key, value in repository.settings if re.fullmatch(_INERT, key)]
    addresses = [(key, value) for key, value in repository.settings if re.fullmatch(_ADDRESSES, key)]
    shared += [(key, without_logins(url)) for key, url in addresses if "::" not in url.partition("/")[0]]
    shared += [*repository.identity.items(), *safety_settings(repository.settings)]
    config = f"{paths.git_folder}/config"
    write_text(config, read_text(config) + render(shared))
    write_text(f"{paths.git_folder}/commondir", ".\n")
    os.makedirs(f"{paths.git_folder}/hooks", exist_ok=True)

    own = {"diff.ignoreSubmodules": "untracked", **repository.matching(_FOR_THE_WORKER)}
    own["core.hooksPath"] = _hooks_for_worker(repository, paths)
    # A hook's `event` may have several values, and the user's own `enabled` must come last.
    hooks = [(key, "true") for key in hook_switches(repository.settings)]
    hooks += [pair for pair in repository.settings if pair[0].startswith("hook.")]
    write_text(paths.worker_settings, render([*own.items(), *hooks]))
    for name in ("info/exclude", "info/attributes"):
        write_text(f"{paths.git_folder}/{name}", read_text(f"{repository.common}/{name}"))
    if os.path.isdir(keys := f"{repository.git_folder}/git-crypt"):
        shutil.copytree(keys, f"{paths.git_folder}/git-crypt", symlinks=True)


def safety_settings(users: list[Setting]) -> list[Setting]:
    """What keeps the user's git from running a file of the worker's when it looks at the checkout."""
    return [*_FIXED.items(), *((key, "false") for key in hook_switches(users))]


def _hooks_for_worker(repository: Repository, paths: CheckoutPaths) -> str:
    """Where the worker's git finds the user's hooks."""
    if not within(repository.hooks, repository.common) and os.path.isdir(repository.hooks):
        inside = within(repository.hooks, repository.top)
        return os.path.relpath(repository.hooks, repository.top) if inside else repository.hooks
    chosen = repository.matching(r"core\.hookspath").get("core.hookspath", "/")
    if not chosen.startswith(("/", "~", ".git/")):  # the set-up line may yet make it
        return chosen
    copy = f"{paths.git_folder}/worker-hooks"
    if os.path.isdir(repository.hooks):
        shutil.copytree(repository.hooks, copy, symlinks=True, ignore=shutil.ignore_patterns("*.sample"))
    os.makedirs(copy, exist_ok=True)
    return copy


def files_with_credentials(repository: Repository) -> list[str]:
    """The repository's own config files that hold a remote's password or token."""
    fields = repository.git.fields("config", "--list", "-z", "--show-scope", "--show-origin")
    found = set()
    for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        key, _, value = setting.partition("\n")
        address = key.removeprefix("url.") if key.startswith("url.") else value
        in_helper = key.startswith("credential.") and "password=" in value
        if scope in ("local", "worktree") and (re.fullmatch(_SECRETS, key) or in_helper or _has_login(address)):
            found.add(os.path.normpath(os.path.join(repository.top, origin.removeprefix("file:"))))
    return sorted(found)


def _has_login(url: str) -> bool:
    try:
        return bool(urlsplit(url).netloc) and without_logins(url) != url
    except ValueError:
        return False
