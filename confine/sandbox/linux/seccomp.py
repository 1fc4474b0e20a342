"""Assembles a seccomp filter from a short program for each system call."""

import os
import struct
from collections.abc import Iterable, Mapping

Instruction = tuple[int, int, int, int]
Program = list[Instruction]
Numbers = tuple[int, int | None]
"""A call's number on x86-64, and on arm64."""

_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}  # column, audit arch, seccomp(2)
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_X32 = 0x40000000

ALLOW: Program = [(_RETURN, 0, 0, 0x7FFF0000)]
NOTIFY: Program = [(_RETURN, 0, 0, 0x7FC00000)]


def knows_this_machine() -> bool:
    return os.uname().machine in _MACHINES


def number(numbers: Numbers) -> int | None:
    return numbers[_MACHINES[os.uname().machine][0]]


def fail(error: int) -> Program:
    return [(_RETURN, 0, 0, 0x00050000 | error)]


def if_any(argument: int, bits: int, then: Program, otherwise: Program = ALLOW) -> Program:
    return [_load(argument), (_IF_ANY_BIT, 0, len(then), bits), *then, *otherwise]


def if_among(
    argument: int, values: Iterable[int], then: Program, otherwise: Program = ALLOW, *, mask: int = 0xFFFFFFFF
) -> Program:
    tests = [step for value in values for step in ((_IF_EQUAL, 0, len(then), value), *then)]
    return [_load(argument), (_AND, 0, 0, mask), *tests, *otherwise]


def assemble(programs: Mapping[Numbers, Program], *, foreign: Program) -> tuple[int, bytes]:
    """The number of seccomp(2), and the filter. `foreign` judges 32-bit calls, which have other numbers."""
    _, architecture, seccomp = _MACHINES[os.uname().machine]
    whole = [(_LOAD, 0, 0, 4), (_IF_EQUAL, len(foreign), 0, architecture), *foreign]
    whole += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, len(foreign), _X32), *foreign]
    for numbers, program in programs.items():
        call = number(numbers)
        if call is not None:
            whole += [(_IF_EQUAL, 0, len(program), call), *program]
    return seccomp, b"".join(struct.pack("HBBI", *instruction) for instruction in (*whole, *ALLOW))


def _load(argument: int) -> Instruction:
    """Its low half, which is all that the kernel reads of an int."""
    return (_LOAD, 0, 0, 16 + 8 * argument)
