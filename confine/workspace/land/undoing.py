"""Takes back the last landing in a work tree, by the same transaction that made it."""

import os
import tempfile

from msgspec import structs

from confine import files
from confine.model.changes import Undone, name_some
from confine.model.errors import CrewError, Mendable
from confine.policy.places import Places
from confine.workspace.git import messages, objects
from confine.workspace.git.checkout_paths import CheckoutPaths
from confine.workspace.git.filters import Drivers
from confine.workspace.git.repository import NotInRepository, Repository, unfinished_operation
from confine.workspace.git.shadow import Notes, Shadow
from confine.workspace.hooks.running import Hooks
from confine.workspace.hooks.stage import Sandbox
from confine.workspace.land import transaction
from confine.workspace.land.transaction import Intent, PastLanding


def undo(repository: Repository, sandbox: Sandbox | None) -> Undone:
    """The branch goes back to where it was. If the landing has been pushed or built on, a new commit reverts it.

    The user's hooks judge that commit, if there is a `sandbox` for them.
    """
    with transaction.exclusive(repository):
        landing = last_landing(repository)
        repository = _work_tree_with(repository, landing)
        head = repository.resolve(f"refs/heads/{landing.branch}") or ""
        if not repository.git.contains(head, landing.new):
            transaction.forget_landing(repository, landing.new)
            reason = f"{landing.branch} no longer has {landing.worker}'s landing, {landing.new[:12]}, as crew made it."
            raise CrewError(reason, "Take it back with git. The next crew undo is for the landing before it.")
        # The worker may be gone, and with it the shadow that the landing went through.
        with tempfile.TemporaryDirectory(dir=f"{repository.places.data}/landings") as scratch:
            paths = CheckoutPaths(*(f"{scratch}/{part}" for part in ("empty", "theirs", "alternates", "git")))
            checkout = structs.replace(landing.checkout, base=head, submodules=())
            shadow = Shadow(repository.places, checkout, paths, repository)
            must_stay = head != landing.new or _is_pushed(repository, landing)
            revert = _revert(shadow, landing, head, sandbox) if must_stay else None
            kept = None if revert or _is_still_in_its_checkout(landing) else f"refs/crew/undone/{landing.new[:12]}"
            if kept:
                repository.git("update-ref", kept, landing.new)
            intent = Intent(repository.top, landing.branch, head, revert or landing.old, undoes=landing.new)
            transaction.advance(repository, Drivers(shadow, head), intent, "crew undo")
    return Undone(landing.worker, landing.branch, revert, kept)


def repository_at(places: Places, folder: str) -> Repository:
    try:
        return Repository(places, folder)
    except NotInRepository:
        raise CrewError(f"{folder} is in no git repository.", "Run this where you merged.") from None


def last_landing(repository: Repository) -> PastLanding:
    """One on a branch that another work tree has checked out is that work tree's to take back."""
    landings, folders = transaction.past_landings(repository), repository.work_trees()
    theirs = set() if repository.bare else folders.keys() - {repository.branch()}
    if ours := [landing for landing in landings if landing.branch not in theirs]:
        return ours[-1]
    where = f"in {folders[landings[-1].branch]}" if landings else "where you merged"
    raise CrewError(f"crew has no landing to take back in {repository.top}.", f"Run this {where}.")


def _work_tree_with(repository: Repository, landing: PastLanding) -> Repository:
    if not repository.bare or repository.branch() != landing.branch:
        folder = repository.work_trees().get(landing.branch)
        if folder is None:
            reason = f"The last landing, {landing.worker}'s, went to {landing.branch}, which is not checked out."
            raise CrewError(reason, f"Switch to {landing.branch}, then run this again.")
        repository = Repository.at(repository.places, folder)
    if operation := unfinished_operation(repository.git_folder):
        raise CrewError(f"{repository.top} is in the middle of a git {operation}.", "Finish or abort it first.")
    return repository


def _is_pushed(repository: Repository, landing: PastLanding) -> bool:
    """Or tagged. The branch of the worker's own pull request does not count: it is not the user's history."""
    holders = repository.git(
        "for-each-ref", "--format=%(refname)", f"--contains={landing.new}", "refs/remotes", "refs/tags"
    )
    return any(not ref.endswith(f"/{landing.checkout.branch}") for ref in holders.split())


def _is_still_in_its_checkout(landing: PastLanding) -> bool:
    notes = files.load(f"{landing.shadow}/notes.json", Notes) if os.path.isdir(landing.shadow) else None
    return notes is not None and any(carrier == landing.new for _, carrier in notes.handed)


def _revert(shadow: Shadow, landing: PastLanding, head: str, sandbox: Sandbox | None) -> str:
    """Returns a commit on top of `head`, which the user's repository then has."""
    git, repository = shadow.git, shadow.need_repository()
    base = git.commit(f"{landing.new}^{{tree}}", [], "As it landed")
    ours, theirs = (git.commit(f"{commit}^{{tree}}", [base], "A side") for commit in (head, landing.old))
    tree, conflicts = Drivers(shadow, head).merge(ours, theirs)
    if conflicts:
        reason = f"Later commits change the same lines as {landing.worker}'s landing, in {name_some(conflicts)}."
        by_hand = f"git diff --binary {landing.new[:12]} {landing.old[:12]} | git apply --3way"
        raise CrewError(reason, f"Nothing was changed. To resolve that yourself: {by_hand}")
    subject = git("log", "-1", "--format=%s", landing.new)
    message = messages.of_revert(subject, landing.old, landing.new, landing.checkout.branch)
    try:
        commit = Hooks(shadow, sandbox).commit(tree, [head], message, landing.branch)
    except Mendable as refusal:  # no worker could mend a revert
        raise CrewError(refusal.reason, "Nothing was changed. To skip your hooks: crew undo --no-verify") from None
    objects.send(git, repository.git, [commit], repository.tips(), shadow.paths.shadow, "--strict")
    return commit
