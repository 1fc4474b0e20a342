"""Assembles a seccomp filter from a short program for each system call."""

import errno
import os
import struct
from collections.abc import Iterable, Mapping

from confine.syscalls import NUMBERS

Instruction = tuple[int, int, int, int]
Program = list[Instruction]

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_X32, _FAST_OPEN = 0x40000000, 0x20000000

ALLOW: Program = [(_RETURN, 0, 0, 0x7FFF0000)]
NOTIFY: Program = [(_RETURN, 0, 0, 0x7FC00000)]


def knows_this_machine() -> bool:
    return os.uname().machine in _ARCHITECTURES


def fail(error: int) -> Program:
    return [(_RETURN, 0, 0, 0x00050000 | error)]


def if_any(argument: int, bits: int, then: Program, otherwise: Program = ALLOW) -> Program:
    return [_load(argument), (_IF_ANY_BIT, 0, len(then), bits), *then, *otherwise]


def if_among(
    argument: int, values: Iterable[int], then: Program, otherwise: Program = ALLOW, *, mask: int = 0xFFFFFFFF
) -> Program:
    tests = [step for value in values for step in ((_IF_EQUAL, 0, len(then), value), *then)]
    return [_load(argument), (_AND, 0, 0, mask), *tests, *otherwise]


def _if_null(argument: int, then: Program, otherwise: Program) -> Program:
    """For a pointer, of which both halves count."""
    high = [(_LOAD, 0, 0, 20 + 8 * argument), (_IF_EQUAL, 0, len(then), 0), *then]
    return [_load(argument), (_IF_EQUAL, 0, len(high), 0), *high, *otherwise]


def of_network() -> dict[str, Program]:
    """The calls that can name a destination. A fast open would connect with no `connect`."""
    no_fast_open = fail(errno.EOPNOTSUPP)
    return {
        "connect": NOTIFY,
        "listen": NOTIFY,
        "sendto": if_any(3, _FAST_OPEN, no_fast_open, _if_null(4, ALLOW, NOTIFY)),
        "sendmsg": if_any(2, _FAST_OPEN, no_fast_open, NOTIFY),
        "sendmmsg": if_any(3, _FAST_OPEN, no_fast_open, NOTIFY),
    }


def assemble(programs: Mapping[str, Program], *, foreign: Program) -> bytes:
    """`foreign` judges 32-bit calls, which have other numbers."""
    architecture = _ARCHITECTURES[os.uname().machine]
    whole = [(_LOAD, 0, 0, 4), (_IF_EQUAL, len(foreign), 0, architecture), *foreign]
    whole += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, len(foreign), _X32), *foreign]
    for name, program in programs.items():
        if name in NUMBERS:
            whole += [(_IF_EQUAL, 0, len(program), NUMBERS[name]), *program]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in (*whole, *ALLOW))


def _load(argument: int) -> Instruction:
    """Its low half, which is all that the kernel reads of an int."""
    return (_LOAD, 0, 0, 16 + 8 * argument)
