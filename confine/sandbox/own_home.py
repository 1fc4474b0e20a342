"""For the back ends that have no layers: a real, private home, to which HOME and the tools' variables point.

It has links to the places that are given read-only, copies of settings, and clones of caches as far as that is cheap.
It has links to the places that are closed by name too, so that an attempt on one is still refused and flagged.
The worker can change all of it, so nothing here follows a link that is found there.
"""

import fcntl
import os
import shutil
import sys
from contextlib import suppress

from confine import files
from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.policy.given.tools import catalogue
from confine.policy.verdicts import Verdicts, Visibility
from confine.sandbox.base import Launch

_FICLONE = 0x40049409
_MOST_FILES, _MOST_BYTES = 4000, 64 * 2**20
"""For all of one worker's caches. A cache that does not fit whole starts empty."""
_SHORT_TEMP = "short-temp"


class _OwnHome:
    def __init__(self, profile: Profile, *, links_credentials: bool) -> None:
        """Without `links_credentials`, a tool's own credentials look absent, for a back end that can't empty them."""
        self._profile = profile
        self._verdicts = Verdicts(profile)
        self._links_credentials = links_credentials
        own = (rule for rule in profile.rules if _is_made_anew(rule) or _is_private_state(profile, rule))
        self._above_own = {up for rule in own for up in parents(rule.path)}
        self._files_left, self._bytes_left = _MOST_FILES, _MOST_BYTES

    def populate(self) -> None:
        for rule in self._profile.rules:
            if rule.is_home and rule.access is Access.COPY:
                self._seed(rule, rule.path, rule.stand_in(rule.path))
            elif rule.is_home:
                self._fill(rule.path, rule.stand_in(rule.path))
            elif rule.access is Access.PRIVATE and rule.backing and not rule.temp:
                link_in(rule.backing, _shown_in(self._profile, rule))

    def own_name(self, path: str) -> str:
        """Where the worker has its own of one of the user's folders. Any other path is returned as it is."""
        real = os.path.realpath(path)
        home = self._profile.home_of(real)
        return path if home is None or (home.access is Access.COPY and home.seed == "link") else home.stand_in(real)

    def search_path(self, path: str) -> str:
        """PATH, with each of its own folders of commands before the user's."""
        folders = []
        for folder in path.split(os.pathsep):
            real = os.path.realpath(folder)
            is_its_own = os.path.isabs(folder) and self._verdicts.is_own(real)
            takes_commands = self._profile.decide(real).seed == "programs" or not os.path.exists(folder)
            folders += [self.own_name(folder), folder] if is_its_own and takes_commands else [folder]
        return os.pathsep.join(folders)

    def _fill(self, folder: str, own: str) -> None:
        ruled = (rule.path for rule in self._profile.rules if rule.access is Access.PRIVATE and rule.backing)
        names = {os.path.basename(path) for path in ruled if os.path.dirname(path) == folder}
        for name in sorted(names.union(self._verdicts.listing(folder)[0])):
            self._place(f"{folder}/{name}", f"{own}/{name}")

    def _place(self, path: str, own: str) -> None:
        visibility, rule, _ = self._verdicts.look(path)
        if rule.is_settings:
            _renew(rule, own)
        elif rule.access in (Access.PRIVATE, Access.OWN) and rule.backing and not rule.temp:
            _link(own, rule.stand_in(path))
        elif os.path.islink(path):
            target = self._profile.decide(real := os.path.realpath(path))
            _link(own, target.stand_in(real) if _is_private_state(self._profile, target) else self.own_name(real))
        elif (visibility is Visibility.PASSAGE and self._verdicts.is_own(path)) or path in self._above_own:
            files.make_real_folder(own)
            self._fill(path, own)
        elif rule.access is Access.COPY and rule.path == path:
            self._seed(rule, path, own)
        elif self._links_credentials or not rule.readers:
            _link(own, path)

    def _seed(self, rule: Rule, path: str, own: str) -> None:
        if rule.seed == "link" and not rule.is_home:
            _link(own, path)
            return
        is_new = not os.path.isdir(own) or os.path.islink(own) or (rule.is_home and not os.listdir(own))
        files.make_real_folder(own)
        if rule.seed == "programs":
            for name in os.listdir(path):
                with suppress(FileExistsError):
                    os.symlink(f"{path}/{name}", f"{own}/{name}")
        elif rule.seed == "clone" and is_new and path not in self._verdicts.above_hidden and self._fits(path, own):
            try:
                shutil.copytree(path, own, symlinks=True, copy_function=_clone, dirs_exist_ok=True)
            except OSError:  # a cold cache is better than half of one
                files.remove(own)
                files.make_real_folder(own)

    def _fits(self, cache: str, own: str) -> bool:
        found: list[str] = []
        for folder, _, names in os.walk(cache):
            found += (f"{folder}/{name}" for name in names)
            if len(found) > self._files_left:
                return False
        size = 0
        with suppress(OSError):
            size = 0 if found and _can_clone(found[0], own) else sum(os.lstat(path).st_size for path in found)
        if size > self._bytes_left:
            return False
        self._files_left, self._bytes_left = self._files_left - len(found), self._bytes_left - size
        return True


def link_in(root: str, targets: dict[str, str]) -> None:
    """Make each relative path under `root` a link to its target, whatever was there."""
    for relative, target in targets.items():
        path = f"{root}/{relative}"
        for folder in reversed(parents(path)):
            if within(folder, root) and folder != root:
                files.make_real_folder(folder)
        _link(path, target)


def _is_made_anew(rule: Rule) -> bool:
    return rule.is_settings or (rule.access is Access.COPY and rule.seed != "link" and not rule.about)


def _is_private_state(profile: Profile, rule: Rule) -> bool:
    """An agent's folder may be a link into a repository of dotfiles, and must still lead to the worker's own."""
    return rule.access is Access.PRIVATE and bool(rule.backing) and not rule.temp and profile.enclosing(rule).withheld


def _link(path: str, target: str) -> None:
    if not (os.path.islink(path) and os.readlink(path) == target):
        files.remove(path)
        os.symlink(target, path)


def _renew(rule: Rule, own: str) -> None:
    """The worker's changes to its copy last until the user's settings change."""
    assert rule.backing is not None
    with open(rule.backing, "rb") as fresh:
        text = fresh.read()
    given = f"{os.path.dirname(rule.backing)}/given-{os.path.basename(rule.backing)}"
    if os.path.isfile(own) and not os.path.islink(own) and files.load(given, bytes) == text:
        return
    files.write_anew(own, text)
    files.save(given, text)


def _can_clone(file: str, folder: str) -> bool:
    """Whether the disk can share a file's blocks between two names."""
    if sys.platform != "linux" or os.path.islink(file) or not os.path.isfile(file):
        return False
    try:
        with open(file, "rb") as source, open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as trial:
            fcntl.ioctl(trial, _FICLONE, source.fileno())
    except OSError:
        return False
    return True


def _clone(source: str, target: str) -> None:
    if not os.path.isfile(source):
        return  # a socket or a pipe
    try:
        with open(source, "rb") as real, open(target, "xb") as own:
            fcntl.ioctl(own, _FICLONE, real.fileno())
    except OSError:
        shutil.copyfile(source, target)
    shutil.copystat(source, target)


def variables(launch: Launch, *, links_credentials: bool) -> dict[str, str]:
    """Points programs to their private places, for a back end that has no mounts. It also makes those places."""
    profile, env = launch.profile, launch.env
    own = _OwnHome(profile, links_credentials=links_credentials)
    own.populate()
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
    files.make_real_folder(inner)
    return f"{short}/tmp"


def _shown_in(profile: Profile, private: Rule) -> dict[str, str]:
    """The real things that show through a private folder."""
    targets = {}
    for rule in (rule for rule in profile.rules if rule.path.startswith(f"{private.path}/")):
        is_real = rule.backing is None and (rule.access is Access.CLOSED or os.path.exists(rule.path))
        if is_real and not rule.prefix and profile.enclosing(rule) is private:
            targets[os.path.relpath(rule.path, private.path)] = rule.path
    return targets
