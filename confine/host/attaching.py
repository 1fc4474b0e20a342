"""A person goes into a worker from this terminal: into its agent's own interface, or into a shell beside it."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

from confine import files
from confine.host import client
from confine.host.pty import Pty, is_at_terminal
from confine.host.workers import Workers
from confine.keeper import control
from confine.keeper.control import Request
from confine.launch.side_sandbox import SideSandbox
from confine.locks import try_lock
from confine.model.errors import CrewError
from confine.model.shown import Worker
from confine.store.records import Record


def attach(workers: Workers, name: str, *, interrupt: bool) -> Worker:
    record, pty = workers.store.find(name), Pty()
    lock = try_lock(f"{record.terminal}.lock")
    if lock is None:
        raise CrewError(f"{name} is open in another terminal.", "Leave that first.")
    offer = _Offer(record, pty.theirs)
    try:
        client.request(workers.store, Request("attach", name, interrupt=interrupt))
        workers.wait_until(name, client.PATIENCE, lambda worker: offer.taken.is_set() or not worker.attached)
        if offer.taken.is_set():
            asyncio.run(pty.relay(has_job_control=False))
    finally:
        offer.withdraw()
        os.close(lock)
    return workers.wait_until(name, client.PATIENCE, lambda worker: not worker.attached and worker.state != "starting")


class _Offer:
    """Hands the pty to the keeper that comes for it."""

    def __init__(self, record: Record, handle: int) -> None:
        self.taken = threading.Event()
        self._path = record.terminal
        self._sockets: list[socket.socket] = [control.listen(record.terminal)]
        threading.Thread(target=self._serve, args=(handle,), daemon=True).start()

    def withdraw(self) -> None:
        files.remove(self._path)
        for open_socket in self._sockets:
            open_socket.close()

    def _serve(self, handle: int) -> None:
        with suppress(OSError):
            connection, _ = self._sockets[0].accept()
            self._sockets.append(connection)
            control.hand_over_terminal(connection, handle)
            self.taken.set()


def shell(record: Record, command: Sequence[str]) -> int:
    pty = Pty() if is_at_terminal() else None
    env = {key: record.places.env[key] for key in control.TERMINAL_VARIABLES if key in record.places.env}
    command = command or [record.places.env.get("SHELL") or "/bin/sh"]
    side = SideSandbox(record, command, env, foreground=pty is None, terminal=pty.theirs if pty else None)
    run = side.run

    async def relay() -> None:
        if pty:
            await pty.relay(has_job_control=True)
            await run.stop()
        else:
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, run.sandbox.signal, number)

    async def attend() -> int:
        relaying = asyncio.create_task(relay())
        code = await side.attend()
        if pty:
            await pty.closed.wait()
        relaying.cancel()
        return code

    code = asyncio.run(attend())
    if run.overrun:
        raise CrewError(f"The shell was stopped, because {run.overrun}.", "Raise that limit in the profile.")
    return code
