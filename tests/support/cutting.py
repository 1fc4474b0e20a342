"""Cuts crew off at each step that the system can see: each file replaced, and each process, thread and socket made.

It needs no knowledge of crew's code. Python's audit events mark the steps, and this file stands in for the
interpreter, so that the keepers that the command starts count on.
"""

import contextlib
import itertools
import os
import runpy
import sys

import psutil

KILL_KEEPER, KILL_SANDBOX, KILL_CALLER = "keeper", "sandbox", "caller"
STEPS = ("os.rename", "os.symlink", "subprocess.Popen", "socket.bind", "socket.__new__", "_thread.start_new_thread")
ON_DISK = STEPS[:2]


def cut_points(world, arguments, victim, share=0, shares=1, steps=STEPS):
    """Runs `crew ARGUMENTS` once for each step, killing the victim just before it. Yields after each cut."""
    python, struck = world.root / "cutting-python", world.root / "struck"
    for step in itertools.count(share + 1, shares):
        helper = f'[ "$1" != -I ] || exec {os.path.realpath(sys.executable)} "$@"'
        cutter = f'exec {sys.executable} -P {__file__} {python} {struck} {victim} {step} {",".join(steps)} "$@"'
        python.write_text(f"#!/bin/sh\n{helper}\n{cutter}\n")
        python.chmod(0o755)
        done = world.run(python, "-m", "tui", *arguments)
        assert "Traceback" not in done.stderr, done.stderr
        if not struck.exists():
            assert step > shares, "nothing was cut"
            return
        struck.unlink()
        yield step


def has_sandbox(children):
    return not {"bwrap", "python", "python3"}.isdisjoint(name_of(child).partition(".")[0] for child in children)


def name_of(process):
    try:
        return process.name()
    except psutil.Error:
        return ""


def main(python, struck, victim, step, steps, *arguments):
    module, *rest = arguments[arguments.index("-m") + 1 :]
    counter = itertools.count(1)

    def strike(event, details):
        if event not in steps.split(",") or (module == "tui") != (victim == KILL_CALLER):
            return
        victims = psutil.Process().children() if victim == KILL_SANDBOX else [psutil.Process()]
        if (victim != KILL_SANDBOX or has_sandbox(victims)) and next(counter) == int(step):
            open(struck, "w").close()
            for process in victims:
                with contextlib.suppress(psutil.Error):
                    process.kill()

    sys.executable, sys.argv = python, [module, *rest]
    sys.addaudithook(strike)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
