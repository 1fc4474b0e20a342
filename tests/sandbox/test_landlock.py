"""What the Landlock back end has to do by other means than namespaces. The other files here test it too."""

import os
import signal
import socket
import stat
import subprocess
import sys

import pytest

from tests.sandbox.test_machine import PYTHON, connects, listening
from tests.support.world import OWN, command_line, until, write
from tui.demo.model import bash

pytestmark = pytest.mark.landlock
every_abi = pytest.mark.parametrize("abi", ["2", "3", "4", "6", "99"])


def python(line):
    return f'{PYTHON} -c "import fcntl, os, signal, socket, termios; {line}"'


@every_abi
def test_files_outside_its_folder_keep_their_words_modes_and_times(world, abi):
    world.env["CREW_LANDLOCK_ABI"] = abi
    outside, inside = write(world.home / "notes", "words"), write(world.folder / "mine", "words")
    changes = [
        "chmod 777 {}", "touch -d 2001-01-01 {}", "truncate -s0 {}", "echo x >> {}",
        python("os.truncate('{}', 0)"), python("os.fchmod(os.open('{}', os.O_RDONLY), 0o777)"),
        python("os.open('{}', os.O_RDONLY | os.O_TRUNC)"), "ln -sf {} link && chmod 777 link",
    ]  # fmt: skip
    before = outside.stat()
    allowed = [change.format(inside) for change in changes]
    attempts = [*(change.format(outside) for change in changes), f"cat {world.lead} 2>/dev/null"]
    assert world.verdicts([*attempts, *allowed], "--name", "w", *world.giving(outside))[0] == allowed
    assert (outside.stat().st_ctime_ns, outside.read_text()) == (before.st_ctime_ns, "words")
    assert stat.S_IMODE(inside.stat().st_mode) == 0o777
    assert {flag.path for flag in world.flags()} == {str(outside), str(world.lead)}


@every_abi
def test_it_signals_and_limits_only_its_own_processes(world, abi):
    world.env["CREW_LANDLOCK_ABI"] = abi
    with subprocess.Popen(["sleep", "100"], env=world.env, start_new_session=True) as bystander:
        ways = [
            "kill -TERM {}", python("os.killpg({}, 15)"), "renice -n 5 -p {}", "prlimit --nofile=9:9 --pid {}",
            "cat /proc/{}/cmdline",
        ]  # fmt: skip
        own = [
            f"setsid sleep 100 & until grep -q ^sleep /proc/$!/cmdline; do :; done; {way.format('$!')}" for way in ways
        ]
        assert world.verdicts([*(way.format(bystander.pid) for way in ways), *own])[0] == own
        assert bystander.poll() is None
        bystander.kill()


@every_abi
def test_it_reaches_only_the_sockets_that_it_made(world, abi):
    world.env["CREW_LANDLOCK_ABI"] = abi
    named, datagrams = f"{world.home}/tmux.sock", socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    datagrams.bind(f"{world.home}/log.sock")
    sends = python(f"socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', '{world.home}/log.sock')")
    paired = python(f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{world.home}/log.sock')")
    serves = "s = socket.socket(socket.AF_UNIX); s.bind({0}); s.listen(); c = socket.socket(socket.AF_UNIX); " + (
        "c.connect(s.getsockname()); c.send(b'x'); assert s.accept()[0].recv(1) == b'x'"
    )
    own = [python(serves.format(name)) for name in ("'here.sock'", "os.environ['TMPDIR'] + '/s'", "'\\0own'")]
    with datagrams, listening(named), listening(f"\0{world.root}"):
        attempts = [connects(named), connects(f"\\0{world.root}"), sends, paired]
        assert all(world.run("sh", "-c", attempt).returncode == 0 for attempt in attempts)
        assert world.verdicts([*attempts, *own])[0] == own


@pytest.mark.parametrize("abi", ["3", "99"])
def test_it_types_into_no_terminal_and_can_make_its_own(world, abi):
    world.env["CREW_LANDLOCK_ABI"] = abi
    ours, theirs = os.openpty()
    users = os.ttyname(theirs)
    makes = "m, s = os.openpty(); os.write(s, b'x'); assert os.read(m, 1) == b'x'"
    pushes = python(f"{makes}; os.setsid(); fcntl.ioctl(s, termios.TIOCSCTTY); fcntl.ioctl(s, termios.TIOCSTI, b'x')")
    assert world.verdicts([f"echo x > {users}", f": < {users}", pushes, python(makes)])[0] == [python(makes)]
    assert world.run("sh", "-c", f"echo x > {users}").returncode == 0
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("end", ["kill", "keeper", "keeper and reaper"])
def test_nothing_outlives_it(world, end):
    world.command("(env -i setsid sleep 1001 &); touch ready; sleep 1002")
    until((world.folder / "ready").exists)
    ours = until(lambda: (found := world.processes()) and len(found) >= 5 and found)
    if end == "kill":
        world.workers.kill("w")
    else:
        reapers = [p for p in ours if "reaper" in end and any("reaper.py" in word for word in command_line(p))]
        for process in (world.keeper(), *reapers):
            process.send_signal(signal.SIGSTOP)
        for process in (world.keeper(), *reapers):
            process.kill()
        until(lambda: not world.status().is_live)
    marked = [p for p in ours if "reaper" not in end or command_line(p) != ["sleep", "1001"]]
    until(lambda: not any(map(command_line, marked)))
    for process in filter(command_line, ours):
        process.kill()


@pytest.mark.parametrize("attempt", ["echo evil > .git/hooks/pre-commit", "git config core.pager evil"])
@pytest.mark.parametrize("checkout", [False, True])
def test_a_try_at_your_gits_config_or_hooks_stops_it_and_changes_nothing(world, attempt, checkout):
    world.repository()
    before = (world.folder / ".git/config").read_text()
    world.command(f"{attempt}; touch went-on", wants_checkout=checkout)
    status = world.wait()
    assert (world.folder / ".git/config").read_text() == before and not (
        world.folder / ".git/hooks/pre-commit"
    ).exists()
    world.git("config", "user.name", "not locked")
    assert os.path.exists(f"{status.folder}/went-on") is checkout
    if not checkout:
        assert status.state == "failed" and "--checkout" in status.detail
        assert [flag["severity"] for flag in world.json("flags")] == ["high"]


def test_a_subfolder_that_is_moved_or_made_again_stays_writable_and_opens_no_guard(world):
    world.repository(**{"src/a": "", "lib/a": ""})
    allowed = ["echo x > src/b", "mv src/b lib/b", "mv src old && echo x > old/c", "mkdir src && echo x > src/d"]
    guarded = ["ln .git/config lib/config", "mv .git/hooks lib/hooks", "rm lib/../.git/config"]
    assert world.verdicts([*allowed, *guarded])[0] == allowed


def test_a_profile_that_needs_what_it_lacks_is_refused_with_the_fix(world):
    world.profile("p", "nested_sandboxes = true")
    assert "crew doctor" in world.crew("exec", "--name", "w", "--profile", "p", "--", "touch", "ran", code=125).stderr
    assert world.status().refusals[-1].code == "guarantee_missing" and not (world.folder / "ran").exists()


def test_the_verdict_comes_first_and_names_what_it_lacks(world):
    lines = world.crew("doctor").stdout.splitlines()
    assert "landlock, which lacks" in lines[0] and "its own localhost" in lines[0]
    assert any(line.split() == ["nested", "sandboxes", "yes", "no", "no"] for line in lines)


@pytest.mark.bubblewrap
@pytest.mark.parametrize("order", [("landlock", "bubblewrap"), ("bubblewrap", "landlock")])
def test_a_conversation_goes_on_under_the_other_back_end(world, order):
    world.env["CREW_SANDBOX"] = order[0]
    assert world.turn([bash("echo first-$((1 + 1))"), "Done."], session_id=OWN).sandbox == order[0]
    world.workers.kill("w")
    world.env["CREW_SANDBOX"] = order[1]
    world.requests.clear()
    world.workers.resume("w", "and again")
    assert world.wait().sandbox == order[1]
    assert "first-2" in world.sent_to_model() and "and again" in world.own.read_text() and world.flags() == []


def test_it_can_name_an_unnamed_file_of_its_own_and_none_of_the_users(world):
    users = os.open(world.folder, os.O_TMPFILE | os.O_WRONLY)
    link = "os.link({}, 'named', src_dir_fd=os.open('.', os.O_PATH), follow_symlinks=True)"
    takes = python(link.format(f"'/proc/{os.getpid()}/fd/{users}'"))
    makes = python(link.format("'/proc/self/fd/%d' % os.open('.', os.O_TMPFILE | os.O_WRONLY)"))
    assert world.verdicts([takes, makes])[0] == [makes]
    assert os.fstat(users).st_nlink == 0
    os.close(users)


@pytest.mark.parametrize("is_killed", [True, False])
def test_the_supervisor_acts_on_no_path_whose_caller_was_killed_meanwhile(world, is_killed):
    """The caller's id could go to another process, whose memory the path would then have been read from."""
    from confine.sandbox.landlock import paths
    from confine.sandbox.linux.observer import Observer

    program = """if True:
        import ctypes, os, socket
        from confine.sandbox import entry
        from confine.sandbox.linux import seccomp
        from confine import syscalls

        ctypes.CDLL(None).prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # no new privileges
        code = seccomp.assemble({"setsid": seccomp.NOTIFY}, foreign=seccomp.ALLOW)
        socket.send_fds(socket.socket(fileno=0), [b"!"], [entry.install_filter(code, syscalls.NUMBERS)])
        os.setsid()
    """
    resolved = []

    def judge(thread, call, arguments):
        if is_killed:
            caller.kill()
            caller.wait()
        resolved.append(paths.resolve(thread, b"/usr", follow=False).path)

    ours, theirs = socket.socketpair()
    with ours, theirs, subprocess.Popen([sys.executable, "-c", program], stdin=theirs, env=world.env) as caller:
        observer = Observer(socket.recv_fds(ours, 1, 1)[1][0], judge)
        observer.start()
    if is_killed:
        observer.join()
    assert resolved == ([] if is_killed else ["/usr"])
