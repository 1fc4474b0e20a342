import os
import subprocess

from confine.model.denial import Report
from confine.model.errors import Refused
from confine.sandbox import stand_ins, tree
from confine.sandbox.base import Backend, Launch, Sandbox
from confine.sandbox.seatbelt.sandbox import SANDBOX_EXEC, SeatbeltSandbox


class SeatbeltBackend(Backend):
    name = SeatbeltSandbox.backend

    def probe(self) -> str:
        trial = [SANDBOX_EXEC, "-p", '(version 1)(allow default)(deny file-read* (literal "/none"))', "/usr/bin/true"]
        if not os.path.exists(SANDBOX_EXEC) or subprocess.run(trial, capture_output=True, env={}).returncode:
            reason = "sandbox-exec does not work here."
            raise Refused("sandbox_unavailable", reason, "Run crew from a terminal that is not itself in a sandbox.")
        return "sandbox-exec runs"

    def start(self, launch: Launch, report: Report) -> Sandbox:
        sandbox = SeatbeltSandbox(self.places, launch, report)
        sandbox.start()
        return sandbox

    def sweep(self, private: str) -> None:
        tree.kill_tree(private)
        stand_ins.sweep(private)
