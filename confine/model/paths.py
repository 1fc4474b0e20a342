"""Arithmetic on absolute paths. It never looks at the disk itself."""

import os
from collections.abc import Callable
from functools import lru_cache

MOST_LINKS = 40
"""As many as Linux follows in one path."""


class Resolved(str):
    """A link's target that is absolute and has no links of its own, as the kernel gives for a descriptor in /proc."""


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@lru_cache(2048)
def parents(path: str) -> tuple[str, ...]:
    """The folders above `path`, nearest first. One launch asks about the same few thousands of times."""
    found = []
    parent = os.path.dirname(path)
    while parent != path:
        found.append(parent)
        path, parent = parent, os.path.dirname(parent)
    return tuple(found)


def flattened(path: str) -> str:
    """A file name that stands for a whole path."""
    return path.replace("-", "--").replace("/", "-")[-200:]


def follow_links(
    path: str,
    read_link: Callable[[str], str],
    *,
    start: str = "/",
    follow_last: bool = True,
    before_going_up: Callable[[str], None] | None = None,
) -> tuple[str, list[str], bool]:
    """Walks a path from `start` as the kernel does. `read_link` gives a link's text, and nothing for any other name.

    Returns where the path ends, each link on the way, and whether a link in the last place had a slash at its end.
    A loop shows as more than `MOST_LINKS` links. `before_going_up` is given each folder that a `..` leaves.
    """
    done, ahead = start.rstrip("/"), path.rstrip("/").split("/")[::-1]
    links: list[str] = []
    ends_with_slash = False
    while ahead:
        step = ahead.pop()
        if step == "..":
            if before_going_up:
                before_going_up(done or "/")
            done = done.rpartition("/")[0]
        elif step not in ("", "."):
            done += "/" + step
            if len(links) > MOST_LINKS or not (ahead or follow_last) or not (target := read_link(done)):
                continue
            links.append(done)
            if isinstance(target, Resolved):
                done = target.rstrip("/")
                continue
            ends_with_slash |= not ahead and target.endswith(("/", "/."))
            done = "" if target.startswith("/") else done.rpartition("/")[0]
            ahead += (target.rstrip("/") or "/").split("/")[::-1]
    return done or "/", links, ends_with_slash
