"""The warden sees a worker's calls before Landlock does. It flags what is refused, and does by hand what the profile
allows and Landlock can't grant. A call that it leaves to the kernel is Landlock's to judge, whatever was swapped.
"""

import ctypes
import errno
import struct
from collections.abc import Callable

from confine.model.denial import NESTED_SANDBOX
from confine.policy.places import Places
from confine.sandbox.landlock import calls, ruleset
from confine.sandbox.landlock.attributes import Attributes
from confine.sandbox.landlock.copies import Copies
from confine.sandbox.landlock.layout import Layout
from confine.sandbox.landlock.naming import Naming
from confine.sandbox.landlock.opening import Opening
from confine.sandbox.landlock.paths import Paths
from confine.sandbox.landlock.processes import Processes
from confine.sandbox.landlock.shared_memory import SharedMemory
from confine.sandbox.landlock.sockets import Sockets
from confine.sandbox.landlock.verdicts import OnRefusal, Verdicts
from confine.sandbox.linux import seccomp
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.mediator import Mediator
from confine.sandbox.linux.observer import Answer

_CAPABILITIES_V3 = 0x20080522


class Warden:
    def __init__(
        self, places: Places, layout: Layout, copies: Copies, *, abi: int, rules: int, shepherd: int, tell: OnRefusal
    ) -> None:
        """`rules` is the worker's ruleset."""
        self.dismissed = False
        """The worker is being ended, and nothing that it asks for is done."""
        self.verdicts = verdicts = Verdicts(layout, copies, tell)
        self.memory = memory = SharedMemory()
        self._tell = tell
        paths, processes = Paths(copies.root), Processes(shepherd)
        opening = Opening(verdicts, paths, processes, memory)
        naming = Naming(verdicts, paths, Mediator(places, layout.profile, lambda _: True), memory)
        attributes = Attributes(verdicts, paths, processes, memory)
        sockets = Sockets(verdicts, paths, rules, by_hand=abi < ruleset.SCOPES_SOCKETS)
        duties: dict[str, Callable[..., Answer]] = {
            "open": opening.open,
            "run": opening.run,
            "make_folder": naming.make_folder,
            "make_node": naming.make_node,
            "remove": naming.remove,
            "rename": naming.rename,
            "link": naming.link,
            "symlink": naming.symlink,
            "set_mode": attributes.set_mode,
            "set_owner": attributes.set_owner,
            "set_times": attributes.set_times,
            "set_length": attributes.set_length,
            "set_attribute": attributes.set_attribute,
            "remove_attribute": attributes.remove_attribute,
            "socket": sockets.make,
            "bind": sockets.bind,
            "connect": sockets.connect,
            "affect": processes.affect,
            "regroup": lambda thread: None,
            "nest": self._nest,
        }
        self._by_number = {seccomp.number(call.numbers): (duties[call.duty], call.spread) for call in calls.seen(abi)}

    def judge(self, thread: int, number: int, arguments: list[int]) -> Answer:
        if self.dismissed:
            return errno.EPERM
        duty, spread = self._by_number[number]
        return duty(thread, *spread(arguments))

    def _nest(self, thread: int) -> Answer:
        self._tell(thread, NESTED_SANDBOX, "nest", None)
        return errno.EPERM


def give_up_privileges() -> None:
    """For the calling thread alone. Under root, the warden must be able to do no more than the worker could."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0))
    if ctypes.CDLL(None, use_errno=True).capset(header, bytes(24)):
        fail(ctypes.get_errno())
