"""What this Linux system lacks for Landlock, and the exact fix."""

import errno
import os
from collections.abc import Mapping

from confine.model.errors import RUN_DOCTOR, Refused
from confine.sandbox.landlock import ruleset
from confine.sandbox.linux import procfs, seccomp

_NEWER = "Use Linux 5.19 or later. Under WSL 2, run: wsl --update"
_FIXES = {
    errno.EOPNOTSUPP: "Add landlock to the kernel's lsm= boot parameter.",
    errno.EPERM: "Let the container make Landlock's calls, as Docker's default profile does from version 23.",
}
WSL_FIX = "Under WSL 2, set networkingMode=nat in .wslconfig. Elsewhere, run crew outside other seccomp supervisors."


def usable_abi(env: Mapping[str, str]) -> int:
    """The kernel's, or the lower one that CREW_LANDLOCK_ABI names. Raises Refused."""
    if not seccomp.knows_this_machine():
        raise _unavailable(f"Landlock is not supported on {os.uname().machine}.", "Use x86-64 or arm64.")
    try:
        abi = ruleset.kernel_abi()
    except OSError as error:
        raise _unavailable(
            f"There is no Landlock here ({error.strerror}).", _FIXES.get(error.errno or 0, _NEWER)
        ) from None
    held = env.get("CREW_LANDLOCK_ABI") or str(abi)
    if not held.isdecimal():
        raise _unavailable(f"CREW_LANDLOCK_ABI is {held!r}, which is not a number.", "Unset it.")
    abi = min(abi, int(held))
    if abi < ruleset.OLDEST:
        raise _unavailable(f"Landlock's ABI {abi} is too old.", _NEWER)
    if (procfs.number_in("/proc/sys/kernel/yama/ptrace_scope") or 0) >= 2:
        reason = "Yama keeps crew from seeing which paths a worker asks for."
        raise _unavailable(reason, "Run: sudo sysctl kernel.yama.ptrace_scope=1")
    return abi


def failed_to_start(complaint: str) -> Refused:
    fix = WSL_FIX if os.strerror(errno.EBUSY) in complaint else RUN_DOCTOR
    return Refused("self_test_failed", f"The sandbox did not start ({complaint}).", fix)


def _unavailable(reason: str, fix: str) -> Refused:
    return Refused("sandbox_unavailable", reason, fix)
