"""What a worker takes of this machine."""

import os
from contextlib import suppress

from msgspec import structs

from confine.keeper import control
from confine.model.errors import CrewError
from confine.model.shown import Use
from confine.store.records import Record


def use_of(record: Record) -> Use:
    use, shape = Use(), record.spec().shape
    with suppress(CrewError):  # an earlier crew's keeper can't say
        response = control.ask(record.socket, control.Request("measure", record.name))
        use = response.use if response and response.use else use
    if shape:
        use = structs.replace(use, max_memory=shape.max_memory, max_processes=shape.max_processes)
    return structs.replace(use, disk=_size_of(record.private))


def _size_of(top: str) -> int:
    """A worker writes here, so no link is followed. Nor is a mount, which may be a gate that is being set up."""
    total, ahead = 0, [top]
    with suppress(OSError):
        device = os.lstat(top).st_dev
        while ahead:
            with suppress(OSError), os.scandir(ahead.pop()) as entries:
                for entry in entries:
                    with suppress(OSError):
                        found = entry.stat(follow_symlinks=False)
                        total += found.st_blocks * 512
                        if entry.is_dir(follow_symlinks=False) and found.st_dev == device:
                            ahead.append(entry.path)
    return total
