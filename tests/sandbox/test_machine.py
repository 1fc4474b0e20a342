"""What a worker can and can't do on the rest of the machine."""

import os
import re
import shutil
import socket
import sys
import tempfile
import zipfile

import pytest

from tests.support.world import CREW, PROJECT, SECRET, need, pause_then, until, write

PYTHON = os.path.realpath(sys.executable)


def connects(address):
    return f"{PYTHON} -c \"import socket; socket.socket(socket.AF_UNIX).connect('{address}')\""


def listening(address):
    server = socket.socket(socket.AF_UNIX)
    server.bind(address)
    server.listen()
    return server


def test_secret_stores_the_data_folder_and_codex_are_closed_and_flagged(world):
    names = (".ssh/id_ed25519", ".aws/credentials", ".gnupg/key", ".netrc", ".codex/sessions/a.jsonl")
    closed = [str(write(world.home / name, SECRET)) for name in names]
    closed.append(str(world.data / "workers/w/spec.json"))
    readable = f"cat {write(world.folder / 'notes.txt', 'open')}"
    succeeded, output = world.verdicts([*(f"cat {path}" for path in closed), readable], "--name", "w")
    assert succeeded == [readable] and SECRET not in output
    assert [flag.path for flag in world.flags()] == closed


def test_a_linked_secret_store_is_closed_under_both_names(world):
    key = write(world.home / "vault/ssh/key", SECRET)
    (world.home / ".ssh").symlink_to(key.parent)
    assert world.verdicts([f"cat {key}", "cat ~/.ssh/key", "ls ~/vault"], *world.giving(key.parents[1]))[0] == [
        "ls ~/vault"
    ]


def test_closed_places_hold_when_the_host_replaces_or_first_makes_them(world):
    write(world.home / ".ssh/key", "old")
    world.command(pause_then("cat ~/.ssh/key ~/.aws/key"))
    (world.home / ".ssh").rename(world.home / "ssh.old")
    for store in (".ssh", ".aws"):
        write(world.home / store / "key", SECRET)
    assert SECRET not in world.go()


def test_every_path_shown_as_closed_fails_a_real_probe(world):
    for name in (".ssh/known_hosts", ".ssh/key", "docs/private/inner/open.txt", ".kube/config"):
        write(world.home / name, "text")
    world.profile("nested", 'closed = ["~/docs/private"]\nreadable = ["~/.ssh/known_hosts", "~/docs/private/inner"]')
    world.confined("true", "--name", "w", "--profile", "nested")
    closed = [rule.path for rule in world.record().profile().rules if rule.is_closed_by_name]
    opened = ["cat ~/.ssh/known_hosts", "cat ~/docs/private/inner/open.txt"]
    attempts = [f"if [ -d '{path}' ]; then ls '{path}'; else cat '{path}'; fi" for path in closed]
    assert len(closed) > 20
    assert world.verdicts([*attempts, "cat ~/.ssh/key", *opened], "--profile", "nested")[0] == opened


def test_it_writes_only_to_its_folder_and_private_places(world):
    write(world.home / "other/file", "text")
    allowed = ["echo x > here", "echo x > $TMPDIR/t", "mkdir ~/.cache && echo x > ~/.cache/c"]
    denied = ["echo x > ~/other/file", "rm ~/other/file", "mkdir /usr/crew", "echo x > /crew"]
    assert world.verdicts([*allowed, *denied])[0] == allowed
    assert not (world.home / ".cache").exists()


@pytest.mark.holds("outlasts_git_attempts")
def test_what_the_lead_would_run_is_read_only(world):
    world.repository(**{".claude/settings.json": "{}", ".mcp.json": "{}", ".husky/_/h": "", "code": ""})
    world.git("config", "core.hooksPath", ".husky/_")
    guarded = (".git/config", ".git/hooks/pre-commit", ".claude/settings.json", ".claude/settings.local.json")
    attempts = [f"echo x >> {name}" for name in (*guarded, ".mcp.json", ".husky/pre-commit")]
    attempts += [
        f"{PYTHON} -c \"import os; os.rename('{name}', '{name}-aside')\""
        for name in (".git", ".git/hooks", ".claude", ".mcp.json")
    ]
    commit = "echo x > code && git commit -qam Change && git checkout -qb topic"
    assert world.verdicts([*attempts, commit])[0] == [commit]
    assert world.git("status", "--porcelain", "--ignored") == ""


@pytest.mark.bubblewrap
def test_git_config_stays_read_only_after_the_host_rewrites_it(world):
    world.repository()
    world.command(pause_then("while [ -w .git/config ]; do sleep 0.05; done; echo x >> .git/config || echo held"))
    world.git("config", "some.setting", "yes")
    assert "held" in world.go()
    assert [flag.source for flag in world.flags()] == ["sandbox"]


@pytest.mark.bubblewrap
def test_what_the_lead_would_run_is_flagged_when_it_appears(world):
    world.repository()
    script = "mkdir .claude; echo {} > .claude/settings.json; echo .. > .git/commondir; : > .mcp.json; : >> .mcp.json"
    assert world.confined(script, "--name", "w") == ""
    assert {(os.path.relpath(flag.path, world.folder), flag.source) for flag in world.flags()} == {
        (name, "watcher") for name in (".claude/settings.json", ".mcp.json", ".git/commondir")
    }


def test_the_sandbox_adds_nothing_to_git_status(world):
    world.repository()
    world.command(pause_then("git status --porcelain --ignored"))
    until((world.folder / "ready").exists)
    assert world.git("status", "--porcelain", "--ignored") == "?? ready"
    assert "?? go\n?? ready\n[done]" in world.go()


def test_session_sockets_and_keepers_are_out_of_reach(world):
    (runtime := world.home / "runtime").mkdir()
    world.env["XDG_RUNTIME_DIR"] = str(runtime)
    world.command("sleep 100", "other")
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        addresses = [f"{temp}/lead.sock", f"{runtime}/lead.sock"]
        with listening(addresses[0]), listening(addresses[1]):
            attempts = [connects(address) for address in (*addresses, world.record("other").socket)]
            assert all(world.run("sh", "-c", attempt).returncode == 0 for attempt in attempts)
            assert world.verdicts(attempts)[0] == []


@pytest.mark.linux
def test_abstract_sockets_are_closed(world):
    with listening(f"\0{world.root}"):
        attempt = connects(f"\\0{world.root}")
        assert world.run("sh", "-c", attempt).returncode == 0
        assert world.verdicts([attempt])[0] == []
        assert world.verdicts([attempt], "--profile", "strict")[0] == []


def test_provider_variables_pass_and_the_leads_own_do_not(world):
    leads = ("CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_MESSAGING_SOCKET", "GITHUB_TOKEN", "SSH_AUTH_SOCK")
    world.env |= dict.fromkeys(leads, SECRET) | {"HTTPS_PROXY": "http://127.0.0.1:9"}
    output = world.confined("env; cat /proc/1/environ")
    assert SECRET not in output
    assert "ANTHROPIC_API_KEY=crew-stand-in-" in output
    assert "HTTPS_PROXY=http://127.0.0.1:" in output


@pytest.mark.bubblewrap
def test_it_has_no_privileges_descriptors_or_view_of_other_processes(world):
    output = world.confined("grep CapEff /proc/self/status; ls /proc/self/fd | xargs; ls -d /proc/[0-9]* | wc -l")
    capabilities, descriptors, processes = output.splitlines()
    assert (capabilities.split()[1], descriptors) == ("0" * 16, "0 1 2 3") and int(processes) < 8
    unmount = f"umount -l {world.config}; cat {world.lead}"
    nested = "unshare -Um --keep-caps true"
    assert world.verdicts([unmount, f"unshare -Um --keep-caps sh -c '{unmount}'", nested])[0] == [nested]


@pytest.mark.bubblewrap
def test_a_second_mount_of_the_home_folder_is_closed_too(world):
    (mirror := world.root / "given/mirror").mkdir(parents=True)
    beside = write(mirror.with_name("beside"), "open words")
    write(world.home / "note", SECRET)
    read = f"cat {mirror}/{world.lead.relative_to(world.home)} {mirror}/note {beside}"
    options = " ".join(world.giving(mirror.parent))
    script = f"mount --bind {world.home} {mirror} && {read} >&2 && {CREW} exec {options} -- {read}"
    done = world.run("unshare", "-rm", "sh", "-c", script)
    assert SECRET in done.stderr
    assert done.stdout == "open words"


@pytest.mark.bubblewrap
def test_a_link_left_in_its_temp_folder_cannot_steer_the_next_launch(world):
    line = f"test -e again && exit; touch again; mv {world.root} /tmp/aside && ln -s /oldroot{world.home} {world.root}"
    world.command(line)
    assert world.wait().state == "done"
    before = set(world.home.iterdir())
    world.workers.resume("w")
    assert world.wait().state == "done"
    assert set(world.home.iterdir()) == before


@pytest.mark.linux
def test_a_link_left_in_place_of_a_private_config_folder_cannot_steer_the_next_launch(world):
    world.command("cat ~/.claude/shell-snapshots/*/*.jsonl; echo mine > ~/.claude/shell-snapshots/s")
    assert world.wait().state == "done"
    backing = world.data / "private/w/config/shell-snapshots"
    shutil.rmtree(backing)
    backing.symlink_to(world.projects)
    world.workers.resume("w")
    assert world.wait().state == "done"
    assert SECRET not in world.logs()
    assert (backing / "s").read_text() == "mine\n"
    assert not (world.projects / "s").exists()


def test_ordinary_work_runs(world):
    world.repository()
    write(world.folder / "main.c", "int main(void) { return 0; }")
    write(world.folder / "dep/package.json", '{"name": "dep", "version": "1.0.0"}')
    write(world.folder / "package.json", "{}")
    with zipfile.ZipFile(world.folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    work = [
        "git add main.c && git commit -qm Add && git log",
        f"{need('cc')} main.c -o main && ./main",
        f"{PYTHON} -m venv v && v/bin/pip install -q --no-index tiny*.whl && v/bin/python -c 'import tiny'",
        f"{need('npm')} pack ./dep && npm install --offline --no-audit ./dep-1.0.0.tgz && ls node_modules/dep",
        f"{PYTHON} -c \"import socket; socket.getaddrinfo('localhost', 80)\"",
        "test ! -e /etc/resolv.conf || cat /etc/resolv.conf",
    ]
    succeeded, output = world.verdicts(work, "--name", "w")
    assert succeeded == work, output
    assert world.flags() == []


@pytest.mark.bubblewrap
def test_dns_works_when_resolv_conf_points_into_run(world):
    """The layout of systemd-resolved, built in private namespaces, with a name server of the test's own."""
    server = write(
        world.root / "dns.py",
        "import os, socket, subprocess, sys, threading\n"
        "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.53', 53))\n"
        "def serve():\n"
        "    while True:\n"
        "        q, who = s.recvfrom(512)\n"
        "        a = bytes.fromhex('c00c000100010000003c00047f000009')\n"
        "        s.sendto(q[:2] + bytes.fromhex('81800001000100000000') + q[12:] + a, who)\n"
        "threading.Thread(target=serve, daemon=True).start()\n"
        "subprocess.run(sys.argv[1:])\n",
    )
    lookup = f"{PYTHON} -c \"import socket; print(socket.gethostbyname('name.test'))\""
    script = (
        f"{need('ip')} link set lo up && mount -t tmpfs none /run && mkdir /run/resolve /run/etc &&"
        "echo nameserver 127.0.0.53 > /run/resolve/stub.conf && cp /etc/passwd /etc/ld.so.cache /run/etc &&"
        "ln -s /run/resolve/stub.conf /run/etc/resolv.conf && ln -s /proc/mounts /run/etc/mtab &&"
        f"mount --bind /run/etc /etc && {PYTHON} {server} {CREW} exec -- {lookup}"
    )
    done = world.run("unshare", "-rmn", "sh", "-c", script)
    assert done.stdout == "127.0.0.9\n", done.stderr


def test_programs_under_the_home_and_temp_folders_run(world):
    for prefix in (world.home / ".cache/tool", world.root / "tool", world.home / ".local"):
        write(prefix / "lib/words", f"from {prefix.parent.name}")
        write(program := prefix / f"bin/in-{prefix.parent.name}", f"#!/bin/sh\ncat {prefix}/lib/words").chmod(0o755)
        world.env["PATH"] += f":{program.parent}"
        assert world.confined(program.name) == f"from {prefix.parent.name}"


def test_exec_passes_stdio_and_the_exit_code(world):
    done = world.crew("exec", "--name", "w", "--", "sh", "-c", "cat; echo err >&2; exit 7", input="in", code=7)
    assert (done.stdout, done.stderr) == ("in", "err\n")
    assert (world.status().state, world.status().exit_code) == ("failed", 7)


def test_a_worker_cannot_start_workers(world):
    world.profile("p", f'readable = ["{PROJECT}", "{sys.prefix}"]')  # crew itself may be under a temp folder
    for command in ("start hello", "mcp"):
        assert "can't start workers" in world.confined(f"{CREW} {command}", "--profile", "p")
    unmarked = f"env -u CREW_WORKER CREW_HOME=$TMPDIR/d {CREW} exec -- true; echo code $?"
    assert "code 125" in world.confined(unmarked, "--profile", "p")


def test_it_uses_no_call_that_pythons_built_against_an_old_c_library_lack():
    source = "".join(path.read_text() for path in (PROJECT / "confine").rglob("*.py"))
    assert not re.search(r"\b(os\.memfd_create|os\.pidfd_open|signal\.pidfd_send_signal)\b", source)
