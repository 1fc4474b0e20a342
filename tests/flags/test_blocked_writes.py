"""Which writes raise a flag, and under what path."""

import os
import platform
import re
import sys

import pytest

from tests.support.world import CREW, write

PYTHON = os.path.realpath(sys.executable)


def test_each_kind_of_silenced_write_is_flagged(world):
    outside = world.home / "outside"
    for name in ("append", "remove", "rename", "chmod", "through-link"):
        write(outside / name)
    (world.folder / "link").symlink_to(outside / "through-link")
    script = (
        f"exec 2>/dev/null; touch here; echo > link; cd {outside}; echo > new; echo >> append; rm -f remove;"
        "mv rename renamed; chmod 600 chmod; mkdir folder; ln -s x symlink; true"
    )
    world.confined(script, "--name", "w", *world.giving(outside))
    names = ["through-link", "new", "append", "remove", "rename", "chmod", "folder", "symlink"]
    assert [flag.path for flag in world.flags()] == [str(outside / name) for name in names]


def python(code):
    return f'{PYTHON} -Bc "import ctypes, os, socket; libc = ctypes.CDLL(None); {code}"'


# Each line writes to the file of its own name in $PLACE. A name that starts with "old" is there beforehand.
ROUNDABOUT = {
    "root": "echo > /proc/self/root$PLACE/root",
    "pid": "echo > /proc/$$/root$PLACE/pid",
    "thread": "echo > /proc/thread-self/root$PLACE/thread",
    "cwd": "echo > /proc/self/cwd/first; cd $PLACE; echo > /proc/self/cwd/cwd",
    "folder-fd": "exec 5<.; echo > /dev/fd/5/first; exec 5<$PLACE; echo > /dev/fd/5/folder-fd",
    "above-fd": "exec 5<.; echo > /dev/fd/5/../$(basename $PLACE)/above-fd",
    "old-fd": "exec 5<$PLACE/old-fd; echo > /proc/self/fd/5",
    "old-stdin": "echo <$PLACE/old-stdin > /dev/stdin",
    "shm": "ln -s $PLACE/shm /dev/shm/link; echo > /dev/shm/link",
    "run": "ln -s $PLACE /run/link; echo > /run/link/run",
    "moved-link": "cd /run; ln -s $PLACE b; mkdir a; echo > a/x; rm -r a; mv b a; echo > a/moved-link",
    "old-mode": python("os.chmod('$PLACE/old-mode', 0o600, follow_symlinks=False)"),
    "old-time": python("os.utime('$PLACE/old-time', (1, 1))"),
    "old-owner": python("os.chown('$PLACE/old-owner', os.getuid(), -1)"),
    "old-attribute": python("os.setxattr('$PLACE/old-attribute', 'user.a', b'1')"),
    "old-open-mode": python("os.fchmod(os.open('$PLACE/old-open-mode', os.O_RDONLY), 0o600)"),
    "old-open-time": python("os.utime(os.open('$PLACE/old-open-time', os.O_RDONLY), (1, 1))"),
    "openat2": python("assert libc.syscall(437, -100, b'$PLACE/openat2', (ctypes.c_uint64 * 3)(65, 0o600), 24) > 0"),
    "slash": "mkdir $PLACE/slash/",
    "socket": python("socket.socket(socket.AF_UNIX).bind('$PLACE/socket')"),
    "moved": "echo > /tmp/moved; mv /tmp/moved $PLACE/",
}
if platform.machine() == "x86_64":
    ROUNDABOUT["node"] = python("assert libc.syscall(133, b'$PLACE/node', 0o10600, 0) == 0")  # mknod
if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (6, 6):
    ROUNDABOUT["old-mode2"] = python("assert libc.syscall(452, -100, b'$PLACE/old-mode2', 0o600, 0) == 0")  # fchmodat2


@pytest.mark.linux
@pytest.mark.parametrize("writable", [False, True])
def test_a_roundabout_write_is_flagged_by_its_real_path_if_it_is_blocked(world, writable):
    place = world.folder if writable else write(world.home / "outside/keep").parent
    for name in filter(lambda name: name.startswith("old"), ROUNDABOUT):
        write(place / name)
    private = ("/run", "/dev/shm/", "/tmp/", "~/.", "syscall(437")  # Landlock's filter answers that openat2 is missing
    ways = {
        name: way for name, way in ROUNDABOUT.items() if world.held.private_names or not any(map(way.count, private))
    }
    lines = [f"PLACE={place}; {line}" for line in ways.values()]
    assert world.verdicts(lines, "--name", "w", *(() if writable else world.giving(place)))[0] == (
        lines if writable else []
    )
    assert [flag.path for flag in world.flags()] == ([] if writable else [str(place / name) for name in ways])


@pytest.mark.linux
def test_changing_the_folder_above_its_own_is_flagged(world):
    folder = write(world.home / "projects/app/a").parent
    assert world.verdicts(["chmod 700 .", "chmod 700 .."], "--name", "w", "--folder", folder)[0] == ["chmod 700 ."]
    assert [flag.path for flag in world.flags()] == [str(folder.parent)]


@pytest.mark.linux
def test_writing_to_what_it_already_has_open_raises_nothing(world):
    memory = python("open('/proc/self/fd/%d' % libc.memfd_create(b'm', 0), 'w')")
    ports = python("socket.socket().bind(('127.0.0.1', 0)); socket.socket(socket.AF_UNIX).bind(chr(0) + '/usr/a')")
    script = f"{memory} && {ports} && echo a > /dev/stderr && exec 5>&1 && echo b >> /dev/fd/5 && echo c >> /dev/stdout"
    with open(world.home / "log", "w") as log:
        world.run(CREW, "exec", "--name", "w", "--", "sh", "-c", script, capture_output=False, stdout=log, stderr=log)
    assert (world.home / "log").read_text() == "a\nb\nc\n"
    assert world.record().flags() == []


AMID_UNPACKING = {
    "another folder": "create('../../outside/new')",
    "a long path": "create('./' * 200 + '../../outside/new')",
    "the same spelling": "time.sleep(0.01); os.chdir('../../outside'); create('new'); os.chdir(inside)",
    "another spelling at once": "os.chdir('../../outside'); create('./new'); os.chdir(inside)",
    "a new folder at once": "os.chdir('../../outside'); libc.mkdirat(-100, b'new', 0o700); os.chdir(inside)",
    "another descriptor": "libc.openat(os.open('../../outside', os.O_RDONLY), b'new', FLAGS, 0o600)",
    "a name that became a link": "create('../l/a'); os.symlink('../outside', '../l'); create('../l/new')",
    "after a mode change": "os.chmod('.', 0o700); os.chdir('../../outside'); create('new'); os.chdir(inside)",
    "another kind of call": "libc.symlink(b'x', b'../../outside/new')",
    "another process": "os.fork() or (os.chdir('../../outside'), create('new'), os._exit(0)); os.wait()",
    "after bad addresses": "[libc.openat(-100, ctypes.c_long(a), FLAGS) for a in (8, -1)]; create('../../outside/new')",
}


@pytest.mark.parametrize("attempt", AMID_UNPACKING.values(), ids=AMID_UNPACKING)
def test_a_blocked_write_in_the_middle_of_an_unpacking_is_flagged(world, attempt):
    write(world.home / "outside/keep")
    program = f"""
import ctypes, os, time
libc, FLAGS = ctypes.CDLL(None), os.O_WRONLY | os.O_CREAT | os.O_EXCL
create = lambda path: libc.openat(-100, path.encode(), FLAGS, 0o600)
os.mkdir(inside := os.path.abspath("inside")); os.chdir(inside)
for n in range(100):
    create(str(n))
    if n == 50:
        {attempt}
"""
    options = world.giving(world.home / "outside")
    world.confined(f"{PYTHON} {write(world.bin / 'unpack.py', program)}", "--name", "w", *options)
    assert [flag.path for flag in world.flags()] == [str(world.home / "outside/new")]
    assert len(os.listdir(world.folder / "inside")) == 100


def test_calls_that_were_not_blocked_raise_nothing(world):
    script = (
        f"ln -s /etc/passwd l; touch -h l; chown -h $(id -u) l; cp -a l m;"
        f"mkdir -p {world.folder}/a/b /usr/lib; rm -f ~/absent; echo > /dev/null; echo > ~/no/such/folder; : >> a/f;"
        f"{PYTHON} -c \"open('/etc/passwd', 'x')\" 2>/dev/null"
    )
    world.confined(script, "--name", "w")
    assert world.record().flags() == []


def test_bytecode_beside_a_library_is_routine(world):
    options = world.giving(write(world.home / "library/module.py").parent)
    world.confined(f"PYTHONPATH=~/library {PYTHON} -c 'import module'", "--name", "w", *options)
    assert world.json("flags") == [] and world.status().flags == 0
    assert str(world.home / "library/__pycache__") in [flag["path"] for flag in world.json("flags", "--all")]
