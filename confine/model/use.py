"""What a worker takes of the machine."""

from msgspec import Struct


class Use(Struct, frozen=True, omit_defaults=True):
    """At one moment. All but `disk` is zero for a worker that has no process."""

    cpu: float = 0.0
    """In cores, since it was last measured."""
    memory: int = 0
    processes: int = 0
    disk: int = 0
    """The bytes in its private places: temp files, its agent's state, and its changes to the home."""
    max_memory: int | None = None
    max_processes: int | None = None
