"""Each refusal is one line and a fix, is recorded, starts nothing and makes nothing in the config folder."""

import os
import shutil
import sys

import pytest

from tests.support.world import CREW, LEAD, OWN, need, write


def refused(world, code, *options, task="touch ran", command=(CREW,)):
    before = sorted(world.config.rglob("*"))
    done = world.run(*command, "start", "--name", "w", *options, task)
    assert done.returncode == 125, done.stderr
    reason, fix = done.stderr.splitlines()
    refusal = world.json("refusals")[-1]
    assert (refusal["worker"], refusal["code"]) == ("w", code)
    assert refusal["reason"] in reason and refusal["fix"] in fix and refusal["fix"]
    assert world.json("show", "w")["state"] == "refused"
    assert sorted(world.config.rglob("*")) == before
    assert not (world.folder / "ran").exists() and not world.requests
    return refusal


def fake(world, name, script):
    write(world.bin / name, f"#!/bin/sh\n{script}\n").chmod(0o755)


def only_on_path(world, *programs):
    for program in programs:
        (world.bin / program).symlink_to(need(program))
    world.env["PATH"] = str(world.bin)


def test_a_folder_that_does_not_resolve(world):
    (world.home / "loop").symlink_to("loop")
    for folder in (world.home / "missing", world.home / "loop", write(world.home / "file")):
        assert refused(world, "folder_unresolved", "--folder", folder)["path"] == str(folder)


@pytest.mark.parametrize("by_a_worker", [True, False])
def test_a_folder_that_has_become_a_link_is_followed_only_if_no_worker_could_have_made_it(world, by_a_worker):
    (world.folder / "inner").mkdir()
    (world.home / "other").mkdir()
    world.command("touch mark", folder=str(world.folder / "inner"))
    world.wait()
    swap = "mv inner old; ln -s ../other inner"
    world.confined(swap) if by_a_worker else world.run("sh", "-c", swap)
    said = world.crew("resume", "w", code=125 if by_a_worker else 0).stderr
    world.wait()
    assert ("has become a link" in said) == by_a_worker != (world.home / "other/mark").exists()


def test_a_folder_that_overlaps_the_data_folder(world):
    (world.data / "inside").mkdir(parents=True)
    (world.home / "link").symlink_to(world.data / "inside")
    for folder in (world.data, world.data / "inside", world.root, world.home / "link"):
        refused(world, "folder_overlaps_data", "--folder", folder)


def test_a_folder_that_overlaps_the_config_folder(world):
    (world.folder / "link").symlink_to(world.projects)
    for folder in (world.config, world.project, world.home, world.folder / "link"):
        refused(world, "folder_overlaps_config", "--folder", folder)


def test_a_folder_that_overlaps_a_secret_store(world):
    write(world.home / ".config/gh/hosts.yml")
    for folder in (".config", ".config/gh"):
        refused(world, "folder_overlaps_closed", "--folder", world.home / folder)


def test_a_folder_that_holds_the_hosts_sockets(world):
    (temp := world.home / "temp").mkdir()
    world.env["TMPDIR"] = str(temp)
    assert "sockets" in refused(world, "folder_overlaps_closed", "--folder", temp)["reason"]
    world.profile("p", f'readable = "{temp}"')
    refused(world, "profile_invalid", "--profile", "p")
    assert world.confined("echo ran", "--folder", write(temp / "project/f").parent) == "ran\n"


def test_a_folder_whose_name_is_uncertain_and_the_longest_that_is_not(world):
    def of_length(length):
        return write(world.home / ("x" * (length - len(str(world.home)) - 1)) / "f").parent

    for folder in (write(world.home / "café/f").parent, of_length(200)):
        refused(world, "folder_name_uncertain", "--folder", folder)
    assert world.confined("echo ran", "--folder", of_length(199)) == "ran\n"


def test_bad_and_used_session_ids(world):
    for bad in ("nonsense", "", f"../{OWN}", OWN + "\n"):
        refused(world, "bad_session_id", "--session-id", bad)
    refused(world, "session_in_use", "--session-id", LEAD)
    write(world.projects / "-other/ABCDEF00-1111-4111-8111-111111111111/subagents/a")
    refused(world, "session_in_use", "--session-id", "abcdef00-1111-4111-8111-111111111111")
    world.command("sleep 100", "first", session_id=OWN)
    refused(world, "session_in_use", "--session-id", OWN)


def test_a_config_folder_reached_through_a_link(world):
    (world.root / "link").symlink_to(world.home)
    world.env["CLAUDE_CONFIG_DIR"] = str(world.root / "link/.claude")
    assert str(world.config) in refused(world, "config_linked")["fix"]


@pytest.mark.parametrize(("name", "code"), [("projects", "projects_linked"), ("history.jsonl", "history_linked")])
def test_a_linked_projects_folder_or_history(world, name, code):
    (world.config / name).symlink_to((world.config / name).rename(world.home / "real"))
    refused(world, code)


def test_a_hard_linked_history(world):
    os.link(world.history, world.home / "second-name")
    refused(world, "history_linked")


def test_projects_that_is_not_a_folder(world):
    shutil.rmtree(world.projects)
    write(world.projects)
    refused(world, "config_unusable")


def test_no_claude_comes_after_refusals_by_policy(world):
    (world.bin / "claude").unlink()
    only_on_path(world)
    refused(world, "bad_session_id", "--session-id", "x")
    assert "Install Claude Code" in refused(world, "engine_missing")["fix"]


@pytest.mark.bubblewrap
@pytest.mark.parametrize(("present", "package"), [("fusermount3", "bubblewrap"), ("bwrap", "fuse3")])
def test_a_missing_sandbox_tool(world, present, package):
    only_on_path(world, present)
    assert package in refused(world, "sandbox_unavailable")["fix"]


@pytest.mark.bubblewrap
def test_user_namespaces_really_switched_off(world):
    switch_off = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = ("unshare", "-rm", "sh", "-c", switch_off, "-", CREW)
    assert "user.max_user_namespaces" in refused(world, "sandbox_unavailable", command=command)["fix"]


@pytest.mark.linux
def test_ubuntus_restriction_gets_the_apparmor_fix(tmp_path):
    from confine.sandbox.bwrap.system import bubblewrap_failed

    write(tmp_path / "kernel/apparmor_restrict_unprivileged_userns", "1\n")
    refusal = bubblewrap_failed("bwrap: setting up uid map: Permission denied", "/opt/bwrap", str(tmp_path))
    assert "profile bwrap /opt/bwrap flags=(unconfined)" in refusal.fix and "apparmor_parser -r" in refusal.fix


@pytest.mark.bubblewrap
def test_a_sandbox_that_does_not_confine_fails_the_self_test(world):
    shutil.rmtree(world.project)
    skip_confinement = 'shift 3; exec "$@"'
    fake(world, "bwrap", f'[ "$1" = --args ] || exec {need("bwrap")} "$@"\n{skip_confinement}')
    assert "opened" in refused(world, "self_test_failed", "--engine", "command")["reason"]


@pytest.mark.bubblewrap
def test_a_sandbox_that_blocks_without_reporting_fails_the_self_test(world):
    mask = f"--perms 000 --tmpfs {world.projects} --perms 000 --tmpfs {world.data}"
    silent = f'shift 2; exec {need("bwrap")} --unshare-user --cap-drop ALL --unshare-pid --dev-bind / / {mask} "$@"'
    fake(world, "bwrap", f'[ "$1" = --args ] || exec {need("bwrap")} "$@"\n{silent}')
    assert "self-test" in refused(world, "self_test_failed", "--engine", "command")["reason"]


def test_windows_is_pointed_to_wsl_and_the_commands_still_start(world):
    pretend = (
        "import sys, click, shutil, subprocess; sys.platform = 'win32'; from tui.cli import main; import atexit;"
        "atexit.register(lambda: [m for m in sys.modules if 'sandbox.bwrap' in m] and print('Linux-only'));"
        "main()"
    )
    windows = (sys.executable, "-c", pretend)
    assert "WSL" in refused(world, "unsupported_os", command=windows)["fix"]
    for arguments in (["list"], ["refusals"], ["--version"], ["exec", "true"]):
        done = world.run(*windows, *arguments)
        assert done.returncode == (125 if "exec" in arguments else 0) and "Linux-only" not in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("agent", "code"),
    [
        ("claude-code-acp", "adapter_wraps_claude"),
        ("npx -y @agentclientprotocol/claude-agent-acp@0.101.0", "adapter_wraps_claude"),
        ("sh -c 'exec npx @zed-industries/claude-code-acp'", "adapter_wraps_claude"),
        ("innocent --acp", "adapter_wraps_claude"),
        ("npx @zed-industries/codex-acp", "codex_not_allowed"),
        ("codex app-server", "codex_not_allowed"),
        ("no-such-agent --model claude", "engine_missing"),
    ],
)
def test_refused_agents_are_recognised_before_launch(world, agent, code):
    write(adapter := world.home / "node_modules/@zed-industries/claude-agent-acp/index.js", "touch ran").chmod(0o755)
    (world.bin / "innocent").symlink_to(adapter)
    refusal = refused(world, code, "--engine", "acp", "--agent", agent)
    assert code != "adapter_wraps_claude" or "--engine claude" in refusal["fix"]
    assert code != "codex_not_allowed" or "--engine codex" in refusal["fix"]


def test_a_refused_worker_starts_once_the_cause_is_mended(world):
    refused(world, "folder_unresolved", "--engine", "command", "--folder", world.home / "later")
    (world.home / "later").mkdir()
    world.crew("resume", "w")
    assert world.wait().state == "done" and (world.home / "later/ran").exists()
    assert len(world.json("refusals")) == 1
