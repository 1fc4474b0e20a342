"""Finds the user's instructions that lie outside an agent's own folder: above the project, or behind a link."""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator

from confine.agents.base import Setting
from confine.model.paths import parents, within
from confine.policy import mentions, trust
from confine.policy.places import Places

_MOST_FILES = 200
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+)")


def above(setting: Setting, names: Iterable[str]) -> Iterator[str]:
    """The files of these names in the folders above the user's. A checkout has its own copy of the repository's."""
    spec = setting.spec
    start = spec.checkout.repository if spec.checkout else setting.folder
    for path in (f"{folder.rstrip('/')}/{name}" for folder in parents(start) for name in names):
        if os.path.isfile(path) and (not os.path.islink(path) or os.path.realpath(path).endswith(".md")):
            yield path


def imported(setting: Setting, sources: Iterable[str]) -> set[str]:
    """What `@path` lines lead to. Those in a file that a worker could have written open nothing."""
    places, found, ahead = setting.places, set[str](), list(sources)
    in_place = [] if setting.spec.wants_checkout else [setting.folder]
    while ahead and len(found) < _MOST_FILES:
        source = ahead.pop()
        words = _IMPORT.findall(mentions.text_of(source))
        if not words or (trust.workers_could_edit(places, source, in_place) and not within(source, places.config)):
            continue
        for folder in {os.path.dirname(source), os.path.dirname(os.path.realpath(source))}:
            targets = {places.expand(word.replace("\\ ", " ").partition("#")[0], folder) for word in words}
            new = [target for target in targets - found if os.path.isfile(target)]
            found.update(new)
            ahead += new
    return found


def links_in(folder: str) -> Iterator[str]:
    """The links in a folder of skills, commands or the like that lead to such a thing, and not to any other place."""
    for path in glob.glob(f"{glob.escape(folder)}/*"):
        is_prose = os.path.isfile(path) and os.path.realpath(path).endswith((".md", ".toml", ".rules"))
        if os.path.islink(path) and (is_prose or os.path.isfile(f"{path}/SKILL.md")):
            yield path


def behind_linked_folders(places: Places, folder: str) -> Iterator[str]:
    """A link to a folder of commands or rules gives the Markdown in it, and nothing else that is there."""
    for path in glob.glob(f"{glob.escape(folder)}/*"):
        if os.path.islink(path) and os.path.isdir(path) and not within(places.home, os.path.realpath(path)):
            for depth in ("*.md", "*/*.md"):
                pages = glob.glob(f"{glob.escape(os.path.realpath(path))}/{depth}")[:_MOST_FILES]
                yield from (page for page in pages if not os.path.islink(page))


def copy_once(source: str, target: str) -> None:
    """Gives a worker its own copy of one of the user's files or folders, unless it has something of that name."""
    if os.path.lexists(target):
        return
    if os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True)
        for name in os.listdir(source):  # without mounts the copy lies elsewhere, where a relative link leads nowhere
            if not within(real := os.path.realpath(f"{source}/{name}"), os.path.realpath(source)):
                os.unlink(f"{target}/{name}")
                os.symlink(real, f"{target}/{name}")
    elif os.path.isfile(source):
        shutil.copy2(source, target)
