"""What each back end holds. `crew doctor`, the dashboard's Details and the manual all show this one table."""

from msgspec import Struct, structs


class Guarantees(Struct, frozen=True, kw_only=True):
    closes: bool = True
    flags: bool = True
    ends_everything: bool = True
    hides_processes: bool = True
    hides_details: bool = True
    closes_local_network: bool = True
    own_localhost: bool = True
    private_names: bool = True
    outlasts_git_attempts: bool = True
    nests: bool = True

    @property
    def lacking(self) -> list[str]:
        return [WORDS[name] for name, holds in structs.asdict(self).items() if not holds]


WORDS = {
    "closes": "conversations, secrets and your sockets closed",
    "flags": "blocked attempts flagged, for any user",
    "ends_everything": "nothing left after a kill or a keeper's death",
    "hides_processes": "hidden checks",
    "hides_details": "sizes and times of closed files hidden",
    "closes_local_network": "local and private addresses closed, and hosts recorded",
    "own_localhost": "its own localhost, so that workers can share a port",
    "private_names": "its own /tmp, and warm caches of any size",
    "outlasts_git_attempts": "work goes on after a try at your git's hooks",
    "nests": "nested sandboxes",
}
OF = {
    "bubblewrap": Guarantees(),
    "landlock": Guarantees(
        hides_details=False, own_localhost=False, private_names=False, outlasts_git_attempts=False, nests=False
    ),
    "seatbelt": Guarantees(
        flags=False,
        ends_everything=False,
        hides_processes=False,
        closes_local_network=False,
        own_localhost=False,
        private_names=False,
        nests=False,
    ),
}


def table() -> list[list[str]]:
    """A heading, then a row for each guarantee."""
    rows = [[words, *("yes" if getattr(held, name) else "no" for held in OF.values())] for name, words in WORDS.items()]
    return [["Guarantee", *OF], *rows]
