"""Chooses the back end. Each is loaded only on a system that it can run on, and only if it is tried."""

import sys
from collections.abc import Callable, Iterator

from confine.model import guarantees
from confine.model.errors import Refused
from confine.policy.places import Places
from confine.sandbox.base import Backend


def _bubblewrap(places: Places) -> Backend:
    from confine.sandbox.bwrap.backend import BubblewrapBackend

    return BubblewrapBackend(places)


def _landlock(places: Places) -> Backend:
    from confine.sandbox.landlock.backend import LandlockBackend

    return LandlockBackend(places)


def _seatbelt(places: Places) -> Backend:
    from confine.sandbox.seatbelt.backend import SeatbeltBackend

    return SeatbeltBackend(places)


_BY_SYSTEM: dict[str, dict[str, Callable[[Places], Backend]]] = {
    "linux": {"bubblewrap": _bubblewrap, "landlock": _landlock},
    "darwin": {"seatbelt": _seatbelt},
}
"""Strongest first."""
_found_to_work: dict[frozenset[tuple[str, str]], str] = {}
"""By environment. Trying a back end starts a process, and a launch asks several times."""


def check_os() -> None:
    if sys.platform not in _BY_SYSTEM:
        windows = sys.platform in ("win32", "cygwin")
        reason = f"Workers can't be confined on {'Windows' if windows else sys.platform}."
        fix = "Run crew inside WSL 2: wsl --install" if windows else "Run crew on Linux or macOS."
        raise Refused("unsupported_os", reason, fix)


def backend(places: Places) -> Backend:
    """The one that CREW_SANDBOX names, or else the strongest that works. Raises Refused."""
    key = frozenset(places.env.items())
    if key not in _found_to_work:
        problems = []
        for name, outcome in trials(places):
            if not isinstance(outcome, Refused):
                _found_to_work[key] = name
                break
            problems.append(outcome)
        else:
            reason, fix = " ".join(p.reason for p in problems), " Or: ".join(p.fix for p in problems)
            raise Refused("sandbox_unavailable", reason, fix)
    return _BY_SYSTEM[sys.platform][_found_to_work[key]](places)


def trials(places: Places) -> Iterator[tuple[str, str | Refused]]:
    """Tries each back end that may be used, strongest first. Gives what was found to work, or why it does not."""
    check_os()
    offered, wanted = _BY_SYSTEM[sys.platform], places.env.get("CREW_SANDBOX")
    if wanted and wanted not in offered:
        fix = f"Unset CREW_SANDBOX, or set it to {' or '.join(offered)}."
        raise Refused("sandbox_unavailable", f"There is no back end {wanted!r} on this system.", fix)
    for name in [wanted] if wanted else offered:
        try:
            yield name, offered[name](places).probe()
        except Refused as problem:
            yield name, problem


def held(places: Places) -> guarantees.Guarantees:
    """What a worker's back end would hold. With none, nothing is lacking, so that the refusal names the real cause."""
    try:
        name = places.env.get("CREW_SANDBOX") or backend(places).name
    except Refused:
        name = ""
    return guarantees.OF.get(name, guarantees.Guarantees())


def sweep(places: Places, private: str) -> None:
    """With every back end, since the keeper may have had another than the caller."""
    for make in _BY_SYSTEM.get(sys.platform, {}).values():
        make(places).sweep(private)
