"""Clocks, a pty, and the one-line form of a result."""

import fcntl
import math
import os
import pty
import select
import statistics
import struct
import subprocess
import termios
import time
from contextlib import suppress

import psutil

_PROCESS_CPU_CLOCK = 2  # as clock_getcpuclockid(3) makes it


def result(what, value, unit, limit, detail=""):
    verdict = "" if limit is None else f" (target {limit:g}{unit}: {'met' if value <= limit else 'MISSED'})"
    return f"{what}: {value:.2f}{unit}{verdict}  {detail}"


def compare(what, ours, baseline, limit, rounds):
    """The median ratio of two timings taken back to back, so that a change in the machine's speed falls on both."""
    pairs = [(ours(), baseline()) for _ in range(rounds + 1)][1:]  # the first is a warm-up
    ratios = sorted(first / second for first, second in pairs)
    outside = max(int(rounds / 2 - 0.98 * math.sqrt(rounds)) - 1, 0)  # the sign test's interval for a median
    first, second = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    detail = f"95%: {ratios[outside]:.2f} to {ratios[-1 - outside]:.2f}; {first:.0f} ms beside {second:.0f} ms"
    return result(what, statistics.median(ratios), "x", limit, detail)


def disturbance(before, after):
    """A virtual machine's host can take its cores away for a while, which shows most in a p99."""
    stolen, used = after.steal - before.steal, after.user + after.system - before.user - before.system
    return f"(the host withheld {stolen / (stolen + used):.1%} of the CPU time wanted)"


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def p99(seconds):
    return statistics.quantiles(seconds, n=100, method="inclusive")[98] * 1000


def cpu_seconds(processes):
    """By each process's own CPU clock, which counts nanoseconds, and threads that have ended."""
    return sum(time.clock_gettime(~process.pid << 3 | _PROCESS_CPU_CLOCK) for process in processes)


def cpu_percent(processes, wait):
    before = cpu_seconds(processes)
    elapsed = timed(wait)
    return 100 * (cpu_seconds(processes) - before) / elapsed


def _read(path):
    with open(path) as file:
        return file.read()


def megabytes(process):
    return process.memory_info().rss / 1e6


def peak_megabytes(process):
    return int(_read(f"/proc/{process.pid}/status").partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def peak_with_children(command, env):
    """In megabytes: the most that a command and its children were seen to hold at once, or that any one of them did."""
    child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    process, peak = psutil.Process(child.pid), 0
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            # Between fork and exec a child is counted with all of its parent's memory.
            gits = [each for each in process.children(recursive=True) if each.name() == "git"]
            peak = max(peak, sum(map(megabytes, (process, *gits))))
        time.sleep(0.02)
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    assert child.returncode == 0
    return max(peak, ended[2].ru_maxrss * 1024 / 1e6)


class Terminal:
    """A program in a 160x48 pty. Text counts as painted when its bytes come out."""

    def __init__(self, world, *command):
        self._pty, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 48, 160, 0, 0))
        env = world.env | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self._child = subprocess.Popen(command, env=env, cwd=world.folder, stdin=theirs, stdout=theirs, stderr=theirs)
        self.process = psutil.Process(self._child.pid)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._child.wait()
        os.close(self._pty)

    def wait_for(self, text):
        seen, deadline = b"", time.monotonic() + 120
        while text.encode() not in seen:
            assert select.select([self._pty], [], [], max(deadline - time.monotonic(), 0))[0], f"{text!r} never showed"
            seen = seen[-200:] + os.read(self._pty, 1 << 16)

    def drain(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self._pty], [], [], left)[0]:
                os.read(self._pty, 1 << 16)

    def key_to_paint(self, key, text):
        def press():
            os.write(self._pty, key.encode())
            self.wait_for(text)

        return timed(press)

    def line_to_paint(self, pipe, line, text):
        """The time from writing a line to a worker's pipe until the text is on the screen."""

        def write():
            print(line, file=pipe)
            self.wait_for(text)

        return timed(write)
