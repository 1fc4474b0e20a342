"""The calls for a project's run line, which runs confined in a worker's folder until it is stopped."""

import os

from confine import files
from confine.host import client
from confine.host.calls import call
from confine.host.workers import AboutWorkers
from confine.keeper.control import Response
from confine.locks import try_lock
from confine.model.errors import CrewError
from confine.store import side_processes


class DevServers(AboutWorkers):
    @call("once")
    def start(self, name: str) -> None:
        from confine.keeper.dispatch import spawn

        client.check_not_a_worker(self.places)
        self.workers.checked("run", name)
        record = self.store.find(name)
        files.make_private_folder(record.private)
        lock = try_lock(side_processes.run_lock(record))
        if lock is None:
            raise CrewError(f"Another command is starting {name}'s run line.", "Try again in a moment.")
        news, ready = os.pipe()
        with open(news, "rb") as pipe:
            try:
                for path in (record.run_path, side_processes.run_output_path(record)):
                    files.remove(path)
                spawn(record.places, ["confine.keeper.dev_server", name], [ready, lock], record.log)
            finally:
                os.close(ready)
                os.close(lock)
            response = files.decode(pipe.read(), Response)
        (response or Response("The run line did not start.", f"See {record.log}")).check()

    @call("once")
    def stop(self, name: str) -> None:
        side_processes.stop_serving(self.store.find(name))

    @call("quick")
    def output(self, name: str) -> str:
        """The end of what it last printed."""
        return files.load(side_processes.run_output_path(self.store.find(name)), str) or ""
