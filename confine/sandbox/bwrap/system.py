"""What this Linux system lacks for a sandbox, and the exact fix."""

import os
import re
import shutil

from confine.model.errors import RUN_DOCTOR, Refused
from confine.policy import programs
from confine.policy.places import Places
from confine.sandbox.linux import procfs

_PACKAGES = {"bwrap": "bubblewrap", "fusermount3": "fuse3"}
_INSTALLERS = {
    "apt-get": "apt-get install",
    "dnf": "dnf install",
    "pacman": "pacman -S",
    "zypper": "zypper install",
    "apk": "apk add",
}
_SYS_ADMIN = 1 << 21
_CONTAINER_FIX = (
    "start a container with: --device /dev/fuse --cap-add SYS_ADMIN --security-opt seccomp=unconfined"
    " --security-opt systempaths=unconfined --security-opt apparmor=unconfined"
)
_APPARMOR_FIX = (
    "Let bubblewrap make them: printf 'abi <abi/4.0>,\\n"
    "profile bwrap {bwrap} flags=(unconfined) {{\\n  userns,\\n}}\\n'"
    " | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
)


def tool(places: Places, name: str) -> str:
    try:
        found = programs.find(places, name)
    except programs.Untrusted as error:
        raise Refused("sandbox_unavailable", error.reason, error.fix) from None
    if found is None:
        package = _PACKAGES[name]
        raise Refused("sandbox_unavailable", f"{package} is not installed (no {name}).", install_fix(package))
    return found


def check_tools(places: Places) -> None:
    release = os.uname().release
    if [int(part) for part in re.findall(r"\d+", release)[:2]] < [5, 11]:  # overlays in a user namespace
        raise Refused("sandbox_unavailable", f"Linux {release} is too old.", "Use Linux 5.11 or later, or WSL 2.")
    for name in _PACKAGES:
        tool(places, name)
    if not os.path.exists("/dev/fuse"):
        fix = f"Run: sudo modprobe fuse, or {_CONTAINER_FIX}"
        raise Refused("sandbox_unavailable", "FUSE is not available: there is no /dev/fuse.", fix)
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise Refused("sandbox_unavailable", "You may not open /dev/fuse.", "Run: sudo chmod 666 /dev/fuse")


def check_may_mount() -> None:
    """fusermount3 needs a capability that a container may not have, and gains it by being set-uid."""
    status = "/proc/self/status"
    could_gain = (procfs.field(status, b"CapBnd", 16) or 0) & _SYS_ADMIN and not procfs.field(status, b"NoNewPrivs")
    if not could_gain and not (procfs.field(status, b"CapEff", 16) or 0) & _SYS_ADMIN:
        raise fuse_failed("this process can't gain the right to mount")


def install_fix(package: str) -> str:
    if os.path.exists("/etc/NIXOS"):
        return f"Add {package} to environment.systemPackages."
    path = os.defpath + ":/sbin:/usr/sbin"
    command = next((command for tool, command in _INSTALLERS.items() if shutil.which(tool, path=path)), None)
    return f"Run: sudo {command} {package}" if command else f"Install {package} with your package manager."


def fuse_failed(complaint: str) -> Refused:
    fix = f"Set CREW_SANDBOX=landlock, which mounts nothing. For bubblewrap, {_CONTAINER_FIX}"
    return Refused("sandbox_unavailable", f"FUSE can't be mounted ({complaint}).", fix)


def bubblewrap_failed(complaint: str, bwrap: str, sysctl: str = "/proc/sys") -> Refused:
    def setting(name: str) -> str:
        try:
            with open(f"{sysctl}/{name}") as file:
                return file.read().strip()
        except OSError:
            return ""

    if not any(sign in complaint for sign in ("namespace", "uid map", "RTM_NEW", "mount proc", "make / slave")):
        return Refused("sandbox_unavailable", f"The sandbox did not start ({complaint}).", RUN_DOCTOR)
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        fix = _APPARMOR_FIX.format(bwrap=os.path.realpath(bwrap))
    elif setting("kernel/unprivileged_userns_clone") == "0":
        fix = "Run: sudo sysctl kernel.unprivileged_userns_clone=1"
    elif setting("user/max_user_namespaces") == "0":
        fix = "Run: sudo sysctl user.max_user_namespaces=15000"
    else:
        fix = f"Allow user namespaces, or {_CONTAINER_FIX}"
    return Refused("sandbox_unavailable", f"User namespaces are restricted here ({complaint}).", fix)
