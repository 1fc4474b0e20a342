from confine.model.denial import Report
from confine.sandbox import stand_ins
from confine.sandbox.base import Backend, Launch, Sandbox
from confine.sandbox.landlock import system
from confine.sandbox.landlock.sandbox import LandlockSandbox


class LandlockBackend(Backend):
    name = LandlockSandbox.backend

    def probe(self) -> str:
        return f"Landlock ABI {system.usable_abi(self.places.env)}, with seccomp"

    def start(self, launch: Launch, report: Report) -> Sandbox:
        sandbox = LandlockSandbox(self.places, launch, report, system.usable_abi(self.places.env))
        sandbox.start()
        return sandbox

    def sweep(self, private: str) -> None:
        """The shepherd ends the worker by itself, unless it was killed along with the keeper."""
        if stand_ins.sweep(private):
            from confine.sandbox import tree  # psutil

            tree.kill_tree(private)
