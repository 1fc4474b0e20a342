"""Measures and moves folders that workers have written to."""

import os
from collections import Counter
from contextlib import suppress

from confine import files


def size_of(*tops: str) -> int:
    """What deleting them would free, so a file that has another name elsewhere counts for nothing.

    No link is followed. Nor is a mount, which may be a gate that is being set up.
    """
    total, names_seen = 0, Counter[int]()
    for top in filter(os.path.isdir, tops):
        with suppress(OSError):
            device, ahead = os.lstat(top).st_dev, [top]
            while ahead:
                with suppress(OSError), os.scandir(ahead.pop()) as entries:
                    for entry in entries:
                        with suppress(OSError):
                            found, is_folder = entry.stat(follow_symlinks=False), entry.is_dir(follow_symlinks=False)
                            if found.st_nlink > 1 and not is_folder:
                                names_seen[found.st_ino] += 1
                                if names_seen[found.st_ino] != found.st_nlink:
                                    continue
                            total += found.st_blocks * 512
                            if is_folder and found.st_dev == device:
                                ahead.append(entry.path)
    return total


def move(source: str, target: str) -> None:
    """A folder, in one step. Safe to do again: once the source is gone, nothing happens."""
    if os.path.lexists(source):
        files.make_private_folder(os.path.dirname(target))
        os.chmod(source, 0o700)  # a folder that can't be written to can't be given another parent
        os.rename(source, target)
