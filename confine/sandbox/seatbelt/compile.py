"""Compiles a profile into Seatbelt's language. Paths go in as parameters, so no name can change the program.

Seatbelt ranks a named operation above a wildcard and a filtered rule above a bare one, before it looks at order. Every
file rule here has a filter and uses the same three operation names, so that order alone decides, as in the profile.
"""

import os
import unicodedata
from collections.abc import Sequence

from msgspec import Struct

from confine.model.paths import parents
from confine.model.profile import Access, Profile, Rule

_READ = "file-read*"
_WRITE = "file-write* file-link file-clone"

_SERVICES = (
    "com.apple.system.opendirectoryd.libinfo", "com.apple.system.opendirectoryd.membership",
    "com.apple.system.DirectoryService.libinfo_v1", "com.apple.system.notification_center", "com.apple.system.logger",
    "com.apple.logd", "com.apple.bsd.dirhelper", "com.apple.trustd", "com.apple.trustd.agent", "com.apple.ocspd",
    "com.apple.SystemConfiguration.configd", "com.apple.SystemConfiguration.DNSConfiguration", "com.apple.networkd",
    "com.apple.FSEvents",
)  # fmt: skip
_KEYCHAIN_SERVICES = ("com.apple.SecurityServer", "com.apple.securityd.xpc", "com.apple.secd")

_SYSCTLS = (
    "hw.", "machdep.", "vm.", "net.", "user.", "sysctl.", "security.mac.", "kern.os", "kern.version", "kern.hostname",
    "kern.argmax", "kern.max", "kern.ngroups", "kern.boottime", "kern.bootargs", "kern.usrstack", "kern.secure_kernel",
    "kern.tcsm_", "kern.hv_", "kern.iossupportversion", "kern.willshutdown", "kern.ipc.", "kern.proc.pid.",
    "kern.proc.pgrp.",
)  # fmt: skip
"""By prefix. Not among them is kern.procargs2, which gives any process's arguments and environment."""
_USER_FOLDERS = "^/private/var/folders/[^/]+/[^/]+"

# Starting from `deny default` leaves lsopen and appleevent-send denied: both start programs outside the profile.
_PROCESSES = """\
(allow process-exec process-fork pseudo-tty ipc-posix-sem user-preference-read system-socket)
(allow signal process-info* (target same-sandbox))
(allow file-ioctl (subpath "/dev"))
(deny system-fcntl (fcntl-command 80 110))"""


class Compiled(Struct, frozen=True):
    text: str
    parameters: dict[str, str]

    @property
    def arguments(self) -> list[str]:
        return ["-p", self.text, *(f"-D{name}={value}" for name, value in self.parameters.items())]


def compile_profile(profile: Profile, home: str, tag: str, ports: list[int], taken: Sequence[int] = ()) -> Compiled:
    """`tag` marks this launch's denials in the system log.

    `ports` are the ways out of a closed network, and `taken` are those of localhost that an open one lacks.
    """
    return _Compiler(profile, home, tag).run(ports, taken)


class _Compiler:
    def __init__(self, profile: Profile, home: str, tag: str) -> None:
        self._profile = profile
        self._home = home
        self._tag = tag
        self._tagged = f'(with message "{tag}")'
        self._lines = ["(version 1)", f"(deny default {self._tagged})", _PROCESSES, _lookups(_SERVICES)]
        self._names: dict[str, str] = {}

    def run(self, ports: list[int], taken: Sequence[int]) -> Compiled:
        profile = self._profile
        self._allow("sysctl-read", *(f'(sysctl-name-prefix "{prefix}")' for prefix in _SYSCTLS))
        for rule in profile.rules:
            self._rule(rule)
        # There are no mounts here, so private places are used where they really are, inside the data folder.
        scratch = [rule.backing for rule in profile.rules if rule.backing]
        for backing in scratch:
            self._allow(f"{_READ} {_WRITE}", self._path("subpath", backing))
        self._user_folders()
        self._keychain()
        self._list_folders_above()
        passable = profile.waypoints.union(*map(parents, scratch))
        self._allow("file-read-metadata", *(self._path("literal", path) for path in sorted(passable)))
        self._allow("file-read-metadata", *(self._path("literal", path) for path in ("/tmp", "/var")))  # links
        self._pin_names()
        self._network(ports, scratch)
        self._deny("network-outbound", *(f'(remote ip "localhost:{port}")' for port in taken))
        return Compiled("\n".join(self._lines) + "\n", {name: path for path, name in self._names.items()})

    def _rule(self, rule: Rule) -> None:
        if rule.path == "/dev":
            devices = (
                '(regex #"^/dev/(null|zero|u?random|tty|ttys[0-9]+|ptmx|dtracehelper|fd/[0-9]+|std(in|out|err))$")'
            )
            self._allow(f"{_READ} {_WRITE}", devices)
        elif rule.access is Access.WRITE and self._profile.among_conversations(rule.path):
            own = self._path("subpath", rule.path)  # with no links, which could lead to the others
            self._allow(f"{_READ} file-write*", own)
            self._deny("file-write-create", f"(require-all {own} (vnode-type SYMLINK))")
        elif rule.access is Access.WRITE:
            where = self._prefix(rule.path) if rule.prefix else self._path("subpath", rule.path)
            self._allow(f"{_READ} {_WRITE}", where)
        else:
            spellings = {unicodedata.normalize(form, rule.path) for form in ("NFC", "NFD")}
            filters = (self._prefix(path) if rule.prefix else self._path("subpath", path) for path in sorted(spellings))
            where = " ".join(filters)
            if not rule.access.hides:  # nothing can be laid over tools' state here, so it is read-only
                self._allow(_READ, where)
                self._deny(_WRITE, where)
            else:
                self._deny(f"{_READ} {_WRITE}", where)

    def _user_folders(self) -> None:
        """The launch's own folders there, and mktemp's names, which can't be listed or guessed."""
        own, made = f"{_USER_FOLDERS}/[TC0]/{self._tag}(/|$)", f"{_USER_FOLDERS}/T/tmp[.][A-Za-z0-9]+(/|$)"
        self._allow(f"{_READ} {_WRITE}", f'(regex #"{own}")', f'(regex #"{made}")')
        self._allow("file-read-metadata", f'(regex #"{_USER_FOLDERS}/T$")')

    def _list_folders_above(self) -> None:
        """Programs that are built with Bun list each folder above their own."""
        profile = self._profile
        above = {parent for rule in profile.rules if rule.access is Access.WRITE for parent in parents(rule.path)}
        hidden = (path for path in sorted(above) if not profile.decide(path).is_closed_by_name)
        self._allow("file-read-data", *(self._path("literal", path) for path in hidden))

    def _keychain(self) -> None:
        keychains = self._path("subpath", f"{self._home}/Library/Keychains")
        if not self._profile.keychain:
            self._deny(_READ, keychains)
            return
        self._lines.append(_lookups(_KEYCHAIN_SERVICES))
        self._lines.append('(allow ipc-posix-shm* (ipc-posix-name "com.apple.AppleDatabaseChanged"))')
        self._allow(f"{_READ} file-write*", keychains, f'(regex #"{_USER_FOLDERS}/C/mds(/|$)")')

    def _pin_names(self) -> None:
        """Rules follow names, so renaming a folder above a closed or guarded place would carry it out of its rule."""
        kept = [rule.path for rule in self._profile.rules if rule.is_closed_by_name or os.path.lexists(rule.path)]
        pinned = sorted({parent for path in kept for parent in parents(path)})
        self._deny(
            "file-write-create file-write-unlink file-link file-clone", *(self._path("literal", p) for p in pinned)
        )

    def _network(self, ports: list[int], scratch: list[str]) -> None:
        for backing in scratch:
            self._allow("network-bind network-outbound", self._path("subpath", backing))
        if self._profile.hosts is None:
            self._allow("network-outbound", '(remote ip "*:*")', '(literal "/private/var/run/mDNSResponder")')
            self._allow("network-bind network-inbound", '(local ip "*:*")')
        else:
            self._allow("network-outbound", *(f'(remote ip "localhost:{port}")' for port in ports))

    def _allow(self, operations: str, *filters: str) -> None:
        if filters:  # a rule with no filter would match everything
            self._lines.append(f"(allow {operations} {' '.join(filters)})")

    def _deny(self, operations: str, *filters: str) -> None:
        if filters:
            self._lines.append(f"(deny {operations} {' '.join(filters)} {self._tagged})")

    def _parameter(self, path: str) -> str:
        name = self._names.setdefault(path, f"P{len(self._names)}")
        return f'(param "{name}")'

    def _path(self, kind: str, path: str) -> str:
        return f"({kind} {self._parameter(path)})"

    def _prefix(self, path: str) -> str:
        return f'(regex (string-append "^" (regex-quote {self._parameter(path)})))'


def _lookups(services: tuple[str, ...]) -> str:
    return "(allow mach-lookup " + " ".join(f'(global-name "{service}")' for service in services) + ")"
