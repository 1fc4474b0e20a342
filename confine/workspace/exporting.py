"""Makes a fresh copy of the work as it would land, with none of the worker's ignored files."""

import os
import shutil
import stat

from confine import files
from confine.workspace import project
from confine.workspace.checkout import write_files
from confine.workspace.site import write_text
from confine.workspace.work import Work


def export(work: Work, folder: str) -> None:
    """The worker must have ended. The copy gets the files that the checkout was brought, from the user's folder."""
    _write(work, folder)
    start = os.path.normpath(f"{folder}/{work.shadow.checkout.subfolder}")
    if os.path.realpath(start) == start and not os.path.lexists(start):
        os.makedirs(start)
    theirs = work.shadow.site.git_folder
    shutil.copytree(theirs, f"{folder}/.git", symlinks=True, ignore=_not_files)


def _write(work: Work, folder: str) -> None:
    shadow = work.shadow
    index = f"{shadow.index}.copy"
    for leftover in (index, f"{index}.lock"):
        files.remove(leftover)
    os.makedirs(folder, exist_ok=True)
    write_files(shadow, work.snapshot.whole_tree, folder, index)
    project.bring(shadow.checkout.parcel or shadow.checkout.repository, shadow.notes.brought, folder, lambda _: True)
    for path, inner in work.submodules.items():
        place = f"{folder}/{path}"
        if os.path.realpath(place) == place and os.path.isdir(place) and not os.listdir(place):
            _write(inner, place)
            site = inner.shadow.site
            write_text(f"{place}/.git", f"gitdir: {os.path.relpath(site.git_folder, site.folder)}\n")


def _not_files(folder: str, names: list[str]) -> list[str]:
    kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return [name for name in names if stat.S_IFMT(os.lstat(f"{folder}/{name}").st_mode) not in kinds]
