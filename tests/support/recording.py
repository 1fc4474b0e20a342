"""Runs a job on Linux with what a worker would get on macOS, and puts each path that it touches to the evaluator.

The job is not confined, so that one denial does not hide the next.
"""

import os
import re

from confine.agents.claude.rules import Routine
from confine.flags.ranking import is_tool_noise
from confine.launch.run import make_private_places
from confine.launch.worker_plan import make_plan
from confine.model.denial import Actor, Denial
from confine.model.paths import within
from confine.policy.conversations import Session
from confine.policy.places import Places
from confine.policy.verdicts import Verdicts, Visibility
from confine.sandbox import own_home
from confine.sandbox.base import Launch
from confine.sandbox.seatbelt.backend import variables
from confine.sandbox.seatbelt.compile import compile_profile
from tests.support.seatbelt import Evaluator
from tests.support.world import need

_CALL = re.compile(r"(\d+) +(\w+)\((.*)\) += (\S+?)(?:<(/.*?)(?:<[^>]*>)?>)?(?:\(deleted\))?$")
_PATH = re.compile(r'(?:<(/[^>]*)>, )?"((?:[^"\\]|\\.)*)"')
_ONLY_ON_LINUX = ("/proc", "/sys", "/run", "/dev/shm", "/dev/pts")
_ELSEWHERE_ON_MACOS = re.compile("/crew-temp-|^/tmp/hsperfdata_")
_CREATE, _UNLINK, _DATA = "file-write-create", "file-write-unlink", "file-write-data"
_OF_NAMES = {
    "mkdir": [_CREATE], "mknod": [_CREATE], "symlink": [None, _CREATE], "link": ["file-link", _CREATE],
    "rename": [_UNLINK, _CREATE], "unlink": [_UNLINK], "rmdir": [_UNLINK], "readlink": ["file-read-metadata"],
}  # fmt: skip
"""The operation on each path of a call that follows no link in the last place."""
_AS_FLAGGED = {_CREATE: "mkdir"}
_GIT = Actor("git-remote-http")
"""The log names no program, so each path gets the benefit of being git's."""


def touched(log, folder):
    """Each operation of Seatbelt's with its real path, from strace's lines."""
    folders, handles = {}, {}
    for call in filter(None, map(_CALL.match, log.splitlines())):
        thread, name, arguments, handle, opened = call.groups()
        here = re.search(r"AT_FDCWD<([^>]*)>", arguments)
        folders[thread] = here[1] if here else folders.get(thread, folder)
        paths = [os.path.join(base or folders[thread], path) for base, path in _PATH.findall(arguments)]
        paths = [re.sub(r"^/proc/self/fd/(\d+)", lambda found: handles.get(found[1], "/proc"), path) for path in paths]
        kind = re.sub(r"at2?$", "", name)
        if name == "fchdir":
            folders[thread] = re.search("<(.*)>", arguments)[1]
        elif opened:
            handles[handle] = opened
            writes = re.search("O_WRONLY|O_RDWR|O_CREAT", arguments)
            yield _DATA if writes else "file-read-metadata" if "O_PATH" in arguments else "file-read-data", opened
        elif any(path.startswith(("/proc", "/dev/fd")) for path in paths):
            continue  # resolved here, these would name this process's own files
        elif kind in _OF_NAMES:
            for operation, path in zip(_OF_NAMES[kind], paths, strict=False):
                if operation:
                    yield operation, os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        elif paths and '""' not in arguments and "AT_SYMLINK_NOFOLLOW" not in arguments and kind != "lstat":
            changes = re.search("chmod|chown|utime|truncate|setxattr", kind)
            yield "file-write-mode" if changes else "file-read-metadata", os.path.realpath(paths[0])


def run_as_on_macos(world, spec):
    """Returns the finished process, all that it touched, and what Seatbelt would deny and crew would flag."""
    places = Places.from_env(world.env | {"CREW_SANDBOX": "seatbelt"})
    plan = make_plan(places, spec)
    make_private_places(plan)
    plan.agent.prepare(plan.profile)
    private = plan.needs.private
    launch = Launch(
        profile=plan.profile, command=plan.command, env=plan.env, redirects=plan.needs.agent.redirects,
        folder=plan.folder, private=private, scratch=private, canary="", stdio=(0, 1, 2),
    )  # fmt: skip
    direct = {name: world.env[name] for name in world.model.env if name in world.env}  # no keeper relays its calls
    env, log = plan.env | variables(launch, "TAG") | direct, world.root / "strace.log"
    strace = [
        need("strace"),
        "-fqqyz",
        "--seccomp-bpf",
        "-s4096",
        "-e",
        "trace=%file,fchdir",
        "-e",
        "signal=none",
        "-o",
        log,
    ]
    done = world.run("env", "-i", *(f"{name}={env[name]}" for name in env), *strace, *plan.command, cwd=plan.folder)
    seen = {pair for pair in touched(log.read_text(errors="replace"), plan.folder) if not _is_only_on_linux(pair[1])}
    own_home.sweep(private)

    seatbelt = Evaluator(compile_profile(plan.profile, places.home, "TAG", []))
    routine = Routine(places, Session.of(places, plan.folder, plan.agent.session_id))
    verdicts, denied = Verdicts(plan.profile), []
    for operation, path in sorted(seen):
        denial = Denial(path, _AS_FLAGGED.get(operation, "read" if "read" in operation else "write"), _GIT)
        is_probe = "read" in operation and verdicts.look(path).visibility is Visibility.WITHHELD
        if not (seatbelt.allows(operation, path) or is_probe or routine.covers(denial) or is_tool_noise(denial)):
            denied.append(f"{operation} {path}")
    return done, seen, denied


def _is_only_on_linux(path):
    return (
        path == "/home"
        or any(within(path, place) for place in _ONLY_ON_LINUX)
        or bool(_ELSEWHERE_ON_MACOS.search(path))
    )
