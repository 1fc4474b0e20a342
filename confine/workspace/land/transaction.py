"""Moves the user's branch, index and files to a new commit, all of them or none.

Everything that can fail or take space is done first, in a folder inside git's own. Moving the branch is the one step
that decides. What is left after it is renames, which whoever comes next can finish.
"""

import hashlib
import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct, structs

from confine import files
from confine.locks import turn
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.policy.git import listing
from confine.policy.places import Places
from confine.workspace.git.checkout_paths import read_text
from confine.workspace.git.entries import ABSENT, SUBMODULE, Entry, between, stage
from confine.workspace.git.filters import Drivers
from confine.workspace.git.repository import NoRepository, Repository
from confine.workspace.land import staging

_INDEX_PATIENCE = 5.0
_MOST_REMEMBERED = 100
_STAGE = "crew-landing"


class PastLanding(Struct, frozen=True):
    """What `undo` needs to know."""

    worker: str
    branch: str
    old: str
    new: str
    checkout: Checkout
    shadow: str


class Intent(Struct, frozen=True):
    repository: str
    branch: str
    old: str
    new: str
    before: dict[str, str] = {}
    """How each file stood. One that the user has changed since is never replaced."""
    landing: PastLanding | None = None
    undoes: str | None = None
    """The new commit of the landing that this takes back."""


@contextmanager
def exclusive(repository: Repository) -> Iterator[None]:
    """This command's turn at a repository, with whatever an earlier one left finished."""
    path = _intent_path(repository.places, repository.common)
    with turn(_lock_path(path)):
        _settle(repository.places, path)
        yield


def past_landings(repository: Repository) -> list[PastLanding]:
    """Oldest first, without those that were taken back."""
    return files.load(_landings_path(repository), list[PastLanding]) or []


def forget_landing(repository: Repository, new: str | None, *instead: PastLanding) -> None:
    kept = [*(landing for landing in past_landings(repository) if landing.new != new), *instead]
    files.make_private_folder(os.path.dirname(_landings_path(repository)))
    files.save(_landings_path(repository), kept[-_MOST_REMEMBERED:])


def finish_landings(places: Places) -> None:
    folder = f"{places.data}/unfinished"
    for name in os.listdir(folder) if os.path.isdir(folder) else []:
        if name.endswith(".landing"):
            with turn(_lock_path(f"{folder}/{name}")):
                _settle(places, f"{folder}/{name}")


def advance(repository: Repository, drivers: Drivers, intent: Intent, why: str) -> None:
    """Call this within `exclusive`, once the repository has the objects of the new commit."""
    places, path = repository.places, _intent_path(repository.places, repository.common)
    files.make_private_folder(os.path.dirname(path))
    try:
        files.save(path, intent)
        if not repository.bare:
            files.remove(_stage(repository))
            _lock_index(repository)
            before = staging.prepare(repository, drivers, intent.old, intent.new, _stage(repository))
            files.save(path, structs.replace(intent, before=before))
        if repository.branch() != intent.branch:
            raise CrewError(f"{repository.top} has just left {intent.branch}.", "Nothing was changed. Merge again.")
        with _undisturbed():
            ref = f"refs/heads/{intent.branch}"
            repository.git("update-ref", "-m", why, ref, intent.new, intent.old, detached=True)
            _settle(places, path)
    finally:
        _settle(places, path)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Ctrl+C, or a closed terminal, takes effect afterwards."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@_undisturbed()
def _settle(places: Places, path: str) -> None:
    """Finish a landing whose branch has moved, and take back one whose branch has not. Safe to do again."""
    intent = files.load(path, Intent)
    if intent is not None:
        try:
            repository = Repository.at(places, intent.repository)
        except NoRepository:
            return  # it may come back
        _drop_ref_locks(repository, intent)
        if not repository.bare:
            has_moved = repository.branch() == intent.branch and repository.resolve("HEAD") == intent.new
            if has_moved and os.path.exists(f"{_stage(repository)}/index"):
                _finish(repository, intent)
            if _holds_index(repository):
                os.unlink(f"{repository.git_folder}/index.lock")
            files.remove(_stage(repository))
        if repository.resolve(f"refs/heads/{intent.branch}") == intent.new:
            forget_landing(repository, intent.undoes or intent.new, *filter(None, [intent.landing]))
    files.remove(path)


def _finish(repository: Repository, intent: Intent) -> None:
    index = f"{_stage(repository)}/index"
    git = repository.git.using(GIT_INDEX_FILE=index)
    changed = between(git, intent.old, intent.new)
    try:
        files.remove(f"{index}.lock")
        if not _holds_index(repository):  # the user has removed the lock, and may have staged something since
            _lock_index(repository)
            _restage(repository, changed)
        _place_files(repository.top, f"{_stage(repository)}/files", changed, intent.before)
        git.run("update-index", "-q", "--ignore-submodules", "--refresh")  # only saves the user's git some time
        os.replace(index, f"{repository.git_folder}/index")
    except OSError as error:
        reason = f"{intent.branch} has the work, but its files are not all in place: {CrewError.of(error).reason}"
        raise CrewError(reason, "Mend that. The next crew command finishes the merge.") from None


def _restage(repository: Repository, changed: list[Entry]) -> None:
    index = f"{_stage(repository)}/index"
    git = repository.git.using(GIT_INDEX_FILE=index)
    sparse = [line[2:] for line in git.fields("ls-files", "-z", "-t") if line.startswith("S ")]
    shutil.copy2(f"{repository.git_folder}/index", f"{index}.new")
    git = git.using(GIT_INDEX_FILE=f"{index}.new")
    stage(git, changed)
    git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=listing(sparse))
    os.replace(f"{index}.new", index)


def _place_files(top: str, ready: str, changed: list[Entry], before: dict[str, str]) -> None:
    def is_untouched(path: str) -> bool:
        parent = os.path.dirname(f"{top}/{path}")
        return os.path.realpath(parent) == parent and staging.version(f"{top}/{path}") in ("", before.get(path))

    for entry in changed:
        if entry.mode in (ABSENT, SUBMODULE) and entry.old_mode != entry.mode and is_untouched(entry.path):
            _delete(top, entry.path)
    for entry in changed:
        source, target = f"{ready}/{entry.path}", f"{top}/{entry.path}"
        parent = os.path.dirname(source)
        if entry.mode == ABSENT or os.path.realpath(parent) != parent or not os.path.lexists(source):
            continue
        if is_untouched(entry.path):
            os.makedirs(target if entry.mode == SUBMODULE else os.path.dirname(target), exist_ok=True)
            if entry.mode != SUBMODULE:
                _move(source, target)


def _delete(top: str, path: str) -> None:
    if staging.version(f"{top}/{path}"):
        os.unlink(f"{top}/{path}")
    while path:  # and the folders that are empty now, as git does
        with suppress(OSError):
            if f"{top}/{path}" != os.getcwd():
                os.rmdir(f"{top}/{path}")
        path = os.path.dirname(path)


def _move(source: str, target: str) -> None:
    if os.path.isdir(target) and not os.path.islink(target):
        for folder, _, _ in os.walk(target, topdown=False):
            os.rmdir(folder)
    if os.lstat(source).st_dev == os.stat(os.path.dirname(target)).st_dev:
        with suppress(OSError):  # a bind mount looks like one file system, and is not
            os.replace(source, target)
            return
    draft = f"{os.path.dirname(target)}/.crew-landing"
    files.remove(draft)
    shutil.copy2(source, draft, follow_symlinks=False)
    os.replace(draft, target)
    os.unlink(source)


def _lock_index(repository: Repository) -> None:
    """Take git's own lock, so that no git of the user's sees or commits half of the work."""
    lock, deadline = f"{repository.git_folder}/index.lock", time.monotonic() + _INDEX_PATIENCE
    os.makedirs(_stage(repository), exist_ok=True)
    while True:
        with suppress(FileExistsError):
            os.symlink(_STAGE, lock)  # made in one step, and known afterwards to be crew's
            return
        if time.monotonic() > deadline:
            raise CrewError(f"Another git is at work in {repository.top}.", f"Let it end. If it died, remove {lock}.")
        time.sleep(0.05)


def _holds_index(repository: Repository) -> bool:
    lock = f"{repository.git_folder}/index.lock"
    return os.path.islink(lock) and os.readlink(lock) == _STAGE


def _drop_ref_locks(repository: Repository, intent: Intent) -> None:
    """Those of a `git update-ref` that was killed. The new commit's name shows that they are crew's."""
    lock, head_lock = f"{repository.common}/refs/heads/{intent.branch}.lock", f"{repository.git_folder}/HEAD.lock"
    if read_text(lock).strip() == intent.new:
        if os.path.isfile(head_lock) and not read_text(head_lock):
            os.unlink(head_lock)
        os.unlink(lock)


def _stage(repository: Repository) -> str:
    return f"{repository.git_folder}/{_STAGE}"


def _intent_path(places: Places, common: str) -> str:
    return f"{places.data}/unfinished/{hashlib.sha256(os.fsencode(common)).hexdigest()[:32]}.landing"


def _landings_path(repository: Repository) -> str:
    name = os.path.basename(_intent_path(repository.places, repository.common))
    return f"{repository.places.data}/landings/{name}.json"


def _lock_path(intent_path: str) -> str:
    folder, name = os.path.split(intent_path)
    return f"{os.path.dirname(folder)}/turns/{name}"
