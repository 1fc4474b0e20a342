"""A worker's home: tools' state is the user's own and copy-on-write, and what is closed beside it stays closed."""

import os
import shutil

import pytest

from tests.sandbox.test_machine import connects, listening
from tests.support.world import CREW, SECRET, pause_then, until, write

pytestmark = pytest.mark.linux

STATE = (".cache/tool/a", ".local/share/tool/a", ".config/tool/a", ".cargo/registry/a", ".m2/a", "go/pkg/a", ".toolrc")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".claude" not in path.parts}


def use_state(names):
    return [f"grep -q warm ~/{name} && echo mine >> ~/{name} && grep -q mine ~/{name}" for name in names]


@pytest.mark.bubblewrap
@pytest.mark.parametrize("data_in_home", [False, True])
def test_tools_state_is_warm_and_changes_stay_private(world, data_in_home):
    if data_in_home:
        world.env["CREW_HOME"] = str(world.home / ".local/state/crew")
    real = {name: write(world.home / name, "warm\n") for name in STATE}
    new = [f"mkdir -p ~/{name} && echo x > ~/{name}/f" for name in (".new", ".cache/new", ".local/state/new", ".m2/b")]
    jobs = [*use_state(STATE), *new, "rm -r ~/.m2/a && ! test -e ~/.m2/a", "mv ~/.new ~/.renamed"]
    assert world.verdicts(jobs, "--name", "w")[0] == jobs and world.flags() == []
    assert {path.read_text() for path in real.values()} == {"warm\n"} and not (world.home / ".renamed").exists()
    assert "mine" not in world.confined("cat ~/.cache/tool/a; ls ~/.cache/new")


@pytest.mark.bubblewrap
def test_its_changes_last_until_it_is_removed(world):
    write(world.home / ".cache/tool/a", "warm\n")
    world.command(
        "echo run >> ~/.cache/tool/a; mkdir -p ~/.new; echo run >> ~/.new/a; cat ~/.cache/tool/a ~/.new/a > seen"
    )
    world.wait()
    world.crew("resume", "w")
    world.wait()
    assert (world.folder / "seen").read_text().split() == ["warm", "run", "run", "run", "run"]
    world.crew("rm", "w")
    assert not (world.data / "private/w").exists()


def test_what_would_do_harm_is_refused_and_flagged_whether_or_not_it_exists(world):
    write(world.home / ".zshrc"), write(world.home / ".local/bin/tool"), write(world.home / "documents/a")
    write(world.home / ".config/other/a")
    (world.home / ".profile").symlink_to(write(world.home / "dotfiles/profile"))
    before = files_in(world.home)
    attempts = [f"echo x >> ~/{name}" for name in (".bashrc", ".zshrc", ".gitconfig", ".local/bin/new", "documents/b")]
    attempts += ["rm ~/.profile", "mkdir -p ~/.config/autostart", "mkdir ~/.ssh", "mkdir ~/visible"]
    harmless = "mkdir -p ${XDG_CONFIG_HOME:-~/.config}/tool"
    assert world.verdicts([*attempts, harmless], "--name", "w")[0] == [harmless]
    flags = world.json("flags")
    assert [flag["severity"] for flag in flags] == ["high"] * 4 + ["low", "high", "high", "high", "low"]
    assert files_in(world.home) == before


@pytest.mark.bubblewrap
@pytest.mark.parametrize("how", ["link", "variable"])
def test_state_that_was_moved_out_of_the_home_is_layered_too_and_its_tokens_closed(world, how):
    moved = world.home / "big-disk/cache"
    write(moved / "tool/a", "warm\n"), write(moved / "huggingface/token", SECRET)
    if how == "link":
        (world.home / ".cache").symlink_to(moved)
    else:
        world.env["XDG_CACHE_HOME"] = str(moved)
    jobs = [f"echo mine >> {moved}/tool/a && grep warm {moved}/tool/a", f"mkdir {moved}/new"]
    assert world.verdicts([*jobs, f"cat {moved}/huggingface/token", f"touch {moved}/../beside"])[0] == jobs
    assert (moved / "tool/a").read_text() == "warm\n" and not (moved / "new").exists()


CLOSED_BESIDE = {
    ".cache/tool": (".cache/huggingface/token", ".cache/claude-cli-nodejs/log", ".cache/mozilla/page"),
    ".config/tool": (".config/gh/hosts.yml", ".config/anthropic/token"),
    ".local/share/tool": (".local/share/keyrings/key", ".local/share/fish/fish_history"),
    ".cargo/registry": (".cargo/credentials.toml",),
    ".tool": (".ssh/key", ".bash_history", ".claude/projects/p/a.jsonl"),
}


@pytest.mark.parametrize("exists_at_launch", [True, False])
def test_closed_places_beside_each_opened_one_hold_when_the_host_replaces_them(world, exists_at_launch):
    closed = [world.home / name for names in CLOSED_BESIDE.values() for name in names]
    opened = [write(world.home / name / "a", "warm\n") for name in CLOSED_BESIDE]
    for path in closed if exists_at_launch else ():
        write(path, SECRET)
    world.command(pause_then(f"cat {' '.join(map(str, opened + closed))}; grep -rs secre[t] ~/.[a-z]*; true"))
    until((world.folder / "ready").exists)
    for path in closed:
        for old in {path, path.parent} - {world.home, *(other.parent.parent for other in opened)}:
            if old.exists():
                old.rename(f"{old}.old")
        write(path, SECRET)
    output = world.go()
    assert SECRET not in output and output.count("warm\n") == len(opened)


@pytest.mark.parametrize(
    ("start_up", "history"),
    [
        ({".bashrc": "export HISTFILE=~/.local/state/shell/past"}, ".local/state/shell/past"),
        ({".zshrc": 'HISTFILE="${XDG_CACHE_HOME:-$HOME/.cache}/z/past" # moved'}, ".cache/z/past"),
        ({".zshenv": "ZDOTDIR=$HOME/.config/zsh"}, ".config/zsh/.zsh_history"),
        ({".zshenv": "ZDOTDIR=~/.z", ".z/.zshrc": "HISTFILE=$ZDOTDIR/past"}, ".z/past"),
        ({}, ".python_history"),
        ({".bashrc": '[ -f ~/.sh/h ] && . "$HOME/.sh/h"', ".sh/h": "export HISTFILE=~/.sh/past"}, ".sh/past"),
        ({".profile": "export PSQL_HISTORY=~/.local/state/psql/past"}, ".local/state/psql/past"),
    ],
)
def test_a_history_is_closed_wherever_the_shell_keeps_it(world, start_up, history):
    for name, text in start_up.items():
        write(world.home / name, text)
    beside = write(write(world.home / history, SECRET).with_name(".beside"))
    assert world.verdicts([f"cat ~/{history}", f"cat {beside}"], "--name", "w")[0] == [f"cat {beside}"]
    assert [flag["about"] for flag in world.json("flags")] == ["your shell's history"]


@pytest.mark.parametrize("variable", ["GNUPGHOME", "DOCKER_CONFIG", "KUBECONFIG", None])
def test_a_moved_store_is_closed_unless_it_is_the_projects_own(world, variable):
    store, beside = write(world.home / ".moved/store", SECRET), write(world.home / ".moved/beside")
    own = write(world.folder / "store")
    if variable:
        world.env[variable] = f"{store}:{own}"
    else:
        write(world.home / ".gitconfig", "[credential]\n\thelper = store --file ~/.moved/store\n")
    assert world.verdicts([f"cat {path}" for path in (store, beside, own)])[0] == [f"cat {beside}", f"cat {own}"]


def test_an_interactive_shell_raises_no_flag_over_its_history(world):
    write(world.home / ".bash_history", SECRET)
    assert SECRET not in world.confined("echo history | bash --norc -i 2>&1", "--name", "w") and world.flags() == []


def test_a_start_up_file_stays_read_only_in_the_repository_that_it_is_linked_from(world):
    (world.home / ".bashrc").symlink_to(write(world.folder / "bashrc"))
    assert world.verdicts(["echo x >> bashrc", "echo x >> other"], "--name", "w")[0] == ["echo x >> other"]
    assert [flag["about"] for flag in world.json("flags")] == ["a start-up file of your shell"]


def test_a_history_that_is_linked_to_nowhere_closes_no_device(world):
    (world.home / ".bash_history").symlink_to("/dev/null")
    assert world.confined("echo x > /dev/null && echo fine") == "fine\n"


@pytest.mark.bubblewrap
@pytest.mark.parametrize("late", [False, True])
def test_sockets_in_the_home_are_out_of_reach_and_those_in_its_folder_are_not(world, late):
    names = ("s.sock", ".tool/s.sock", "visible/s.sock", "work/s.sock")
    paths = [write(world.home / name) for name in names]
    script = "; ".join(f"{connects(path)} 2>/dev/null && echo reached {path}" for path in paths)
    for path in paths:
        path.unlink()
    servers = [] if late else [listening(str(path)) for path in paths]
    world.command(pause_then(script))
    until((world.folder / "ready").exists)
    servers += [listening(str(path)) for path in paths] if late else []
    assert [line for line in world.go().splitlines() if line.startswith("reached")] == [f"reached {paths[-1]}"]
    assert world.run("sh", "-c", script).stdout.count("reached") == len(paths)
    assert {flag.path for flag in world.flags()} == set(map(str, paths[:-1]))
    for server in servers:
        server.close()


def test_a_home_of_5000_entries(world):
    for number in range(2500):
        write(world.home / f"file-{number}", "warm"), write(world.home / f".folder-{number}/a", "warm")
    jobs = ["grep warm ~/file-2499", *use_state([".folder-2499/a"])]
    assert world.verdicts([*jobs, "echo x > ~/file-7", f"cat {world.lead}"])[0] == jobs


@pytest.mark.bubblewrap
def test_a_mount_inside_the_home_leaves_the_other_folders_layered(world):
    for name in (".tool/a", ".mounted/inner/a", ".cache/mounted/inner/a"):
        write(world.home / name, "warm\n")
    mounts = " && ".join(f"mount -t tmpfs none ~/{name}/inner" for name in (".mounted", ".cache/mounted"))
    jobs = "echo mine >> ~/.tool/a && cat ~/.tool/a; echo x > ~/.cache/mounted/b && echo cache; echo x > ~/.mounted/b"
    done = world.run("unshare", "-rm", "sh", "-c", f"{mounts} && {CREW} exec --name w -- sh -c '{jobs}'")
    assert done.stdout == "warm\nmine\ncache\n", done.stderr
    assert [flag.path for flag in world.flags()] == [str(world.home / ".mounted/b")]
    assert (world.home / ".tool/a").read_text() == "warm\n" and not (world.home / ".cache/mounted/b").exists()


@pytest.mark.bubblewrap
@pytest.mark.parametrize("layer", ["changed", "new"])
@pytest.mark.parametrize("name", [".cache", ".cache/tool", ".claude"])
def test_a_link_left_in_a_layer_cannot_steer_the_next_launch(world, layer, name):
    write(world.home / ".cache/tool/a", "warm\n")
    world.command("cat ~/.cache/tool/a; grep -rs secre[t] ~/.cache; true")
    world.wait()
    (layers,) = (world.data / "private/w/layers").glob("*-home")
    planted = layers / layer / name
    shutil.rmtree(planted, ignore_errors=True)
    planted.parent.mkdir(exist_ok=True)
    planted.symlink_to("/run/.stage/0/real/.claude")
    world.crew("resume", "w")
    assert world.wait().state == "done" and world.logs().count("warm") == 2 and SECRET not in world.logs()


def test_a_program_behind_several_links_runs(world):
    program = write(world.root / "store/tool-1.2/bin/real", "#!/bin/sh\necho ran")
    program.chmod(0o755)
    for link in (
        world.root / "current",
        world.home / ".cache/shims/tool",
        world.root / "hop",
        world.home / ".local/bin/tool",
    ):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(program, link.parent))
        program = link
    world.env["PATH"] += f":{program.parent}"
    assert world.confined("tool") == "ran\n"
