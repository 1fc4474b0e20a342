import subprocess

from confine.model.denial import Report
from confine.sandbox.base import Backend, Guarantees, Launch, Sandbox
from confine.sandbox.bwrap import mount, system
from confine.sandbox.bwrap.sandbox import ISOLATION, BubblewrapSandbox


class BubblewrapBackend(Backend):
    name = "bubblewrap"
    guarantees = Guarantees(hides_processes=True)

    def probe(self, *, thorough: bool) -> Guarantees:
        system.check_tools(self.places)
        if thorough:
            self._try_namespaces()
        return self.guarantees

    def start(self, launch: Launch, report: Report) -> Sandbox:
        sandbox = BubblewrapSandbox(self.places, launch, report)
        sandbox.start()
        return sandbox

    def sweep(self, private: str) -> None:
        mount.detach(self.places, private)

    def _try_namespaces(self) -> None:
        """With nothing mounted there is nothing to run. Getting as far as trying shows that the namespaces work."""
        bwrap = system.tool(self.places, "bwrap")
        trial = subprocess.run([bwrap, *ISOLATION, "/none"], stdin=subprocess.DEVNULL, capture_output=True, env={})
        if b"execvp" not in trial.stderr:
            raise system.bubblewrap_failed(trial.stderr.decode(errors="replace").strip().partition("\n")[0], bwrap)
