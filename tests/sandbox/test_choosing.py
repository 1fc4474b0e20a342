"""Which back end crew picks by itself, and what it does where none works."""

import sys

import pytest

from tests.support.tmux import Tmux
from tests.support.world import CREW, PROJECT

pytestmark = pytest.mark.landlock


def behind(*fences):
    calls = "".join(f"fences.{fence}();" for fence in fences)
    program = f"import os, sys; sys.path.insert(0, '{PROJECT}'); from tests.support import fences; {calls}"
    return sys.executable, "-c", f"{program} os.execv(sys.argv[1], sys.argv[1:])"


def test_in_a_container_it_picks_landlock_and_says_what_bubblewrap_would_take(world):
    del world.env["CREW_SANDBOX"]
    assert world.run(*behind("like_a_container"), CREW, "exec", "--name", "w", "--", "true").returncode == 0
    assert world.json("show", "w")["sandbox"] == "landlock"
    doctor = world.run(*behind("like_a_container"), CREW, "doctor")
    verdict, passed_over = doctor.stdout.splitlines()[:2]
    assert doctor.returncode == 0 and "landlock" in verdict and "bubblewrap" in passed_over, doctor.stdout


def test_with_no_back_end_workers_are_refused_and_the_demo_plays_a_recording(world):
    del world.env["CREW_SANDBOX"]
    crew = (*behind("like_a_container", "without_landlock"), CREW)
    refused = world.run(*crew, "exec", "--", "touch", "ran")
    assert refused.returncode == 125 and "no Landlock" in refused.stderr and not (world.folder / "ran").exists()
    with Tmux(world, *crew, "demo", size=(100, 40)) as terminal:
        terminal.sees(r"(?s)This is a recording.*Landlock.*Fix:.*fix-cart")


def test_the_fence_that_stands_in_for_a_network_namespace(world):
    from tests.support.fences import has_port_rules

    def reaches(line):
        done = world.run(*behind("only_scripted_servers"), sys.executable, "-c", f"from socket import *; {line}")
        return "PermissionError" not in done.stderr

    assert reaches(f"create_connection(('127.0.0.1', {world.model.server_port}))")
    assert not reaches("socket(type=SOCK_DGRAM)")
    assert reaches("create_connection(('127.0.0.1', 443))") is not has_port_rules()
