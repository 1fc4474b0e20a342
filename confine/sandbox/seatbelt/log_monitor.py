"""Reads the kernel's sandbox denials for one launch from `log stream`."""

import re
import subprocess
import threading
from collections.abc import Sequence
from typing import Any

from confine import files
from confine.model.denial import Actor, Denial, Operation, Report

_ENTRY = re.compile(
    r"(?:(\d{1,9}) duplicate reports? for )?Sandbox: (.+?)\((\d{1,9})\) deny\(\d+\) "
    r"(file-\S+|network-outbound) (/.*|\S+:\d+)\n(\S+)\s*",
    re.S,
)
_MOST_REPEATS = 1000


def stream_command(tag: str) -> list[str]:
    # Any process can write this text to the log, but only the kernel has process id 0.
    predicate = f'processID == 0 AND senderImagePath CONTAINS "/Sandbox" AND eventMessage CONTAINS "{tag}"'
    return ["/usr/bin/log", "stream", "--style", "ndjson", "--predicate", predicate]


def parse(line: bytes, tag: str, engine: int | None) -> list[Denial]:
    """The denials in one line of the stream. `engine` is the engine's process id."""
    entry = files.decode(line, dict[str, Any]) or {}
    found = _ENTRY.fullmatch(str(entry.get("eventMessage")))
    if entry.get("processID") != 0 or not found or found[6] != tag:
        return []
    repeats, name, process, kind, path, _ = found.groups()
    operation: Operation = "read" if kind.startswith("file-read") else "write"
    denial = Denial(path, operation, Actor(name, name, int(process) == engine))
    if not path.startswith("/"):  # the log gives only the port
        denial = Denial(
            f"localhost:{path.rpartition(':')[2]}", "connect", denial.actor, about="a service on this machine"
        )
    return [denial] * min(int(repeats or 1), _MOST_REPEATS)


class LogMonitor(threading.Thread):
    def __init__(self, command: Sequence[str], tag: str, report: Report) -> None:
        super().__init__(name="log monitor", daemon=True)
        self.engine: int | None = None
        self.heard = threading.Event()
        self._tag = tag
        self._report = report
        self._stream = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env={}
        )

    def run(self) -> None:
        assert self._stream.stdout is not None
        with self._stream.stdout as lines:
            for line in lines:
                for denial in parse(line, self._tag, self.engine):
                    self._report(denial)
                    self.heard.set()

    def stop(self) -> None:
        self._stream.kill()
        self._stream.wait()
