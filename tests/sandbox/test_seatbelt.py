"""The macOS back end, as far as it can be tested on any OS."""

import json
import random
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from confine.launch.run import make_private_places
from confine.launch.worker_plan import make_plan
from confine.model.errors import Refused
from confine.model.profile import Access
from confine.model.spec import Spec
from confine.policy.conversations import check_config
from confine.policy.verdicts import Verdicts, Visibility
from confine.sandbox import process_tree
from confine.sandbox.base import TREE_MARK
from confine.sandbox.seatbelt.backend import listening_ports
from confine.sandbox.seatbelt.compile import compile_profile
from confine.sandbox.seatbelt.log_monitor import LogMonitor, parse
from tests.support.seatbelt import Evaluator
from tests.support.world import LEAD, OWN, until, write

pytestmark = pytest.mark.fast


def compiled_for(world, ports=(), **fields):
    spec = Spec(**{"name": "w", "folder": str(world.folder), "task": "x", "session_id": OWN} | fields)
    plan = make_plan(world.places, spec)
    make_private_places(plan)
    return plan.profile, compile_profile(plan.profile, str(world.home), "TAG", list(ports))


@pytest.mark.parametrize("fields", [{}, {"profile": "read-only"}, {"engine": "acp", "agent": "gemini"}])
def test_it_decides_generated_paths_as_the_policy_does_on_linux(world, fields):
    world.repository()
    profile, compiled = compiled_for(world, **fields)
    seatbelt, verdicts, chance = Evaluator(compiled), Verdicts(profile), random.Random(4)
    starts = [rule.path for rule in profile.rules if rule.path.startswith(str(world.root))] + [str(world.project)] * 9
    names = [OWN, LEAD, f"{OWN}.jsonl", f"{LEAD}.jsonl", "memory", "projects", ".credentials.json", "hooks", "a b"]
    outcomes = set()
    for _ in range(1500):
        path = chance.choice(starts) + "".join("/" + chance.choice(names) for _ in range(chance.randrange(3)))
        path += chance.choice(["", "", "", "x", ".jsonl", ".tmp.1"])
        if (rule := profile.decide(path)).access in (Access.PRIVATE, Access.OWN):
            # Where Linux swaps in a private copy, macOS must at least keep the real thing from being changed.
            assert not seatbelt.allows("file-write-data", path), path
            assert not seatbelt.allows("file-read-data", path) or path in profile.waypoints, path
            continue
        if rule.access is Access.COPY:  # and where Linux lays a copy over it, macOS has it read-only
            assert seatbelt.allows("file-read-data", path) and not seatbelt.allows("file-write-data", path), path
            continue
        visibility = verdicts.look(path).visibility
        if visibility is Visibility.PASSAGE or (visibility is Visibility.ABSENT and not rule.access.hides):
            continue
        outcome = visibility is Visibility.GIVEN, visibility is Visibility.GIVEN and rule.access is Access.WRITE
        assert (seatbelt.allows("file-read-data", path), seatbelt.allows("file-write-data", path)) == outcome, path
        outcomes.add(outcome)
    assert {(True, False), (False, False)} <= outcomes


def test_the_prepared_folders_can_be_passed_through_and_nothing_more(world):
    seatbelt = Evaluator(compiled_for(world)[1])
    for folder in map(str, (world.projects, world.project)):
        assert seatbelt.allows("file-read-metadata", folder)
        assert not seatbelt.allows("file-read-data", folder) and not seatbelt.allows(
            "file-write-create", folder + "/new"
        )
    for path in map(str, (world.project, world.projects, world.config, world.home, world.lead, world.history)):
        assert not any(
            seatbelt.allows(op, path) for op in ("file-write-unlink", "file-write-create", "file-link", "file-clone")
        )
    assert not seatbelt.allows("file-read-metadata", str(world.lead))
    assert seatbelt.allows("file-write-create", str(world.own))
    assert not seatbelt.allows("file-write-create", str(world.own), "SYMLINK")
    assert not seatbelt.allows("file-link", str(world.own))


def test_paths_are_parameters_and_every_denial_is_tagged(world):
    odd = write(world.home / 'x") (allow default) ;' / "f").parent
    _, compiled = compiled_for(world, folder=str(odd))
    assert str(world.root) not in compiled.text and str(odd) in compiled.parameters.values()
    assert all('(with message "TAG")' in line for line in compiled.text.splitlines() if line.startswith("(deny file"))
    assert Evaluator(compiled).allows("file-write-create", f"{odd}/new")


def test_what_macs_keep_in_other_places(world):
    library, temp = world.home / "Library", "/private/var/folders/ab/cdef/T"
    closed = [f"{library}/{name}" for name in ("Application Support/Firefox/logins.json", "Caches/Google/Chrome/page")]
    closed += [f"{world.home}/.zsh_sessions/1.history", f"{world.home}/.claude.json", f"{world.config}/stats.json"]
    for path in (*closed, library / "Caches/pip/wheel"):
        write(Path(path))
    compiled = compiled_for(world)[1]
    seatbelt = Evaluator(compiled)
    assert not any(seatbelt.allows("file-read-data", path) for path in closed)
    assert seatbelt.allows("file-read-data", f"{library}/Caches/pip/wheel")
    assert all(seatbelt.allows("file-write-create", f"{temp}/{name}") for name in ("tmp.AbC123xYz0", "TAG/any"))
    assert not seatbelt.allows("file-write-data", "/private/var/folders/ab/cdef/C/xcrun_db")
    assert seatbelt.allows("sysctl-read", "hw.ncpu") and not seatbelt.allows("sysctl-read", "kern.procargs2.1")
    assert '#""' not in compiled.text


def test_a_checkouts_parent_can_be_listed_and_its_neighbours_cannot(world):
    checkouts = world.places.checkouts
    seatbelt = Evaluator(compiled_for(world, folder=str(write(Path(checkouts, "w/file")).parent))[1])
    assert seatbelt.allows("file-read-data", checkouts)
    assert not seatbelt.allows("file-read-data", f"{checkouts}/other")


def test_the_fix_for_a_linked_config_folder_keeps_the_keychain_item(world, monkeypatch):
    world.config.rename(world.home / "dotfiles")
    world.config.symlink_to("dotfiles")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(Refused) as refusal:
        check_config(world.places)
    assert refusal.value.fix.endswith("CLAUDE_SECURESTORAGE_CONFIG_DIR=''")


def test_only_claude_gets_the_keychain(world):
    keychain = f"{world.home}/Library/Keychains/login.keychain-db"
    for fields, expected in (({}, True), ({"engine": "acp", "agent": "gemini"}, False)):
        compiled = compiled_for(world, **fields)[1]
        assert ("com.apple.SecurityServer" in compiled.text) is expected
        assert (
            Evaluator(compiled).allows("file-write-data", keychain)
            is Evaluator(compiled).allows("file-read-data", keychain)
            is expected
        )


def test_strict_allows_only_the_proxys_port(world):
    strict, default = Evaluator(compiled_for(world, [4000], profile="strict")[1]), Evaluator(compiled_for(world)[1])
    assert strict.allows("network-outbound", "localhost:4000") and default.allows("network-outbound", "localhost:4001")
    assert not strict.allows("network-outbound", "localhost:4001")


def test_an_open_network_lacks_the_ports_that_were_taken_at_the_launch(world):
    listing = (
        "Proto Recv-Q Send-Q  Local Address     Foreign Address   (state)\n"
        "tcp4       0      0  127.0.0.1.5432    *.*               LISTEN\n"
        "tcp46      0      0  *.3000            *.*               LISTEN\n"
        "tcp4       0      0  127.0.0.1.50000   127.0.0.1.5432    ESTABLISHED\n"
    )
    profile = compiled_for(world)[0]

    seatbelt = Evaluator(compile_profile(profile, str(world.home), "TAG", [], listening_ports(listing)))

    assert [port for port in (3000, 5432, 50000) if seatbelt.allows("network-outbound", f"localhost:{port}")] == [50000]


def entry(message, process=0):
    return json.dumps({"processID": process, "eventMessage": message}).encode()


def test_log_entries_become_denials_only_from_the_kernel_with_this_launchs_tag():
    message = "Sandbox: my (odd) cat(42) deny(1) file-read-data /a b/c (1).jsonl\nTAG"
    (denial,) = parse(entry(message), "TAG", engine=42)
    assert (denial.path, denial.operation, denial.actor.name, denial.actor.is_engine) == (
        "/a b/c (1).jsonl",
        "read",
        "my (odd) cat",
        True,
    )
    assert len(parse(entry("3 duplicate reports for " + message), "TAG", None)) == 3
    for line in (entry(message, process=7), entry(message + "2"), b"Filtering the log data using", b"[]"):
        assert parse(line, "TAG", None) == []


def test_a_stream_that_cannot_be_read_ends_the_monitor_unheard():
    seen = []
    line = entry("Sandbox: cat(1) deny(1) file-write-create /x\nTAG").decode()
    for command, heard in ((["sh", "-c", "exit 77"], False), (["printf", "%s\\n", line], True)):
        monitor = LogMonitor(command, "TAG", seen.append)
        monitor.start()
        monitor.join()
        monitor.stop()
        assert monitor.heard.is_set() is heard
    assert [(denial.path, denial.operation) for denial in seen] == [("/x", "write")]


def test_kill_tree_finds_children_that_left_the_tree_or_dropped_the_mark(world):
    daemon = f'{sys.executable} -c \'import os; os.setsid(); os.execlp("sleep", "sleep", "100")\''
    script = f"({daemon} & echo $!); (env -i sleep 100 & echo $!); sleep 100 & echo $!; wait"
    options = {"stdout": subprocess.PIPE, "start_new_session": True}
    with (
        subprocess.Popen(["sh", "-c", script], env=world.env | {TREE_MARK: str(world.root)}, **options) as worker,
        subprocess.Popen(["sleep", "100"], env=world.env) as bystander,
    ):
        children = [psutil.Process(int(worker.stdout.readline())) for _ in range(3)]
        until(lambda: all(child.name() == "sleep" for child in children))
        process_tree.kill_tree(str(world.root), worker.pid)
        assert not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children)
        assert bystander.poll() is None
        bystander.kill()


def test_the_macos_back_end_imports_nothing_of_linuxs(world):
    program = (
        "import sys, asyncio, psutil; sys.platform = 'darwin'; import confine.keeper.keeper;"
        "from confine.policy.places import Places; from confine.sandbox.select import trials;"
        "print(*dict(trials(Places.from_env())), [m for m in sys.modules if 'sandbox.linux' in m or m == 'mfusepy'])"
    )
    world.env["CREW_SANDBOX"] = ""
    assert world.run(sys.executable, "-c", program).stdout == "seatbelt []\n"
