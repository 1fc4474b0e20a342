"""The seccomp supervisor: a thread of the keeper that sees a worker's calls before Landlock does.

It flags what is refused, and itself carries out what the profile allows and Landlock can't grant. A call that it
leaves to the kernel is still judged by Landlock, so the worker gains nothing by swapping a path after it was read.
"""

import ctypes
import errno
import socket
import struct
from collections.abc import Callable
from functools import partial
from operator import itemgetter

from confine.model.denial import NESTED_SANDBOX
from confine.policy.places import Places
from confine.sandbox.landlock import ruleset, seccomp_filter
from confine.sandbox.landlock.attribute_calls import AttributeCalls
from confine.sandbox.landlock.name_calls import NameCalls
from confine.sandbox.landlock.open_calls import OpenCalls
from confine.sandbox.landlock.ownership import Processes, SharedMemory, SharedNames
from confine.sandbox.landlock.paths import PathArgument
from confine.sandbox.landlock.permissions import Permissions
from confine.sandbox.landlock.ruleset import Layout
from confine.sandbox.landlock.shared_network import HeldSockets, SharedNetwork
from confine.sandbox.landlock.unix_sockets import UnixSockets
from confine.sandbox.linux import connecting
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.broker import Broker
from confine.sandbox.linux.callers import Callers
from confine.sandbox.linux.observer import Answer
from confine.sandbox.network.gateway import Gateway
from confine.syscalls import AT_CWD, OF_FILES

_CAPABILITIES_V3 = 0x20080522

Handler = Callable[[int, list[int]], Answer]
"""Given the thread and the call's arguments."""


class SeccompSupervisor:
    def __init__(
        self, places: Places, layout: Layout, callers: Callers, gateway: Gateway, *, abi: int, rules: int, reaper: int
    ) -> None:
        """`rules` is the worker's ruleset."""
        self.is_ending = False
        """The worker is being ended, and nothing that it asks for is done."""
        self._callers = callers
        self._names = SharedNames(layout.temp_folders)
        self._memory, self._semaphores = SharedMemory("shm"), SharedMemory("sem")
        self.permissions = Permissions(layout, self._names, callers)
        processes = Processes(reaper)
        opening = OpenCalls(self.permissions, processes)
        sockets = UnixSockets(self.permissions, rules, by_hand=abi < ruleset.SCOPES_SOCKETS)
        held = HeldSockets(processes.socket_inodes)
        self.network = SharedNetwork(gateway, callers, held)
        naming = NameCalls(self.permissions, processes, Broker(places, layout.profile, lambda _: True))
        self._handlers = _of_files(opening, naming, AttributeCalls(self.permissions, processes)) | {
            "execve": lambda thread, given: opening.run(PathArgument(thread, AT_CWD, given[0])),
            **_of_sockets(sockets, self.network, held),
            **dict.fromkeys((*seccomp_filter.SCHEDULING, *seccomp_filter.SIGNALS), _with_first(1, processes.affect)),
            **dict.fromkeys(("setpriority", "ioprio_set"), lambda thread, given: processes.affect(thread, given[1])),
            "fcntl": lambda thread, given: processes.affect(thread, given[2]),
            **dict.fromkeys(("setsid", "setpgid"), lambda thread, given: None),
            **dict.fromkeys(("unshare", "clone"), _with_first(0, self._nest)),
            "shmget": _with_first(3, self._memory.get),
            **dict.fromkeys(("shmat", "shmctl"), _with_first(1, self._memory.use)),
            "semget": _with_first(3, self._semaphores.get),
            **dict.fromkeys(("semop", "semtimedop", "semctl"), _with_first(1, self._semaphores.use)),
        }

    def judge(self, thread: int, call: str, arguments: list[int]) -> Answer:
        return errno.EPERM if self.is_ending else self._handlers[call](thread, arguments)

    def clear(self) -> None:
        """Take away what the worker made in places that it shares with the host."""
        for made in (self._names, self._memory, self._semaphores):
            made.clear()

    def _nest(self, thread: int) -> Answer:
        self._callers.report(thread, NESTED_SANDBOX, "nest")
        return errno.EPERM


def _of_files(opening: OpenCalls, naming: NameCalls, attributes: AttributeCalls) -> dict[str, Handler]:
    """Each function is given the file that the call names, and then the arguments after that name."""
    kinds: dict[Callable[..., Answer], tuple[str, ...]] = {
        opening.open: ("open", "openat", "creat"),
        naming.make_folder: ("mkdir", "mkdirat"),
        naming.make_node: ("mknod", "mknodat"),
        naming.remove: ("unlink", "unlinkat", "rmdir"),
        attributes.set_mode: ("chmod", "fchmod", "fchmodat", "fchmodat2"),
        attributes.set_owner: ("chown", "lchown", "fchown", "fchownat"),
        attributes.set_length: ("truncate",),
        attributes.set_nanoseconds: ("utimensat",),
        attributes.set_microseconds: ("utimes", "futimesat"),
        attributes.set_seconds: ("utime",),
        attributes.set_attribute: ("setxattr", "lsetxattr", "fsetxattr"),
        attributes.remove_attribute: ("removexattr", "lremovexattr", "fremovexattr"),
    }

    def of_one_name(function: Callable[..., Answer], call: str) -> Handler:
        (name,) = OF_FILES[call]
        after = (name.path if name.path is not None else name.folder or 0) + 1
        rest = itemgetter(*(position for position in range(after, 6) if position != name.flags))
        return lambda thread, given: function(PathArgument.by(name, thread, given), *rest(given))

    def rename(call: str, thread: int, given: list[int]) -> Answer:
        return naming.rename(*(PathArgument.by(name, thread, given) for name in OF_FILES[call]))

    def link(call: str, thread: int, given: list[int]) -> Answer:
        new = PathArgument.by(OF_FILES[call][0], thread, given)
        folder, address = given[:2] if call == "linkat" else (AT_CWD, given[0])
        return naming.link(PathArgument(thread, folder, address, new.flags), new)

    def symlink(call: str, thread: int, given: list[int]) -> Answer:
        return naming.symlink(given[0], PathArgument.by(OF_FILES[call][0], thread, given))

    handlers = {call: of_one_name(function, call) for function, names in kinds.items() for call in names}
    handlers |= {call: partial(rename, call) for call in ("rename", "renameat", "renameat2")}
    handlers |= {call: partial(link, call) for call in ("link", "linkat")}
    return handlers | {call: partial(symlink, call) for call in ("symlink", "symlinkat")}


def _of_sockets(unix: UnixSockets, network: SharedNetwork, held: HeldSockets) -> dict[str, Handler]:
    """An address is read once, and that reading decides whose job the call is."""

    def make(thread: int, given: list[int]) -> Answer:
        family, kind, protocol = (value & 0xFFFFFFFF for value in given[:3])
        return unix.make(kind) if family == socket.AF_UNIX else held.make(family, kind, protocol)

    def bind(thread: int, given: list[int]) -> Answer:
        address = connecting.named_by(thread, "bind", given)
        if connecting.family_of(address) == socket.AF_UNIX:
            return unix.bind(thread, given[0], address)
        network.bound(thread, given[0])
        return None

    def connect(thread: int, given: list[int]) -> Answer:
        address = connecting.named_by(thread, "connect", given)
        return (unix if connecting.family_of(address) == socket.AF_UNIX else network).connect(thread, given[0], address)

    sending: dict[str, Handler] = {call: partial(network.send, call) for call in ("sendto", "sendmsg", "sendmmsg")}
    return sending | {"socket": make, "bind": bind, "connect": connect, "listen": _with_first(1, network.listen)}


def _with_first(count: int, function: Callable[..., Answer]) -> Handler:
    return lambda thread, given: function(thread, *given[:count])


def give_up_privileges() -> None:
    """For the calling thread alone. Under root, the supervisor must be able to do no more than the worker could."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0))
    if ctypes.CDLL(None, use_errno=True).capset(header, bytes(24)):
        fail(ctypes.get_errno())
