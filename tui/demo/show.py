"""Runs the demo, and leaves nothing behind."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from confine import files
from confine.host.local import LocalHost
from tui.app import CrewApp
from tui.demo.model import ScriptedModel
from tui.demo.stage import Stage

_OFF_SCRIPT = "I am a **scripted** model, and have no lines for that. The sandbox around me is real."
_WITH_CLAUDE = "Demo: real Claude Code in the real sandbox. The model is scripted."
_WITHOUT = "Demo: no Claude Code is installed, so scripted commands run in the real sandbox."


@contextmanager
def demo_app() -> Iterator[CrewApp]:
    root = Path(os.path.realpath(tempfile.mkdtemp(prefix="crew-demo-", dir="/tmp")))
    model = ScriptedModel(_OFF_SCRIPT, word_delay=0.05)
    try:
        stage = Stage(root, model.env)
        model.scripts.update(stage.scripts())
        host = LocalHost(stage.places)
        leaving = threading.Event()
        starting, waiting = stage.crew()
        for spec in (*starting, waiting):
            host.add(spec)

        def start_all() -> None:
            for spec in starting:
                if not leaving.is_set() and host.status(spec.name).held:
                    host.resume(spec.name)

        with ThreadPoolExecutor() as pool:
            opening = pool.submit(start_all)
            try:
                yield CrewApp(host, str(stage.shop), _WITH_CLAUDE if stage.has_claude else _WITHOUT)
            finally:
                leaving.set()
                opening.exception()
                list(pool.map(host.kill, host.names()))
    finally:
        model.stop()
        files.remove(str(root))


def run_demo() -> int:
    """Returns the dashboard's exit code."""

    def leave(number: int, frame: object) -> None:
        for other in (signal.SIGHUP, signal.SIGTERM):  # a second signal must not cut the clean-up short
            signal.signal(other, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, leave)
    with demo_app() as app:
        app.run()
    return app.return_code or 0
