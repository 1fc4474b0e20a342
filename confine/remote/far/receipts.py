"""Keeps the answer to each call that changed something, so that a client may ask again after a cut."""

import fcntl
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress

from confine import files
from confine.model.errors import CrewError
from confine.policy.places import Places
from confine.store.records import Store

_KEPT_SECONDS = 24 * 3600
_BEGUN = b"?"


class Receipts:
    def __init__(self, places: Places) -> None:
        self._places = places

    def once(self, token: str, carry_out: Callable[[], tuple[int, bytes]]) -> tuple[int, bytes]:
        """If an earlier connection's server is still at it, this waits for that."""
        path = short_lived(self._places, "receipts", token)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as receipt:
            fcntl.flock(receipt, fcntl.LOCK_EX)
            earlier = receipt.read()
            if earlier.endswith(b"\n"):
                return earlier[1], earlier[2:-1]
            if earlier:
                raise CrewError("crew was stopped while it was carrying this out.", "See how it stands: crew list")
            with suppress(OSError):  # on a full disk, a kill or a removal must still work
                receipt.write(_BEGUN)
            kind, body = carry_out()
            with suppress(OSError):
                receipt.write(bytes([kind]) + body + b"\n")
            return kind, body


def short_lived(places: Places, folder: str, token: str) -> str:
    """The path of a file in the data folder that goes after a day."""
    if not re.fullmatch("[0-9a-f]{32}", token):
        raise CrewError("A request is malformed.", "Run the same release of crew on both machines.")
    parent = f"{places.data}/{folder}"
    if not os.path.exists(f"{parent}/{token}"):
        Store(places).create()
        files.make_private_folder(parent)
        for entry in os.scandir(parent):
            with suppress(OSError):
                if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    os.unlink(entry.path)
    return f"{parent}/{token}"
