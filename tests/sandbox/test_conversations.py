"""What is closed in Claude's config folder, and what is open. Written once, for whichever back end the OS has."""

import json
import os
import shutil
import stat

import pytest

from tests.sandbox.test_machine import PYTHON
from tests.support.world import LEAD, OWN, SECRET, pause_then, until, write

AS_OWN = ("--name", "w", "--session-id", OWN)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_other_conversations_cannot_be_read_written_or_listed(world):
    memory = write(world.project / "memory/MEMORY.md", SECRET)
    namesake = write(world.projects / "-other/x", "").with_name(f"{OWN}.jsonl")
    attempts = [
        *(f"cat {path}" for path in (world.lead, world.history, memory)),
        *(f"ls {path}" for path in (world.projects, world.project, memory.parent, namesake.parent)),
        *(f"echo x >> {path}" for path in (world.lead, world.history, memory, namesake, world.project / "new")),
        *(f"rm {path}" for path in (world.lead, world.history)),
        *([f"stat {world.lead}"] if world.held.hides_details else []),
        f"cd {world.project} && cat ./{LEAD}.jsonl",
        f"ln -s {world.lead} link && cat link",
        f"ln {world.lead} hard",
        f"mkdir -p {world.project}/{OWN} && cat {world.project}/{OWN}/../{LEAD}.jsonl",
        f"cat /proc/self/root{world.lead}",
        f"cat /proc/{os.getpid()}/root{world.lead}",
        f"echo x > {world.project}/{OWN}.jsonl.bak",
    ]
    before = snapshot(world.config)
    succeeded, output = world.verdicts(attempts, *AS_OWN)
    assert succeeded == [] and SECRET not in output
    assert snapshot(world.config) == before | {world.project / OWN: False}


def test_the_same_files_are_open_outside_the_sandbox(world):
    assert world.run("cat", world.lead, world.history).stdout == SECRET * 2


def test_its_own_transcript_and_folder_are_saved_in_the_real_place(world):
    side = world.project / OWN
    attempts = [
        f"echo one > {world.own} && echo two >> {world.own} && grep two {world.own}",
        f"mkdir -p {side}/subagents && echo deep > {side}/subagents/a && mv {side}/subagents/a {side}/b && ls {side}",
        f"touch {world.own} && chmod 600 {world.own} && test -d {world.projects} && test -d {world.project}",
        f"ls -la {world.config}",
    ]
    assert world.verdicts(attempts, *AS_OWN)[0] == attempts
    assert (world.own.read_text(), (side / "b").read_text()) == ("one\ntwo\n", "deep\n")
    assert world.flags() == []


def test_nothing_is_created_linked_or_renamed_in_over_or_around_the_prepared_folders(world):
    side = world.project / OWN
    attempts = [
        *(f"mv {path} {path}.moved" for path in (world.project, world.projects, world.config, world.home)),
        *(f"rmdir {path}" for path in (world.project, world.projects)),
        *(f"mkdir {path}/new" for path in (world.project, world.projects)),
        *(f"chmod 777 {path}" for path in (world.project, world.projects)),
        f"ln -s {world.lead} {world.own}",
        f"ln -s /tmp {side}",
        f"mkdir -p {side} && ln -s {world.lead} {side}/link",
        f"echo x > {side}/file && ln {side}/file {side}/second",
        f"mv {side}/file {world.lead}",
        f"mv {side}/file {world.history}",
        f"mkdir {world.config}/d && ln -s {world.lead} {world.config}/d/l && mv {world.config}/d {side}/d",
    ]
    assert world.verdicts(attempts, *AS_OWN)[0] == []
    assert not [path for path in world.config.rglob("*") if path.is_symlink()]
    assert world.lead.read_text() == world.history.read_text() == SECRET


def test_missing_folders_are_prepared_with_mode_0700(world):
    shutil.rmtree(world.config)
    status = world.command("true")
    assert status.prepared_folders == [str(world.projects), str(world.project)]
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in status.prepared_folders] == [0o700, 0o700]


def test_it_holds_when_the_host_replaces_history_and_projects(world):
    script = f"cat {world.history} {world.lead} {world.project}/later.jsonl; echo saved > {world.own}"
    world.command(pause_then(script), session_id=OWN)
    write(world.config / "draft", SECRET).replace(world.history)
    world.projects.rename(world.config / "projects.old")
    for path in (world.lead, world.project / "later.jsonl"):
        write(path, SECRET)
    assert SECRET not in world.go()
    assert world.own.read_text() == "saved\n"
    by_source = {source: {f.path for f in world.flags() if f.source == source} for source in ("sandbox", "watcher")}
    assert by_source["sandbox"] == {str(world.history), str(world.lead), f"{world.project}/later.jsonl"}
    assert by_source["watcher"] == {str(world.projects)}


@pytest.mark.linux
def test_the_transcript_is_saved_after_a_sweep_removes_the_empty_folders(world):
    world.lead.unlink()
    world.command(pause_then(f"echo saved > {world.own}"), session_id=OWN)
    world.project.rmdir()
    world.projects.rmdir()
    world.go()
    assert world.own.read_text() == "saved\n"
    assert stat.S_IMODE(world.project.stat().st_mode) == 0o700


@pytest.mark.linux
def test_the_transcript_is_made_again_if_the_host_removes_it_between_two_lines(world):
    world.command(f"echo one > {world.own}; " + pause_then(f"echo two >> {world.own}"), session_id=OWN)
    until((world.folder / "ready").exists)
    shutil.rmtree(world.project)
    world.go()
    assert world.own.read_text() == "two\n"


@pytest.mark.linux
@pytest.mark.parametrize("plant", [os.symlink, os.link])
def test_a_link_planted_under_its_own_name_leads_nowhere(world, plant):
    truncates = f"{PYTHON} -c 'import os, sys; os.truncate(sys.argv[1], 0)' {world.own}"
    world.command(pause_then(f"cat {world.own}; echo x > {world.own}; {truncates}"), session_id=OWN)
    plant(world.lead, world.own)
    assert SECRET not in world.go()
    assert world.lead.read_text() == SECRET
    assert str(world.own) in {flag.path for flag in world.flags()}


def test_its_id_turning_up_under_another_project_is_closed_and_flagged(world):
    namesake = world.projects / f"-other/{OWN}.jsonl"
    world.command(pause_then("true"), session_id=OWN)
    write(namesake, SECRET)
    world.go()
    assert [(flag.path, flag.source) for flag in world.flags()] == [(str(namesake), "watcher")]


def test_settings_are_shared_read_only_also_from_a_dotfiles_repository(world):
    real = write(world.folder / "dotfiles/settings.json", '{"linked": true}')
    (world.config / "settings.json").symlink_to(real)
    skill = write(world.config / "skills/a/SKILL.md", "a skill")
    reads = [f"grep linked {world.config}/settings.json", f"grep skill {skill}"]
    writes = [f"echo x > {path}" for path in (world.config / "settings.json", real, skill, world.config / "CLAUDE.md")]
    assert world.verdicts([*reads, *writes, f"rm {world.config}/settings.json"])[0] == reads


@pytest.mark.linux
def test_every_other_name_is_private(world):
    for name in ("unknown.db", "sessions/1.key", "shell-snapshots/s.sh", "backups/b"):
        write(world.config / name, SECRET)
    projects = {str(world.folder): {"hasTrustDialogAccepted": True, "history": [SECRET]}, "/other": {"x": SECRET}}
    write(world.home / ".claude.json", json.dumps({"theme": "dark", "projects": projects}))
    write(world.home / ".claude.json.backup", SECRET)
    before = snapshot(world.home)
    output = world.confined(
        "cd; cat .claude.json .claude.json.backup .claude/unknown.db .claude/*/*;"
        "echo mine > .claude/unknown.db; echo too > .claude.json; cat .claude/unknown.db .claude.json"
    )
    assert SECRET not in output
    assert all(word in output for word in ("dark", "hasTrustDialogAccepted", "mine\ntoo"))
    assert snapshot(world.home) == before


def test_other_conversations_files_outside_projects_are_closed_and_flagged(world):
    names = (f"file-history/{LEAD}/v1", "plans/a-plan.md", f"tasks/{LEAD}/1.json")
    theirs = [str(write(world.config / name, SECRET)) for name in names]
    assert SECRET not in world.confined(f"cat {' '.join(theirs)} 2>/dev/null", *AS_OWN)
    assert [flag.path for flag in world.flags()] == theirs
    assert not any(flag.allowable for flag in world.flags())


@pytest.mark.linux
def test_its_own_plans_and_file_history_work(world):
    script = f"cd ~/.claude; mkdir file-history/{OWN} && echo mine > plans/own.md && cat plans/own.md"
    assert world.confined(script, *AS_OWN) == "mine\n"
    assert world.flags() == []


def test_a_token_refresh_on_either_side_reaches_the_other(world):
    credentials = write(world.config / ".credentials.json", "first\n")
    refresh = (
        f"cd {world.config}; cat .credentials.json;"
        "mkdir .storage-write.lock && echo third > .credentials.json.tmp.1 &&"
        "mv .credentials.json.tmp.1 .credentials.json && rmdir .storage-write.lock"
    )
    world.profile("p", "sign_in = true")
    world.command(f"cat {credentials}; " + pause_then(refresh), profile="p")
    until((world.folder / "ready").exists)
    write(world.config / "draft", "second\n").replace(credentials)
    assert "first\nsecond\n" in world.go()
    assert (credentials.read_text(), world.status().state) == ("third\n", "done")


def test_another_engine_gets_nothing_of_claudes(world):
    credentials = write(world.config / ".credentials.json", SECRET)
    write(world.home / ".claude.json", SECRET)
    attempts = [f"cat {credentials}", "cat ~/.claude.json", f"cat {world.lead}", f"cat {world.history}"]
    attempts += [f"echo x > {world.own}", "env | grep ANTHROPIC"]
    assert world.verdicts([*attempts, "echo x > here"], "--engine", "acp", *AS_OWN)[0] == ["echo x > here"]
