import os
import subprocess

from confine.model.denial import Report
from confine.model.errors import Refused
from confine.sandbox.base import Backend, Guarantees, Launch, Sandbox
from confine.sandbox.seatbelt import tree
from confine.sandbox.seatbelt.sandbox import SANDBOX_EXEC, SeatbeltSandbox


class SeatbeltBackend(Backend):
    name = "seatbelt"
    guarantees = Guarantees(hides_processes=False)

    def probe(self, *, thorough: bool) -> Guarantees:
        trial = [SANDBOX_EXEC, "-p", '(version 1)(allow default)(deny file-read* (literal "/none"))', "/usr/bin/true"]
        if not os.path.exists(SANDBOX_EXEC) or subprocess.run(trial, capture_output=True, env={}).returncode:
            reason = "sandbox-exec does not work here."
            raise Refused("sandbox_unavailable", reason, "Run crew from a terminal that is not itself in a sandbox.")
        return self.guarantees

    def start(self, launch: Launch, report: Report) -> Sandbox:
        sandbox = SeatbeltSandbox(self.places, launch, report)
        sandbox.start()
        return sandbox

    def sweep(self, private: str) -> None:
        tree.kill_tree(private)
