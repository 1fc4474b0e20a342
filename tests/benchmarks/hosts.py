"""The dashboard over four hosts of 16 workers, each a real sshd behind 100 ms of added delay, beside 64 local ones."""

import os
import random
import statistics
import time
from contextlib import ExitStack, closing

from tests.benchmarks.dashboard import PYTHON, start_many, time_first_frame
from tests.benchmarks.measure import Terminal, compare, cpu_percent, megabytes, p99, result
from tests.support.sshd import Box, list_hosts
from tests.support.world import CREW, World, write

DELAY = 0.1
TALKER = """
import itertools, os, time
line = f"from {os.environ['HOME']} {os.environ['CREW_WORKER']}.\\n"
for count in itertools.chain([100], itertools.repeat(5)):
    print(line * count + "working", flush=True)  # the last line also shows in the list
    time.sleep(0.5)
"""
SNOOP = 'while read path; do cat "$path" 2>/dev/null; done < paths'


class Scene:
    """A dashboard, its 64 rows from the top, and a pipe of paths for the last worker to try."""

    def __init__(self, stack, near, machines):
        self.marks = []
        for world in machines:
            count = 64 // len(machines) - (world is machines[-1])
            line = f"exec {PYTHON} -S {write(world.folder / 'talk.py', TALKER)}"
            self.marks += [f"from {world.home} {status.name}." for status in start_many(world, count, line)]
        self.last = machines[-1]
        os.mkfifo(self.last.folder / "paths")
        self.snoop = self.last.command(SNOOP, "snoop")
        self.paths = stack.enter_context(open(self.last.folder / "paths", "w", buffering=1))  # noqa: SIM115
        self.terminal = stack.enter_context(Terminal(near, CREW))
        self.at = 0

    def move(self, step):
        """Until the output of the next worker is painted, and not only its name."""
        self.at += step
        return self.terminal.key_to_paint("j" if step > 0 else "k", self.marks[self.at])

    def flag(self, number):
        name = f"attempt-{number}."
        return self.terminal.line_to_paint(self.paths, self.last.projects / name, name)


def hosts(world):
    chance = random.Random(1)

    def pause(seconds):
        for scene in scenes:
            scene.terminal.drain(seconds / 2)

    def in_turn(action, count):
        """Each side's times, taken alternately."""
        times = [], []
        for number in range(count):
            for scene, found in zip(scenes, times, strict=True):
                pause(chance.uniform(0.03, 0.09))
                found.append(action(scene, number))
        return times

    with ExitStack() as stack:
        boxes = [stack.enter_context(closing(Box(world, f"box{number}", DELAY))) for number in range(4)]
        alone = stack.enter_context(closing(World()))
        list_hosts(world, *(box.entry for box in boxes))
        scenes = Scene(stack, world, [box.world for box in boxes]), Scene(stack, alone, [alone])
        pause(20)
        scenes[0].terminal.key_to_paint("G", scenes[0].snoop.session_id)  # the first host to answer had the cursor
        scenes[0].terminal.key_to_paint("g", scenes[0].marks[0])

        there, here = in_turn(lambda scene, number: scene.move(1 if number // 60 % 2 == 0 else -1), 300)
        for what, measure in (("p50", lambda times: statistics.median(times) * 1000), ("p99", p99)):
            detail = f"{measure(there):.0f} ms beside {measure(here):.0f} ms"
            yield result(f"key to output painted, {what}", measure(there) / measure(here), "x", 1.2, detail)

        for scene in scenes:
            scene.terminal.key_to_paint("G", scene.snoop.session_id)
        there, here = in_turn(Scene.flag, 150)
        for what, measure in (("p50", lambda times: statistics.median(times) * 1000), ("p99", p99)):
            detail = f"{measure(there):.0f} ms beside {measure(here):.0f} ms"
            yield result(
                f"flag on screen, {what}, more than local", measure(there) - measure(here), " ms", DELAY * 1000, detail
            )

        before, started = sum(box.received for box in boxes), time.monotonic()
        cpu = cpu_percent([scenes[0].terminal.process], lambda: pause(10))
        rate = (sum(box.received for box in boxes) - before) / (time.monotonic() - started) / 1000
        memory = megabytes(scenes[0].terminal.process)
        yield result("traffic from all hosts", rate, " kB/s", None, f"the dashboard: {cpu:.0f}% CPU, {memory:.0f} MB")


def dead_hosts(world):
    """They accept the connection, and then nothing comes."""
    with ExitStack() as stack:
        boxes = [stack.enter_context(closing(Box(world, f"box{number}", 3600))) for number in range(4)]
        alone = stack.enter_context(closing(World()))
        list_hosts(world, *(box.entry for box in boxes))
        for machine in (world, alone):
            machine.command("seq -f 'line %g' 5000")
            machine.wait()
        yield compare(
            "first frame with 4 silent hosts, beside no hosts file",
            lambda: time_first_frame(world, [CREW], "line 5000"),
            lambda: time_first_frame(alone, [CREW], "line 5000"),
            1.2,
            15,
        )


BENCHMARKS = [hosts, dead_hosts]
