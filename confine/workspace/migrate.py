"""The git part of `store/migrate.py`: makes a checkout of release 0.1.0 like today's.

That release borrowed the user's own objects, and kept no notes. Its worker could write all over the checkout's `.git`,
so nothing here follows a link that is found there.
"""

import os

from confine import files
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.no_links import entered, open_plain
from confine.policy import trust
from confine.policy.git import listing
from confine.policy.git_config import render
from confine.policy.places import Places
from confine.workspace.git import objects
from confine.workspace.git.checkout_paths import CheckoutPaths, read_text, write_text
from confine.workspace.git.entries import read_entries
from confine.workspace.git.settings import safety_settings
from confine.workspace.git.shadow import Shadow
from confine.workspace.read.snapshot import copy_index, reading_worker


def migrate(places: Places, checkout: Checkout, paths: CheckoutPaths) -> None:
    """Safe to do again. The worker's settings come last, since they are what marks a checkout as one of today's."""
    has_notes = os.path.exists(f"{paths.shadow}/notes.json")
    shadow = Shadow(places, checkout, paths)
    if not has_notes:
        merged = read_text(f"{paths.shadow}/refs/crew/merged").split()
        shadow.notes.handed = [(commit, commit) for commit in merged]
        shadow.save()
    repository = shadow.repository
    if repository:
        trust.note_repository(places, checkout.repository)
        objects.link_objects(repository, paths.alternates)
    elif not shadow.git.maybe("cat-file", "-t", checkout.base):  # 0.2.0 linked the objects when it first read one
        raise CrewError(f"The repository {checkout.repository} has been moved or removed.", "Put it back.")
    if repository and repository.is_partial and not repository.bare:
        _mark_what_was_left_out(shadow)
    _add_settings(paths, safety_settings(repository.settings if repository else []))
    _replace(paths, "commondir", ".\n")
    _replace(paths, "objects/info/alternates", f"{paths.alternates}/objects\n")
    write_text(paths.worker_settings, "")


def _mark_what_was_left_out(shadow: Shadow) -> None:
    """The files that a partial clone lacked have no mark in the index, so they would count as deleted."""
    paths, repository = shadow.paths, shadow.need_repository()
    copy_index(shadow, shadow.checkout.base)
    git = reading_worker(paths, shadow.in_folder(paths.folder, shadow.index)).using({"core.sparseCheckout": "false"})
    gone = {entry.path for entry in read_entries(git, "diff-files") if entry.status == "D"}
    left_out = gone & {line[2:] for line in repository.git.fields("ls-files", "-z", "-t") if line.startswith("S ")}
    if not left_out:
        return
    patterns = read_text(f"{repository.git_folder}/info/sparse-checkout")
    write_text(f"{paths.shadow}/info/sparse-checkout", patterns)
    _replace(paths, "info/sparse-checkout", patterns)
    _add_settings(paths, [("core.sparseCheckout", "true"), *repository.matching(r"core\.sparsecheckoutcone").items()])
    git("update-index", "--skip-worktree", "-z", "--stdin", stdin=listing(sorted(left_out)))
    _replace(paths, "index", read_text(shadow.index))


def _add_settings(paths: CheckoutPaths, settings: list[tuple[str, str]]) -> None:
    with open_plain(f"{paths.git_folder}/config") as file:
        config = os.fsdecode(file.read())
    if render(settings) not in config:
        _replace(paths, "config", f"{config}\n{render(settings)}")


def _replace(paths: CheckoutPaths, name: str, text: str) -> None:
    """No git runs in the checkout, so a lock there is left from a migration that was killed."""
    path = f"{paths.git_folder}/{name}"
    with entered(os.path.dirname(path), make_below=paths.git_folder):
        files.remove(f"{path}.lock")
    paths.write(name, text)
