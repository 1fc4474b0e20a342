"""Tells data from source, and keeps git from reading data whole for a diff that would only name it.

git is given a short blob in place of each such one, through its replace refs. The diff still has the real names.
"""

import mimetypes
import os
import re

from confine.model.text import in_binary_units
from confine.policy.git import Git
from confine.workspace.git import blobs
from confine.workspace.git.checkout_paths import write_text
from confine.workspace.git.entries import read_entries
from confine.workspace.git.shadow import Shadow

_REFS = "refs/stand-ins/"
_SAMPLE = 2**16
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\udc80-\udcff]")
_HARMLESS = 2**20
"""A change of this size is cheap to read, whatever is in it."""
_LONGEST_TEXT = 64 * 2**20


def for_diff(shadow: Shadow, old: str, new: str, *paths: str) -> tuple[Git, set[str]]:
    """git for a diff between two trees, and the paths that are known to be data. It holds until the next call."""
    git = shadow.git.using(GIT_LITERAL_PATHSPECS="1")
    entries = read_entries(git, "diff-tree", "-r", old, new, "--", *paths)
    sizes = blobs.sizes(git, (blob for entry in entries for blob in (entry.old_blob, entry.blob)))
    if sum(sizes.values()) <= _HARMLESS:
        return git, set()
    binary, short = {blob for blob, size in sizes.items() if not size}, {}
    for blob, size, opening in blobs.openings(git, sizes, _SAMPLE):
        if b"\0" in opening and _is_binary(os.fsdecode(opening)):
            binary.add(blob)
        if size > _LONGEST_TEXT or (size > _HARMLESS and b"\0" in opening and _is_mostly_data(os.fsdecode(opening))):
            short[blob] = _start_of(blob, size, opening)
    sides = {entry.path: {entry.old_blob, entry.blob} & sizes.keys() for entry in entries}
    data = {path for path, both in sides.items() if both and both <= binary and not _is_named_as_source(path)}
    shown = {blob for path in sides.keys() - data for blob in sides[path]}
    short |= {blob: bytes(16) + blob.encode() for path in data for blob in sides[path] - shown if sizes[blob]}
    refs = (f"{blobs.store(shadow.objects, short[blob], blob)} {_REFS}{blob}\n" for blob in sorted(short))
    write_text(f"{shadow.paths.shadow}/packed-refs", "".join(refs))
    return git.replacing(_REFS), data


def _start_of(blob: str, size: int, opening: bytes) -> bytes:
    """For a file that may be run, such as a script with an archive at its end."""
    note = f"\nTHE REST OF THIS FILE IS NOT SHOWN: it has {in_binary_units(size)} (blob {blob[:12]}).\n"
    return opening.partition(b"\0")[0] + note.encode()


def is_data(name: str, sides: list[str]) -> bool:
    """Whether a file is no text, either before or after its change."""
    return not _is_named_as_source(name) and all(map(_is_binary, filter(None, sides)))


def _is_named_as_source(name: str) -> bool:
    kind = mimetypes.guess_type(name)[0] or ""
    return kind.startswith("text/") or kind.endswith(("script", "json", "xml", "sh"))


def _is_binary(content: str) -> bool:
    sample = content[:_SAMPLE]
    # A shell refuses a script with a NUL in its first line, and the formats of images and archives have one early.
    starts_as_data = bool(_NOT_TEXT.search(sample.partition("\n")[0])) or sample.startswith("%PDF-")
    return starts_as_data and not sample.startswith("#") and _is_mostly_data(sample)


def _is_mostly_data(sample: str) -> bool:
    return len(_NOT_TEXT.findall(sample)) * 10 > len(sample)
