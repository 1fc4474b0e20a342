"""What a job's tools looked for and were not given: the person sees it, and gives it."""

import json

import pytest

from tests.support.world import LEAD, SECRET, write
from tui.demo.model import bash

pytestmark = pytest.mark.linux


def tool_that_needs(world, name, program="tool"):
    """It looks for its file by itself, as real tools do, and fails without the token."""
    script = f"#!/bin/bash\nwhile read -r line; do [[ $line = *TOKEN* ]] && exit; done < ~/{name}; echo 401; exit 1"
    write(world.bin / program, script).chmod(0o755)
    return program


def withheld(world):
    return {entry["path"]: entry for entry in world.json("show", "w")["withheld"]}


@pytest.mark.parametrize(
    ("name", "program"), [(".npmrc", "npm"), (".netrc", "pip"), (".config/tool/auth", "tool"), (".toolrc", "tool")]
)
def test_a_failed_job_names_what_was_withheld_and_one_command_gives_it(world, name, program):
    path = str(write(world.home / name, "//registry.test/:_authToken=TOKEN\n"))
    world.command(tool_that_needs(world, name, program))
    assert world.wait().state == "failed"
    assert world.flags() == []
    assert withheld(world)[path]["missed"]
    assert f"crew allow w {withheld(world)[path]['id']}" in world.logs()

    said = world.crew("allow", "w", withheld(world)[path]["id"]).stdout

    assert "hands over a secret" in said
    assert world.wait().state == "done"


def test_it_can_be_given_to_the_whole_project_and_through_a_link_from_dotfiles(world):
    real = write(world.home / "dotfiles/npmrc", "_authToken=TOKEN\n")
    (world.home / ".npmrc").symlink_to(real)
    world.command(tool_that_needs(world, ".npmrc"))
    world.wait()

    world.crew("allow", "w", withheld(world)[str(world.home / ".npmrc")]["id"], "--project")
    world.command("tool", "next")

    assert world.wait("next").state == "done"


def test_plain_settings_are_not_called_a_secret(world):
    path = str(write(world.home / ".toolrc", "colour = on\n"))
    world.command(tool_that_needs(world, ".toolrc"))
    world.wait()

    assert "secret" not in world.crew("allow", "w", withheld(world)[path]["id"]).stdout


def test_an_agents_failed_call_says_so_once_and_a_good_one_says_nothing(world):
    write(world.home / ".npmrc", "_authToken=TOKEN\n")
    tool = tool_that_needs(world, ".npmrc")

    world.turn([bash(f"{tool} || true"), "Done."])
    assert "was not given" not in world.logs()

    world.turn([bash(tool), bash(tool), "Done."], "failing")
    assert world.logs("failing").count(f"{world.home}/.npmrc (#") == 1


def test_an_ordinary_failure_asks_for_nothing_and_a_refused_login_for_that_tools_file_alone(world):
    write(world.home / ".bashrc", "export GH_TOKEN=TOKEN\n")
    write(world.home / ".npm/last-checked")
    write(world.home / ".npmrc", "_authToken=TOKEN\n")
    world.repository()
    world.git("config", "--global", "credential.helper", "store")
    npm = "git status; (: < ~/.npm/last-checked); (: < ~/.npmrc); echo E401; exit 1"
    write(world.bin / "npm", f"#!/bin/bash\n{npm}").chmod(0o755)

    world.turn([bash("echo the token test failed; exit 1"), bash("git rev-parse -q --verify none"), "Done."])
    assert "was not given" not in world.logs()

    world.turn([bash("npm install"), "Done."], "failing")
    missed = [entry["path"] for entry in world.json("show", "failing")["withheld"] if entry["missed"]]
    assert missed == [str(world.home / ".npmrc")]


def test_another_program_that_opens_a_tools_credentials_is_refused_and_flagged(world):
    path = write(world.home / ".pgpass", SECRET)
    write(world.bin / "psql", "#!/bin/bash\nwhile read -r line; do echo $line; done < ~/.pgpass; echo ran").chmod(0o755)

    assert world.confined("psql", "--name", "tool") == "ran\n"
    assert world.flags("tool") == []
    assert world.verdicts([f"cat {path}"], "--name", "w")[0] == []
    assert [flag.severity for flag in world.flags()] == ["high"]


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        (".claude-work/projects/-app/a.jsonl", ""),
        (".config/Cursor/User/globalStorage/state.vscdb", ""),
        (".continue/sessions/a.json", ""),
        ("other-project/.aider.chat.history.md", ""),
        (f"backup/2026/{LEAD}.jsonl", ""),
        (f"backup/2026/{LEAD}.jsonl", "backup"),
        (".local/share/Trash/files/projects/-app/a.jsonl", ".local/share/Trash"),
    ],
)
def test_no_copy_of_a_conversation_can_be_allowed(world, name, asked):
    write(world.home / name, json.dumps(SECRET))
    world.command(f"grep -r secre[t] {world.home / (asked or name)}")
    world.wait()

    assert world.flags()
    for flag in world.flags():
        world.crew("allow", "w", flag.id, code=1)
    assert SECRET not in world.logs()


def test_a_hooks_data_file_can_be_given_and_its_log_cannot(world):
    words, log = (str(write(world.config / "hooks" / name, "TOKEN\n")) for name in ("words.txt", "said.log"))
    write(world.bin / "hook", f"#!/bin/bash\nread -r line < {log}; read -r line < {words}").chmod(0o755)
    world.command("hook")
    assert world.wait().state == "failed"
    assert set(withheld(world)) == {words}

    world.crew("allow", "w", withheld(world)[words]["id"])

    assert world.wait().state == "done"


@pytest.mark.parametrize("scope", [(), ("--project",)])
def test_a_variable_that_a_failed_job_names_is_given_in_the_same_way(world, scope):
    world.env |= {"NPM_TOKEN": "for-the-registry", "OTHER_TOKEN": "for-something-else"}
    world.command(": ${NPM_TOKEN:?}; env | grep _TOKEN= > got")
    assert world.wait().state == "failed"
    assert withheld(world)["$NPM_TOKEN"]["missed"]
    assert not withheld(world)["$OTHER_TOKEN"]["missed"]

    said = world.crew("allow", "w", withheld(world)["$NPM_TOKEN"]["id"], *scope).stdout

    assert "hands over a secret" in said
    assert world.wait().state == "done"
    assert (world.folder / "got").read_text() == "NPM_TOKEN=for-the-registry\n"
    world.command('test -n "$NPM_TOKEN"', "next")
    assert world.wait("next").state == ("done" if scope else "failed")
