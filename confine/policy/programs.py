"""Which programs crew may run outside a sandbox: none from a place that any worker could write to."""

import os
import shutil

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.policy import trust
from confine.policy.places import SET_ASIDE, Places, steps_to

_LOADER_VARIABLES = ("PYTHON", "LD_", "DYLD_", "NODE_OPTIONS", "NODE_PATH", "FUSE_LIBRARY_", "GCONV_PATH", "BASH_ENV")
"""Variables that start like this make a program load other code."""
_RUN_INDIRECTLY = ("sh", "bash", "env", "git", "git-lfs", "git-crypt", "ssh", "ssh-keygen", "gpg", "node", "python3")
"""What the programs and libraries that crew uses look up on PATH for themselves."""
_LOADER_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "FUSE_LIBRARY_PATH")
"""Some systems need these to run anything, so their system folders stay. bin/crew does the same for crew itself."""


class Untrusted(CrewError):
    """A program is installed, but only where a worker could have replaced it."""


def find(places: Places, name: str) -> str | None:
    """The first program of this name on PATH that no worker could have written. Raises Untrusted."""
    exposed = trust.exposed_places(places)
    candidates = [found for folder in _path(places) if (found := shutil.which(name, path=folder))]
    for candidate in candidates:
        if not _is_exposed(candidate, exposed):
            return candidate
    if candidates:
        reason = f"crew won't run {candidates[0]} outside a sandbox, because a worker could have written it."
        raise Untrusted(reason, f"Install {name} in a folder where no worker has worked, and put that on PATH.")
    return None


def environment(places: Places) -> dict[str, str]:
    """The user's environment, made safe for a program that runs outside a sandbox, and for what that starts."""
    exposed = trust.exposed_places(places)

    def is_safe(folder: str) -> bool:
        links = filter(os.path.islink, (f"{folder}/{name}" for name in _RUN_INDIRECTLY))
        return not any(_is_exposed(path, exposed) for path in (folder, *links))

    folders = list(filter(is_safe, _path(places)))
    return _without_loaders(places) | {"PATH": os.pathsep.join(folders) or os.devnull}


def keeper_environment(places: Places) -> dict[str, str]:
    """For a process of crew's own, which has to pass the user's real values on to its worker."""
    real = {name: value for name, value in places.env.items() if name == "PATH" or name.startswith(_LOADER_VARIABLES)}
    return environment(places) | {SET_ASIDE + name: value for name, value in real.items()}


def guard_this_process(places: Places) -> None:
    """Libraries start programs too, as click does bash for completion. They look on this process's own PATH."""
    if "PATH" in places.env:
        os.environ[SET_ASIDE + "PATH"], os.environ["PATH"] = places.env["PATH"], environment(places)["PATH"]


def library_path(places: Places) -> dict[str, str]:
    """The whole environment of a helper that needs no more than its libraries."""
    return {name: value for name, value in _without_loaders(places).items() if name == "LD_LIBRARY_PATH"}


def scratch_places(places: Places, root: str, **extra: str) -> Places:
    """A home and a data folder under `root`. Of the environment, only what finds programs and the back end is kept."""
    env = environment(places)
    kept = {
        name: env[name] for name in ("PATH", "LANG", "CREW_SANDBOX", "CREW_LANDLOCK_ABI", *_LOADER_PATHS) if name in env
    }
    scratch = Places.from_env(kept | extra | {"HOME": f"{root}/home", "CREW_HOME": f"{root}/data"})
    trust.inherit(scratch, places)
    return scratch


def _without_loaders(places: Places) -> dict[str, str]:
    env = {name: value for name, value in places.env.items() if not name.startswith(_LOADER_VARIABLES)}
    for name in _LOADER_PATHS:
        entries = list(filter(_belongs_to_the_system, places.env.get(name, "").split(os.pathsep)))
        if entries:
            env[name] = os.pathsep.join(entries)
    return env


def _belongs_to_the_system(path: str) -> bool:
    """A library is loaded long after its folder was judged, so it has to be one that no later worker can get either."""
    if not os.path.isabs(path) or not os.path.exists(path) or os.path.islink(path):
        return False
    return os.stat(path).st_uid != os.getuid() and not os.access(path, os.W_OK)


def _path(places: Places) -> list[str]:
    """An empty or relative entry means the current folder, which is usually the worker's."""
    return list(filter(os.path.isabs, places.env.get("PATH", os.defpath).split(os.pathsep)))


def _is_exposed(path: str, exposed: list[str]) -> bool:
    return any(within(step, place) for step in steps_to(path) for place in exposed)
