"""For the back ends that have no mounts: programs are pointed to their private places by variables.

Those places are the worker's to change, so nothing here follows a link that is found in one.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress

from confine import files
from confine.model.paths import parents
from confine.model.profile import Access, Profile, Rule
from confine.policy.home import STATE_VARIABLES
from confine.sandbox.base import Launch

_USUAL_STATE = {
    "XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state", "npm_config_cache": ".npm", "CARGO_HOME": ".cargo", "GOPATH": "go",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache", "YARN_GLOBAL_FOLDER": ".yarn/berry", "GRADLE_USER_HOME": ".gradle",
    "PRE_COMMIT_HOME": ".cache/pre-commit",
}  # fmt: skip
_SHORT_TEMP = "short-temp"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Copier = Callable[[str], str]
"""Given a real folder of tools' state, makes the worker's own and returns where that is."""


def variables(launch: Launch, copy_of: Copier) -> dict[str, str]:
    """Makes the places that they name."""
    profile, env = launch.profile, launch.env
    home = env.get("HOME", "/")
    temp = _short_temp(launch)
    found = {"TMPDIR": temp, "TMPPREFIX": f"{temp}/zsh", "XDG_RUNTIME_DIR": temp}

    def own(path: str) -> str | None:
        real = os.path.realpath(path)
        return copy_of(real) if profile.decide(real).access is Access.COPY else None

    usual = {name: f"{home}/{path}" for name, path in _USUAL_STATE.items()}
    moved = {name: env[name] for name in STATE_VARIABLES if os.path.isabs(env.get(name, ""))}
    found |= {name: copy for name, path in (usual | moved).items() if (copy := own(path))}
    if "XDG_CACHE_HOME" in found:  # uv does not follow links in its cache, so that one starts empty
        found["UV_CACHE_DIR"] = f"{found['XDG_CACHE_HOME']}/uv-of-the-worker"
    repository = own(f"{home}/.m2/repository")
    options = [f"-Djava.io.tmpdir={temp}", *([f"-Dmaven.repo.local={repository}"] if repository else [])]
    found["MAVEN_OPTS"] = " ".join([*(option for option in options if " " not in option), env.get("MAVEN_OPTS", "")])

    for name, path in launch.redirects.items():
        real = os.path.realpath(path)
        rule = profile.decide(real)
        found[name] = temp if rule.temp else rule.stand_in(real)
        if rule.path == real and rule.backing and not rule.temp:
            link_in(rule.backing, _shown_in(profile, rule, copy_of))
    return found


def link_in(root: str, targets: Mapping[str, str]) -> None:
    """Make each relative path under `root` a link to its target, whatever was there."""
    for relative, target in targets.items():
        *steps, name = relative.split("/")
        folder = os.open(root, _FOLDER)
        try:
            for step in steps:
                folder = _step_into(folder, step)
            _link(folder, name, target)
        finally:
            os.close(folder)


def sweep(private: str) -> bool:
    """Take away the short name of a launch's temp folder. Returns whether there was one."""
    note = f"{private}/{_SHORT_TEMP}"
    if not os.path.islink(note):
        return False
    with suppress(OSError):
        os.unlink(os.readlink(note))
    files.remove(note)
    return True


def _short_temp(launch: Launch) -> str:
    """The real path may hold a space, and leaves too little room for a socket's name."""
    sweep(launch.private)
    real = os.path.realpath("/tmp")
    short = f"{real}/crew-temp-{os.urandom(5).hex()}"
    os.symlink(short, f"{launch.private}/{_SHORT_TEMP}")
    private = launch.profile.decide(real).stand_in(real)
    os.symlink(private, short)
    os.close(_step_into(os.open(private, _FOLDER), "tmp"))  # some programs won't take a link for a temp folder
    return f"{short}/tmp"


def _shown_in(profile: Profile, private: Rule, copy_of: Copier) -> dict[str, str]:
    """The real things that show through a private folder."""
    targets = {}
    for rule in profile.rules:
        is_real = rule.backing is None and (rule.access is Access.CLOSED or os.path.exists(rule.path))
        if is_real and not rule.prefix and private.path in parents(rule.path) and profile.enclosing(rule) is private:
            relative = os.path.relpath(rule.path, private.path)
            targets[relative] = copy_of(rule.path) if rule.access is Access.COPY else rule.path
    return targets


def _step_into(folder: int, name: str) -> int:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=folder)
    inner = os.open(name, _FOLDER, dir_fd=folder)
    os.close(folder)
    return inner


def _link(folder: int, name: str, target: str) -> None:
    with suppress(OSError):
        if os.readlink(name, dir_fd=folder) == target:
            return
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)
    shutil.rmtree(name, ignore_errors=True, dir_fd=folder)
    os.symlink(target, name, dir_fd=folder)
