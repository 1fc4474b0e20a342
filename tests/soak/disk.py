"""A small disk in memory that can be filled. Mounting it takes root, in a mount namespace of the tests' own."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path


class Disk:
    def __init__(self):
        self.path = Path(tempfile.mkdtemp(prefix="crew-disk-", dir="/tmp"))
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g,mode=755", "none", self.path], check=True)
        self._filler = self.path / "filler"

    @property
    def is_full(self):
        return self._filler.exists()

    def fill(self, leaving):
        room = os.statvfs(self.path)
        with self._filler.open("wb") as filler:
            for reserve in range(leaving, 1 << 30, 1 << 16):  # a worker may be writing too
                with suppress(OSError):
                    os.posix_fallocate(filler.fileno(), 0, room.f_bavail * room.f_frsize - reserve)
                    break

    def free(self):
        self._filler.unlink(missing_ok=True)

    def close(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()
