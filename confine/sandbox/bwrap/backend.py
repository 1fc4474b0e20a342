import subprocess

from confine.model.denial import Report
from confine.sandbox.base import Backend, Launch, Sandbox
from confine.sandbox.bwrap import mount, system
from confine.sandbox.bwrap.sandbox import ISOLATION, BubblewrapSandbox


class BubblewrapBackend(Backend):
    name = BubblewrapSandbox.backend

    def probe(self) -> str:
        system.check_tools(self.places)
        self._try_namespaces()
        system.check_may_mount()
        return "bubblewrap makes its namespaces, and FUSE is there"

    def start(self, launch: Launch, report: Report) -> Sandbox:
        sandbox = BubblewrapSandbox(self.places, launch, report)
        sandbox.start()
        return sandbox

    def sweep(self, private: str) -> None:
        mount.detach(self.places, private)

    def _try_namespaces(self) -> None:
        """With nothing mounted there is nothing to run. Getting as far as trying shows that the namespaces work."""
        bwrap = system.tool(self.places, "bwrap")
        command = [bwrap, *ISOLATION, "--proc", "/proc", "/none"]
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={})
        if b"execvp" not in trial.stderr:
            raise system.bubblewrap_failed(trial.stderr.decode(errors="replace").strip().partition("\n")[0], bwrap)
