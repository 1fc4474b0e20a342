"""For the back ends that have no mounts: programs are pointed to their private places by variables."""

import os
from contextlib import suppress

from confine import files
from confine.model.paths import parents
from confine.model.profile import Access, Profile, Rule
from confine.policy.tools import catalogue
from confine.sandbox.base import Launch
from confine.sandbox.own_home import OwnHome, link_in

_SHORT_TEMP = "short-temp"


def variables(launch: Launch, *, links_credentials: bool) -> dict[str, str]:
    """Makes the places that they name."""
    profile, env = launch.profile, launch.env
    own = OwnHome(profile, links_credentials=links_credentials)
    own.furnish()
    temp = _short_temp(launch)
    found = {"TMPDIR": temp, "TMPPREFIX": f"{temp}/zsh", "TMUX_TMPDIR": temp, "XDG_RUNTIME_DIR": temp}
    moved = (name for name in ("HOME", *catalogue().state_variables) if os.path.isabs(env.get(name, "")))
    found |= {name: own.own_name(env[name]) for name in moved}
    found["PATH"] = own.search_path(env.get("PATH", os.defpath))

    # Java takes its home from the password file, and its temp folder from nowhere.
    home = found.get("HOME", "/")
    options = (option for option in (f"-Djava.io.tmpdir={temp}", f"-Duser.home={home}") if " " not in option)
    found["MAVEN_OPTS"] = " ".join([env.get("MAVEN_OPTS", ""), *options]).strip()
    found.setdefault("GRADLE_USER_HOME", f"{home}/.gradle")

    for name, path in launch.redirects.items():
        real = os.path.realpath(path)
        rule = profile.decide(real)
        found[name] = temp if rule.temp else rule.stand_in(real)
        if rule.path == real and rule.backing and not rule.temp:
            link_in(rule.backing, _shown_in(profile, rule))
    return found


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
    inner = f"{private}/tmp"  # some programs won't take a link for a temp folder
    if os.path.islink(inner) or not os.path.isdir(inner):
        files.remove(inner)
        os.mkdir(inner, 0o700)
    return f"{short}/tmp"


def _shown_in(profile: Profile, private: Rule) -> dict[str, str]:
    """The real things that show through a private folder."""
    targets = {}
    for rule in profile.rules:
        is_real = rule.backing is None and (rule.access is Access.CLOSED or os.path.exists(rule.path))
        if is_real and not rule.prefix and private.path in parents(rule.path) and profile.enclosing(rule) is private:
            targets[os.path.relpath(rule.path, private.path)] = rule.path
    return targets
