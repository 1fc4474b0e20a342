"""What a client needs to know about a host's machine, to read and write its paths as a person does."""

import os

from msgspec import Struct

from confine.model.paths import within


class Machine(Struct, frozen=True):
    home: str
    projects: str
    """Where Claude keeps its conversations."""

    def expand(self, written: str, relative_to: str) -> str:
        first, slash, rest = written.partition("/")
        path = self.home + slash + rest if first == "~" else written
        return os.path.normpath(os.path.join(relative_to, path))

    def abbreviate(self, path: str) -> str:
        if self.home == "/" or not within(path, self.home):
            return path
        return "~" + path.removeprefix(self.home)
