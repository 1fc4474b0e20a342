"""Chooses the back end. Each is loaded only on a system that it can run on."""

import sys
from collections.abc import Callable

from confine.model.errors import Refused
from confine.policy.places import Places
from confine.sandbox.base import Backend


def _bubblewrap(places: Places) -> Backend:
    from confine.sandbox.bwrap.backend import BubblewrapBackend

    return BubblewrapBackend(places)


def _seatbelt(places: Places) -> Backend:
    from confine.sandbox.seatbelt.backend import SeatbeltBackend

    return SeatbeltBackend(places)


_BY_SYSTEM: dict[str, dict[str, Callable[[Places], Backend]]] = {
    "linux": {"bubblewrap": _bubblewrap},
    "darwin": {"seatbelt": _seatbelt},
}
"""Strongest first."""


def check_os() -> None:
    if sys.platform not in _BY_SYSTEM:
        windows = sys.platform in ("win32", "cygwin")
        reason = f"Workers can't be confined on {'Windows' if windows else sys.platform}."
        fix = "Run crew inside WSL 2: wsl --install" if windows else "Run crew on Linux or macOS."
        raise Refused("unsupported_os", reason, fix)


def backend(places: Places) -> Backend:
    """The one that CREW_SANDBOX names, or else the strongest. Raises Refused."""
    check_os()
    offered = _BY_SYSTEM[sys.platform]
    name = places.env.get("CREW_SANDBOX") or next(iter(offered))
    if name not in offered:
        fix = f"Unset CREW_SANDBOX, or set it to {' or '.join(offered)}."
        raise Refused("sandbox_unavailable", f"There is no back end {name!r} on this system.", fix)
    return offered[name](places)


def sweep(places: Places, private: str) -> None:
    """With every back end, since the keeper may have had another than the caller."""
    for make in _BY_SYSTEM.get(sys.platform, {}).values():
        make(places).sweep(private)
