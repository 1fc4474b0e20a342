"""A real terminal: a tmux server of its own, with one window."""

import re
import shlex
import subprocess
import time

from tests.support.world import need, until


class Tmux:
    def __init__(self, world, *command, size=(80, 24)):
        socket = world.root / f"tmux-{time.time_ns()}"  # an earlier server may still be closing
        self._base = [need("tmux"), "-u", "-f", "/dev/null", "-S", str(socket)]
        self._world = world
        line = "COLORTERM=truecolor exec " + shlex.join(map(str, command))
        self("new-session", "-d", "-x", size[0], "-y", size[1], line)

    def __call__(self, *arguments):
        return self._world.run(
            *self._base, *arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, capture_output=False
        ).stdout

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    def hang_up(self):
        self("kill-server")

    def screen(self, *, colours=False):
        return self("capture-pane", "-p", *(["-e", "-N"] if colours else []))

    def press(self, *keys):
        self("send-keys", *keys)

    def sees(self, pattern):
        try:
            return until(lambda: re.search(pattern, self.screen()))
        except AssertionError:
            raise AssertionError(f"{pattern!r} never showed:\n{self.screen()}") from None
