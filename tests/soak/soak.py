"""Takes random steps as a careless user on a failing machine would, through the real command."""

import itertools
import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.soak.disk import Disk
from tests.soak.promises import Promises
from tests.support.codex import add_codex
from tests.support.world import CREW, World, command_line, write

ENGINES, BACKENDS = ("claude", "codex", "command"), ("bubblewrap", "landlock")
_MOST_WORKERS = 4
_CUT_OFF = 0.25
"""The share of commands that get a Ctrl+C or a SIGKILL."""


class Soak:
    def __init__(self, seed, tell=print):
        self._random = random.Random(seed)
        self._tell = tell
        self._faults = Counter()
        self._names = (f"w{number}" for number in itertools.count())
        self._engines = itertools.cycle(ENGINES)
        self._workers = {}

    def __enter__(self):
        self._disk = Disk()
        self._world = world = World(self._disk.path)
        add_codex(world)
        world.repository(readme="hello\n", **{".crew/project.toml": 'check = "test -e readme"\n'})
        write(world.folder / "readme", "the user's own edit\n")
        write(world.folder / "notes", "untracked\n")
        self._promises = Promises(world)
        return self

    def __exit__(self, *_):
        self._disk.free()
        try:
            self._world.close()
        finally:
            self._disk.close()

    def run(self, steps):
        """Returns what it did, and how many of each thing it found to have been kept."""
        weights = {
            self._start: 3, self._send: 9, self._steer: 5, self._merge: 4, self._commit_as_the_user: 1,
            self._kill_keeper: 2, self._kill_any_process: 2, self._fill_disk: 1, self._retire: 1,
            self._merge_all: 1, self._merge_and_undo: 2,
            self._remove_and_restore: 1, self._prune: 1,
            self._rewind_and_return: 2, self._fork: 1,
        }  # fmt: skip
        for _ in ENGINES:
            self._start()
        # Each kind of step comes at least once, so that a short run tries them all.
        planned = [*weights, *self._random.choices(list(weights), list(weights.values()), k=steps - len(weights))]
        self._random.shuffle(planned)
        for step in planned:
            if self._disk.is_full and self._random.random() < 0.4:
                self._free_disk()
            if not self._workers:
                self._start()
            step()
            time.sleep(self._random.uniform(0, 0.4))
        while self._workers:
            self._retire()
        self._world.crew("prune", "--older-than", "0")
        self._promises.check_nothing_is_left()
        return dict(self._faults + self._promises.kept)

    # What a user does

    def _start(self):
        if len(self._workers) >= _MOST_WORKERS:
            return
        name, engine = next(self._names), next(self._engines)
        message, line = self._new_job(name)
        task = line if engine == "command" else message
        if self._crew("start", "--name", name, "--engine", engine, "--checkout", task) and engine != "command":
            self._promises.accepted(message)
        self._workers[name] = engine

    def _send(self):
        name = self._any_worker()
        message, _ = self._new_job(name)
        if self._crew("send", name, message):
            self._promises.accepted(message)

    def _steer(self):
        self._crew(self._random.choice(["kill", "resume", "interrupt", "update", "diff", "logs"]), self._any_worker())

    def _merge(self):
        name = self._any_worker()
        self._crew("wait", name, "--timeout", "3")
        self._crew("merge", name, "--force", cut_off=0.6)
        if not self._disk.is_full:
            self._promises.check_repository()

    def _merge_all(self):
        self._crew("merge", "--all", cut_off=0.4)
        if not self._disk.is_full:
            self._promises.check_repository()

    def _merge_and_undo(self):
        """Only a landing that has just been made, since the work of a retired worker has to stay."""
        self._free_disk()
        name = self._any_worker()
        self._crew("wait", name, "--timeout", "3")
        self._promises.check_repository()
        before = self._world.git("rev-parse", "HEAD")
        self._crew("merge", name, "--force", cut_off=0)
        landed = self._world.git("rev-parse", "HEAD")
        if landed != before:
            self._crew("undo", cut_off=0.6)
            self._promises.check_repository()
            assert self._world.git("rev-parse", "HEAD") in (before, landed)
            self._faults["landings undone"] += self._world.git("rev-parse", "HEAD") == before

    def _remove_and_restore(self):
        """Its retirement later shows that nothing of it was lost on the way."""
        world, name = self._world, self._any_worker()
        self._crew("rm", "--force", name, cut_off=0.5)
        self._free_disk()
        for cut_off in (0.6, 0):
            world.crew("list")  # finishes what was cut off
            if name in [each.worker.name for each in world.host.archive.all()]:
                assert self._crew("restore", name, cut_off=cut_off) or cut_off
                self._faults["restores"] += 1

    def _prune(self):
        self._crew("prune", "--older-than", "0", cut_off=0.5)

    def _rewind_and_return(self):
        """However far the rewind got, going back to the turn before it gives the worker all that it had."""
        self._free_disk()
        world, name = self._world, self._any_worker()
        before = self._at_rest(name)
        if not before:
            return
        count = len(world.json("turns", name))
        self._crew("rewind", name, str(self._random.randrange(count)), cut_off=0.6)
        rewinds = [turn["turn"] for turn in world.json("turns", name)[count:] if turn["kind"] == "rewind"]
        if rewinds:
            world.crew("rewind", name, str(rewinds[0] - 1))
            self._faults["rewinds taken back"] += 1
        assert self._work_of(name) == before

    def _fork(self):
        """A fork that is made has the commits of its turn. One that is cut off can be removed."""
        self._free_disk()
        world, name = self._world, self._any_worker()
        if not self._at_rest(name):
            return
        turn, fork = self._random.choice(world.json("turns", name)), next(self._names)
        if self._crew("fork", name, str(turn["turn"]), "--name", fork, cut_off=0.5):
            assert turn["commit"] in (None, self._work_of(fork)[0])
            self._faults["forks"] += 1
        if fork in [worker["name"] for worker in world.json("list")]:
            world.crew("rm", "--force", fork)

    def _at_rest(self, name):
        """Ends a worker. Returns its work, if it has any checkpoint."""
        self._world.crew("kill", name, code=None)
        return self._world.crew("turns", name, code=None).returncode == 0 and self._work_of(name)

    def _work_of(self, name):
        folder = Path(self._world.status(name).folder)
        return self._world.git("rev-parse", "HEAD", cwd=folder), sorted(path.name for path in folder.iterdir())

    def _commit_as_the_user(self):
        if not self._disk.is_full:
            write(self._world.folder / "the-users", f"{self._random.random()}\n")
            self._world.git("add", "the-users")
            self._world.git("commit", "-qm", "The user's own")

    def _retire(self):
        """With no fault in its way, a worker finishes all that it was given, and that lands."""
        self._free_disk()
        world, name = self._world, self._any_worker()
        self._tell(f"retire {name}")
        engine = self._workers.pop(name)
        if name in [worker["name"] for worker in world.json("list")]:  # its start may have been cut off at once
            world.crew("kill", name)
            world.crew(*(("resume", name) if engine == "command" else ("send", name, "Finish up.")))
            world.crew("wait", name, "--ok", "--timeout", "120")
            world.crew("kill", name)
            if next(worker["work"] for worker in world.json("list") if worker["name"] == name) == "ready":
                world.crew("merge", name)
            self._promises.check_repository()
            self._promises.check_landed_worker(name)
            self._crew("rm", name, cut_off=0.6)
        if name in [worker["name"] for worker in world.json("list")]:
            world.crew("rm", name)

    # What goes wrong

    def _kill_keeper(self):
        for _ in range(8):
            if keepers := [each for each in self._world.processes() if "confine.keeper" in command_line(each)]:
                self._kill(keepers)
                break
            self._free_disk()
            self._send()  # so that there is one to kill

    def _kill_any_process(self):
        self._kill(self._world.processes())

    def _kill(self, processes):
        share = self._random.random()
        if processes:
            victim = processes[int(share * len(processes))]
            self._tell(f"SIGKILL {' '.join(command_line(victim))[:120]}")
            self._faults["processes killed"] += 1
            with suppress(psutil.Error):
                victim.kill()

    def _fill_disk(self):
        leaving = self._random.choice([0, 0, 8_000, 40_000, 300_000])
        if not self._disk.is_full:
            self._tell(f"fill the disk, but for {leaving} bytes")
            self._faults["full disks"] += 1
            self._disk.fill(leaving)

    def _free_disk(self):
        if self._disk.is_full:
            self._tell("free the disk")
            self._disk.free()
            self._promises.check_repository()

    def _crew(self, *arguments, cut_off=_CUT_OFF):
        """Returns whether it succeeded. It may fail, but only with a cause and a fix."""
        choose, world = self._random, self._world
        backend, delay = choose.choice(BACKENDS), choose.uniform(0.05, 0.8)
        blow = choose.choice([signal.SIGINT, signal.SIGKILL]) if choose.random() < cut_off else None
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        env = world.env | {"CREW_SANDBOX": backend}
        with subprocess.Popen(
            [CREW, *arguments], env=env, cwd=world.folder, start_new_session=True, **pipes
        ) as command:
            try:
                said, blow = command.communicate(timeout=delay if blow else 120)[1], None
            except subprocess.TimeoutExpired:
                os.killpg(command.pid, blow or signal.SIGKILL)
                said = command.communicate(timeout=120)[1]
                assert blow, f"crew {arguments} hung"
        self._faults.update(["commands", *(["commands cut off"] if blow else [])])
        outcome = f"{blow.name if blow else ''} {command.returncode} {said.partition(chr(10))[0][:140]}"
        self._tell(f"{' '.join(arguments)[:60]} on {backend}: {outcome}")
        assert "/confine/" not in said and "/tui/" not in said, said  # Python's own start can't be kept quiet
        assert blow or command.returncode == 0 or "\nfix: " in said, said
        return command.returncode == 0

    def _any_worker(self):
        return self._random.choice(sorted(self._workers))

    def _new_job(self, name):
        return self._promises.new_job(name, pause=self._random.uniform(0, 1.5))
