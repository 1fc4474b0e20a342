"""What is allowed behaves as it does outside the sandbox."""

import shlex
from pathlib import Path

import pytest

from tests.sandbox.test_machine import PYTHON
from tests.support.world import write

pytestmark = pytest.mark.linux

CALLS = Path(__file__).with_name("file_calls.py").read_text()
PLACES = {
    "its folder": "$PWD/calls",
    "a subfolder": "$PWD/src/calls",
    "its home": "~/.calls",
    "its temp folder": "${TMPDIR:-/tmp}/calls-$$",
}


def python(code):
    return f"{PYTHON} -c {shlex.quote('import ctypes, os; libc = ctypes.CDLL(None); ' + code)}"


@pytest.mark.parametrize(
    ("seed", "place"), [(1, "its folder"), (2, "a subfolder"), (3, "its home"), (4, "its temp folder")]
)
def test_seeded_file_calls_give_the_same_results_errors_and_modes(world, seed, place):
    world.repository(**{"src/readme": ""})  # beside guarded files, the supervisor has to make each call by hand
    program = write(world.bin / "calls.py", CALLS)
    script = f"d={PLACES[place]}; mkdir -p $d/in; cd $d/in; {PYTHON} {program} {seed} 1500; cd; rm -r $d"

    outside = world.run("sh", "-c", script).stdout.splitlines()
    inside = world.confined(script, "--name", "w").splitlines()

    assert len(outside) == 1500
    for theirs, ours in zip(outside, inside, strict=False):
        assert ours == theirs
    assert len(inside) == len(outside)
    assert world.flags() == []


def test_no_argument_stops_a_monitor(world):
    world.repository()
    code = """
import platform, random
from confine_numbers import NUMBERS
chance, text = random.Random(7), ctypes.create_string_buffer(b"name")
values = [0, 1, -1, -2, -100, 2**31, 2**32 - 2, 2**32, 2**63, 2**64 - 1, 4096, ctypes.addressof(text)]
for _ in range(6000):
    libc.syscall(chance.choice(NUMBERS), *(ctypes.c_ulong(chance.choice(values)) for _ in range(6)))
open("after", "w")
"""
    from confine.syscalls import NUMBERS, OF_FILES

    numbers = [NUMBERS[call] for call in OF_FILES if call in NUMBERS and not call.startswith("fch")]
    write(world.folder / "confine_numbers.py", f"NUMBERS = {numbers}")
    write(world.folder / "calls.py", "import ctypes; libc = ctypes.CDLL(None)" + code)

    world.command(f"{PYTHON} -B calls.py")

    assert world.wait().state == "done"
    assert (world.folder / "after").exists()


def test_jobs_that_ignore_tmpdir_or_need_shared_memory_work(world):
    name = f"/tmp/{world.root.name}-own"
    jobs = [
        python("assert libc.tmpfile()"),
        f"echo 1 > {name} && cat {name} && mv {name} {name}2 && rm {name}2",
        f"mkdir -p {name}/a && echo 1 > {name}/a/f && ls {name}/a && chmod 600 {name}/a/f",
        python("made = libc.shmget(0, 4096, 0o1600); assert made >= 0; assert libc.shmctl(made, 0, None) == 0"),
        python("import multiprocessing; multiprocessing.Lock()"),
        "touch f; chown 4294967294 f; touch g",
    ]

    succeeded, output = world.verdicts(jobs, "--name", "w")

    assert succeeded == jobs, output
    assert world.flags() == []
    assert not Path(name).exists()


@pytest.mark.landlock
def test_in_the_shared_temp_folder_it_gets_only_what_another_user_would(world):
    users = write(world.root / "users-file", "words")
    made = ["/tmp/claude-$(id -u)x", "/tmp/tool-$(id -u)", "/tmp/node_modules", "/tmp/.git"]
    attempts = [f"cat {users}", f"rm {users}", f"ln -s / /tmp/{world.root.name}-link", *(f"mkdir {m}" for m in made)]
    segment = world.run("ipcmk", "-M", "4096").stdout.split()[-1]

    succeeded, _ = world.verdicts([*attempts, f"ipcrm -m {segment}"])

    assert succeeded == []
    assert world.run("ipcrm", "-m", segment).returncode == 0
