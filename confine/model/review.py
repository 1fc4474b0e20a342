"""One worker's flags, and how far a person has got with them."""

from msgspec import Struct

from confine.model.events import Flag


class Review(Struct, frozen=True):
    flags: list[Flag]
    reviewed: set[int]
    """The ids of the flags that are marked as reviewed."""

    @property
    def unreviewed(self) -> list[Flag]:
        return [flag for flag in self.flags if not flag.routine and flag.id not in self.reviewed]
