"""A worker's own repository. It borrows the user's objects, read-only, and shares nothing else with it."""

import os
import shutil

from confine import files
from confine.model.errors import CrewError, Refused
from confine.model.spec import Checkout
from confine.policy import trust
from confine.policy.places import Places
from confine.workspace.git import Git


def find_repository(places: Places, folder: str, name: str) -> Checkout:
    """What a checkout made from `folder` would start from."""
    try:
        git = Git(places, folder, own_config=True)
        found = git.maybe(
            "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-path", "objects", "HEAD^{commit}"
        )
    except CrewError as error:
        raise Refused("checkout_failed", error.reason, error.fix, folder) from None
    if found is None:
        reason = f"{folder} is not in a git repository that has a commit."
        raise Refused("checkout_failed", reason, "Commit something there, or leave out --checkout.", folder)
    repository, objects, base = found.split("\n")
    if os.path.lexists(path := f"{places.checkouts}/{name}") and name:
        raise Refused("checkout_failed", f"{path} is in the way.", "Move it away, or choose another name.", path)
    return Checkout(repository, os.path.realpath(objects), f"crew/{name}", base)


def create_checkout(places: Places, folder: str, name: str) -> tuple[str, Checkout]:
    checkout = find_repository(places, folder, name)
    trust.note_repository(places, checkout.repository)
    files.make_private_folder(path := f"{places.checkouts}/{name}")
    try:
        init_borrowing(places, checkout, f"{path}/.git", [checkout.objects])
        git = Git(places, path)
        user, email = Git(places, folder, own_config=True).identity()
        # Signing would need keys, which the worker can't read.
        settings = {"core.bare": "false", "user.name": user, "user.email": email, "commit.gpgSign": "false"}
        for key, value in settings.items():
            git("config", key, value)
        os.makedirs(f"{path}/.git/hooks", exist_ok=True)  # so that it can be mounted read-only
        git("checkout", "-q", "-b", checkout.branch, checkout.base)
    except CrewError as error:
        files.remove(path)
        raise Refused("checkout_failed", error.reason, error.fix, folder) from None
    return path, checkout


def init_borrowing(places: Places, checkout: Checkout, git_folder: str, lenders: list[str]) -> None:
    """Make a bare repository that reads its objects from others."""
    object_format = "sha256" if len(checkout.base) == 64 else "sha1"
    Git(places, "/")("init", "-q", "--bare", "--template=", f"--object-format={object_format}", git_folder)
    with open(f"{git_folder}/objects/info/alternates", "wb") as alternates:
        alternates.write(os.fsencode("\n".join(lenders) + "\n"))
    if os.path.isfile(shallow := f"{os.path.dirname(checkout.objects)}/shallow"):
        shutil.copyfile(shallow, f"{git_folder}/shallow")
