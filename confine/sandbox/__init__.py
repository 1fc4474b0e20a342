"""Enforces a profile with the operating system's own sandbox, and reports what it blocks."""

import os
import sys
from typing import TYPE_CHECKING

from confine.model.errors import Refused

if TYPE_CHECKING:
    from confine.sandbox.base import Sandbox

ENTRY = os.path.join(os.path.dirname(os.path.realpath(__file__)), "entry.py")


def check_os() -> None:
    if sys.platform not in ("linux", "darwin"):
        windows = sys.platform in ("win32", "cygwin")
        reason = f"Workers can't be confined on {'Windows' if windows else sys.platform}."
        fix = "Run crew inside WSL 2: wsl --install" if windows else "Run crew on Linux or macOS."
        raise Refused("unsupported_os", reason, fix)


def back_end() -> "type[Sandbox]":
    check_os()
    if sys.platform == "darwin":
        from confine.sandbox.seatbelt.sandbox import SeatbeltSandbox

        return SeatbeltSandbox
    from confine.sandbox.bwrap.sandbox import LinuxSandbox

    return LinuxSandbox
