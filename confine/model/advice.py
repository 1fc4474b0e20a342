"""What a host says about why something is blocked or broken, and what would change that."""

from typing import Literal

from msgspec import Struct

from confine.model.shape import Shape


class Explanation(Struct, frozen=True):
    """The fields are those of `crew explain --json`."""

    path: str
    access: str
    rule: str
    reason: str
    profile: str
    fix: str | None


class Allowance(Struct, frozen=True):
    worker: str
    verb: Literal["read", "write to", "connect to", "start"]
    target: str
    shape: Shape
    creates: Literal["file", "folder"] | None = None

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"


class Diagnosis(Struct, frozen=True):
    check: str
    ok: bool
    detail: str
    fix: str | None = None
