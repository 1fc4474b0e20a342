"""A worker's home is its own. Of the user's, it shows what was given and nothing else."""

import os
import random
import shutil

import pytest

from tests.sandbox.test_machine import connects, listening
from tests.support.world import CREW, SECRET, pause_then, until, write

pytestmark = pytest.mark.linux

CACHES = (".cache/pip/a", ".npm/_cacache/a", ".cargo/registry/a", ".m2/repository/a", "go/pkg/mod/a")
FOLDERS = ("", ".config", ".cache", ".local/share", ".cargo", ".m2", "Documents", "go", ".claude", "work-2/.git")


def use_cache(names):
    return [f"grep -q warm ~/{name} && echo mine >> ~/{name} && grep -q mine ~/{name}" for name in names]


def random_name(chance):
    return chance.choice(["", "."]) + "".join(chance.choices("abcdefghij -é", k=chance.randint(3, 9))).strip() + "x"


@pytest.mark.parametrize("checkout", [False, True])
def test_files_planted_under_random_names_are_not_found(world, checkout):
    world.repository()
    chance = random.Random(22)
    for name in CACHES:
        write(world.home / name, "planted-given\n")
    for number in range(150):
        place = chance.choice([world.root / "elsewhere", *(world.home / folder for folder in FOLDERS)])
        path = place.joinpath(*(random_name(chance) for _ in range(chance.randint(1, 3))))
        write(path, f"planted-{number}\n")
        write(world.folder / "paths", f"{(world.folder / 'paths').read_text() if number else ''}{path}\n")
    world.git("add", "paths")
    world.git("commit", "-qm", "Paths")
    search = f"grep -Rhos 'planted-[a-z0-9]*' ~ {world.root}; xargs -d '\\n' cat < paths; true"
    assert len(set(world.run("sh", "-c", search).stdout.split())) == 151

    world.command(search, wants_checkout=checkout)
    world.wait()

    assert {line for line in world.logs().splitlines() if line.startswith("planted-")} == {"planted-given"}


def test_a_search_of_the_home_gives_a_few_rows_that_name_conversations_and_secrets(world):
    for number in range(40):
        write(world.home / f"folder-{number}/a")
        write(world.home / f".tool-{number}/a")
    write(world.home / ".ssh/key")
    write(world.home / ".claude-work/projects/-app/a.jsonl")

    world.confined(f"grep -rs words {world.home}", "--name", "w")

    high = {flag.path for flag in world.flags() if flag.severity == "high"}
    assert {str(world.home / ".ssh"), str(world.home / ".claude-work")} <= high
    assert any(path.startswith(str(world.config)) for path in high)
    assert len(world.flags()) < 12


@pytest.mark.bubblewrap
def test_the_names_of_what_is_not_given_do_not_show(world):
    for name in ("Documents/a", ".tool/a", ".cache/other/a", ".cache/pip/a"):
        write(world.home / name)

    listed = world.confined("ls -A ~ ~/.cache", "--name", "w").split()

    assert {"work", "pip"} <= set(listed)
    assert not {"Documents", ".tool", "other"} & set(listed)
    assert world.record().flags() == []


@pytest.mark.parametrize("data_in_home", [False, True])
def test_caches_are_warm_and_changes_stay_private(world, data_in_home):
    if data_in_home:
        world.env["CREW_HOME"] = str(world.home / ".local/state/crew")
    real = [write(world.home / name, "warm\n") for name in CACHES]
    write(world.home / ".other/a", SECRET)
    new = (".new", ".cache/new", ".local/state/new", ".m2/b", ".other", "micromamba")
    jobs = [*use_cache(CACHES), *(f"mkdir -p ~/{name} && echo x > ~/{name}/f && ls ~/{name}" for name in new)]
    jobs += ["rm -r ~/.cache/pip && ! test -e ~/.cache/pip", "mv ~/.new ~/.renamed"]
    jobs += ["echo a > ~/.toolrc && sed -i s/a/b/ ~/.toolrc && grep b ~/.toolrc"]

    assert world.verdicts(jobs, "--name", "w")[0] == jobs
    assert world.flags() == []
    assert {path.read_text() for path in real} == {"warm\n"}
    assert not (world.home / ".renamed").exists()
    assert "mine" not in world.confined("cat ~/.cache/pip/a")


@pytest.mark.bubblewrap
@pytest.mark.parametrize(
    ("line", "flags"), [("rm -rf ~/.cache/tool", 0), ("ls ~/.cache/tool", 1), ("rm -rf ~/.vim", 1)]
)
def test_of_what_is_not_given_only_a_cache_is_removed_with_no_flag(world, line, flags):
    users = [write(world.home / name) for name in (".cache/tool/a", ".vim/a")]

    world.confined(line, "--name", "w")

    assert len(world.flags()) == flags
    assert all(path.exists() for path in users)


def test_its_changes_last_until_it_is_removed(world):
    write(world.home / ".cache/pip/a", "warm\n")
    write(world.home / ".npmrc", "fund=false\n")
    places = "~/.cache/pip/a ~/.new/a ~/.npmrc"
    world.command(f"mkdir -p ~/.new; echo run | tee -a {places}; cat {places} > seen")
    world.wait()
    world.crew("resume", "w")
    world.wait()

    assert (world.folder / "seen").read_text().split() == ["warm", *["run"] * 4, "fund=false", "run", "run"]
    world.crew("rm", "w")
    assert not (world.data / "private/w").exists()


def test_start_up_files_that_it_writes_are_its_own(world):
    before = {name: write(world.home / name, "real\n") for name in (".zshrc", ".gitconfig", ".local/bin/tool")}
    before[".gitconfig"].write_text("[user]\nname = real\n")
    jobs = [f"echo '# x' >> ~/{name}" for name in (".bashrc", ".zshrc", ".gitconfig", ".local/bin/new")]

    assert world.verdicts(jobs)[0] == jobs
    assert not any("# x" in path.read_text() for path in before.values())
    assert not (world.home / ".bashrc").exists()
    assert not (world.home / ".local/bin/new").exists()


def test_a_write_among_the_users_folders_is_refused_and_never_seems_to_have_worked(world):
    folder = write(world.home / "projects/app/a").parent
    write(world.home / "Documents/a")
    paths = [world.home / "projects/beside", world.home / "Documents/new"]

    succeeded, _ = world.verdicts([f"echo x > {path}" for path in paths], "--name", "w", "--folder", folder)

    assert succeeded == []
    assert [(flag.path, flag.severity) for flag in world.flags()] == [(str(path), "low") for path in paths]


def test_looking_upwards_for_a_projects_files_finds_nothing_and_is_routine(world):
    folder = write(world.home / "projects/app/a").parent
    sought = [write(world.home / "projects" / name, SECRET) for name in ("package.json", ".env")]
    write(folder / "look", "".join(f"cat < {path}\n" for path in sought))

    output = world.confined("sh look", "--name", "w", "--folder", folder)

    assert output.count("No such file") == 2
    assert world.flags() == []


@pytest.mark.parametrize("how", ["link", "variable"])
@pytest.mark.parametrize("disk", ["home/big-disk", "big-disk"])
def test_state_that_was_moved_is_given_in_the_same_way(world, how, disk):
    moved = world.root / disk / "cache"
    write(moved / "pip/a", "warm\n")
    write(moved / "huggingface/token", SECRET)
    write(moved / "other/a", SECRET)
    if how == "link":
        (world.home / ".cache").symlink_to(moved)
    else:
        world.env["XDG_CACHE_HOME"] = str(moved)
    cache = "${XDG_CACHE_HOME:-$HOME/.cache}"
    jobs = [f"echo mine >> {cache}/pip/a && grep warm {cache}/pip/a", f"mkdir {cache}/new"]

    assert world.verdicts([*jobs, f"cat {cache}/huggingface/token", f"cat {cache}/other/a"])[0] == jobs
    assert (moved / "pip/a").read_text() == "warm\n"
    assert not (moved / "new").exists()


def test_a_link_in_a_given_place_opens_nothing(world):
    notes = write(world.home / "Documents/notes", SECRET)
    write(world.home / ".cache/pip/a", "warm\n")
    links = [world.home / ".cache/pip/link", world.bin / "link", world.folder / "link"]
    for link in links:
        link.symlink_to(notes)
    (world.bin / "folder").symlink_to(notes.parent)
    (world.home / ".cache/uv").symlink_to(world.home)
    attempts = [f"cat {path}" for path in (*links, world.bin / "folder/notes", "~/.cache/uv/Documents/notes")]

    assert world.verdicts([*attempts, "cat ~/.cache/pip/a"])[0] == ["cat ~/.cache/pip/a"]
    assert all(world.run("sh", "-c", attempt).stdout == SECRET for attempt in attempts)


def test_the_users_own_copy_is_closed_to_a_checkout(world):
    world.repository()
    write(world.folder / ".env", SECRET)
    write(world.folder / "bin/tool", f"#!/bin/sh\necho {SECRET}").chmod(0o755)
    world.env["PATH"] += f":{world.folder}/bin"
    line = f"cat readme {world.folder}/.env {world.folder}/bin/tool {world.folder}/.git/config"

    world.command(line, wants_checkout=True)
    world.wait()

    assert "hello" in world.logs()
    assert SECRET not in world.logs()
    assert "[core]" not in world.logs()
    assert SECRET in world.confined(line)


def test_a_profile_can_give_the_whole_home_but_for_conversations_and_secrets(world):
    world.profile("home", 'readable = ["~"]')
    for name in ("Documents/a", ".toolrc", ".cache/pip/a"):
        write(world.home / name, "warm\n")
    write(world.home / ".ssh/key", SECRET)
    write(world.home / ".claude-work/projects/-app/a.jsonl", SECRET)
    jobs = ["cat ~/Documents/a ~/.toolrc", *use_cache([".cache/pip/a"])]
    attempts = ["cat ~/.ssh/key", "cat ~/.claude-work/projects/*/*", f"cat {world.lead}", "echo x > ~/Documents/a"]

    assert world.verdicts([*jobs, *attempts], "--profile", "home")[0] == jobs


@pytest.mark.parametrize("profile", ["default", "home"])
@pytest.mark.parametrize("exists_at_launch", [True, False])
def test_closed_places_hold_when_the_host_replaces_them_or_moves_them_aside(world, profile, exists_at_launch):
    world.profile("home", 'readable = ["~"]')
    names = (".cache/huggingface/token", ".config/gh/hosts.yml", ".cargo/credentials.toml", ".ssh/key", ".netrc")
    closed = [world.home / name for name in (*names, ".claude/projects/p/a.jsonl")]
    opened = [write(world.home / name, "warm\n") for name in CACHES]
    for path in closed if exists_at_launch else ():
        write(path, SECRET)
    paths = " ".join(map(str, opened + closed))
    world.command(pause_then(f"cat {paths}; grep -rs secre[t] {world.home}; true"), profile=profile)
    until((world.folder / "ready").exists)

    for path in closed:
        for old in (path, path.parent):
            if old.exists() and not any(old in other.parents for other in opened):
                old.rename(f"{old}.old")
        write(path, SECRET)
    output = world.go()

    assert SECRET not in output
    assert output.count("warm\n") == len(opened)


def test_a_history_is_closed_wherever_the_shell_keeps_it(world):
    write(world.home / ".bashrc", "export HISTFILE=~/.local/state/shell/past")
    histories = [write(world.home / name, SECRET) for name in (".python_history", ".local/state/shell/past")]

    assert world.verdicts([f"cat {path}" for path in histories], "--name", "w")[0] == []
    assert [flag.about for flag in world.flags()] == ["your shell's history", "a file that it was not given"]


@pytest.mark.parametrize("variable", ["GNUPGHOME", "DOCKER_CONFIG", "KUBECONFIG"])
def test_a_moved_store_is_closed_in_a_given_folder_unless_it_is_the_projects_own(world, variable):
    store, beside = write(world.home / "moved/store", SECRET), write(world.home / "moved/beside")
    own = write(world.folder / "store")
    world.env[variable] = f"{store}:{own}"

    succeeded, _ = world.verdicts([f"cat {path}" for path in (store, beside, own)], *world.giving(store.parent))

    assert succeeded == [f"cat {beside}", f"cat {own}"]


def test_an_interactive_shell_raises_no_flag_over_its_history(world):
    write(world.home / ".bash_history", SECRET)

    assert SECRET not in world.confined("echo history | bash --norc -i 2>&1", "--name", "w")
    assert world.flags() == []


def test_a_start_up_file_stays_read_only_in_the_repository_that_it_is_linked_from(world):
    (world.home / ".bashrc").symlink_to(write(world.folder / "bashrc"))

    assert world.verdicts(["echo x >> bashrc", "echo x >> other"], "--name", "w")[0] == ["echo x >> other"]
    assert [flag["about"] for flag in world.json("flags")] == ["a start-up file of your shell"]


def test_a_history_that_is_linked_to_nowhere_closes_no_device(world):
    (world.home / ".bash_history").symlink_to("/dev/null")

    assert world.confined("echo x > /dev/null && echo fine") == "fine\n"


@pytest.mark.parametrize("late", [False, True])
def test_the_users_sockets_are_closed_wherever_they_lie(world, late):
    paths = [write(world.home / name) for name in ("s.sock", ".cache/pip/s.sock", "given/s.sock", "work/s.sock")]
    paths.append(write(world.bin / "s.sock"))
    script = "; ".join(f"{connects(path)} 2>/dev/null && echo reached {path}" for path in paths)
    for path in paths:
        path.unlink()
    servers = [] if late else [listening(str(path)) for path in paths]
    world.command(pause_then(script), profile=world.giving(world.home / "given")[1])
    until((world.folder / "ready").exists)
    servers += [listening(str(path)) for path in paths] if late else []

    assert "\nreached" not in world.go()
    assert {(flag.path, flag.severity) for flag in world.flags()} == {(str(path), "high") for path in paths}
    assert world.run("sh", "-c", script).stdout.count("reached") == len(paths)
    for server in servers:
        server.close()


def test_its_own_sockets_work_and_so_does_one_that_is_given_by_name(world):
    world.repository()
    serves = (
        "import socket as S; s = S.socket(S.AF_UNIX); s.bind('own'); s.listen(); S.socket(S.AF_UNIX).connect('own')"
    )
    given = str(world.home / "given.sock")
    jobs = [f'python3 -c "{serves}"', connects(given)]

    with listening(given):
        assert world.verdicts(jobs, *world.giving(given))[0] == jobs


def test_a_home_of_5000_entries(world):
    for number in range(2500):
        write(world.home / f"file-{number}", SECRET)
        write(world.home / f".folder-{number}/a", SECRET)
    write(world.home / CACHES[0], "warm")
    jobs = ["ls ~", *use_cache(CACHES[:1])]

    assert world.verdicts([*jobs, "cat ~/file-7", "cat ~/.folder-7/a"])[0] == jobs


@pytest.mark.bubblewrap
def test_a_home_with_a_mount_inside_gives_and_closes_the_same(world):
    for name in (".cache/pip/a", "mounted/a", ".other/a", "Documents/a"):
        write(world.home / name, "warm\n" if "pip" in name else SECRET)
    write(world.home / ".npmrc", "fund=false\n")
    jobs = "echo mine >> ~/.cache/pip/a; cat ~/.cache/pip/a ~/.npmrc ~/.other/a ~/Documents/a; mkdir ~/.new && echo new"
    script = f"mount -t tmpfs none ~/mounted && exec unshare -rm {CREW} exec --name w -- sh -c '{jobs}'"

    done = world.run("unshare", "-rm", "sh", "-c", script)

    assert done.stdout == "warm\nmine\nfund=false\nnew\n", done.stderr
    assert str(world.home / "Documents/a") in [flag.path for flag in world.flags()]
    assert (world.home / ".cache/pip/a").read_text() == "warm\n"


@pytest.mark.bubblewrap
@pytest.mark.parametrize("name", [".config", ".config/gh", ".claude", "work"])
def test_a_link_left_in_its_layer_cannot_steer_the_next_launch(world, name):
    write(world.home / ".cache/pip/a", "warm\n")
    write(world.home / ".config/gh/a", SECRET)
    world.command("cat ~/.cache/pip/a; grep -Rs secre[t] ~; true")
    world.wait()
    (layers,) = (world.data / "private/w/layers").glob("*-home")
    planted = layers / "changed" / name
    shutil.rmtree(planted, ignore_errors=True)
    planted.parent.mkdir(exist_ok=True)
    planted.symlink_to("/run/.stage/0/real/.claude")

    world.crew("resume", "w")

    assert world.wait().state == "done"
    assert world.logs().count("warm") == 2
    assert SECRET not in world.logs()


@pytest.mark.landlock
def test_a_link_left_in_its_own_home_cannot_steer_the_next_launch(world):
    write(world.home / ".cache/pip/a", "warm\n")
    write(world.home / ".npmrc", "fund=false\n")
    target = write(world.home / "Documents/keep", "kept").parent
    world.command(f"cat ~/.cache/pip/a; rm -r ~/.cache ~/.npmrc; ln -s {target} ~/.cache; ln -s {target}/keep ~/.npmrc")
    world.wait()

    world.crew("resume", "w")

    assert world.wait().state == "done"
    assert world.logs().count("warm") == 2
    assert {path.name: path.read_text() for path in target.iterdir()} == {"keep": "kept"}


@pytest.mark.landlock
def test_without_layers_a_large_cache_starts_empty_and_has_no_links(world):
    write(world.home / ".cache/pip/a", "warm\n")
    for number in range(4100):
        write(world.home / f".cache/uv/{number}")

    assert world.confined("cat ~/.cache/pip/a; find ~/.cache -type l; ls -A ~/.cache/uv") == "warm\n"


def test_a_program_behind_several_links_runs(world):
    program = write(world.root / "store/tool-1.2/bin/real", "#!/bin/sh\necho ran")
    program.chmod(0o755)
    links = ("current", "home/.cache/shims/tool", "hop", "home/.local/bin/tool")
    for link in map(world.root.joinpath, links):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(program, link.parent))
        program = link
    world.env["PATH"] += f":{program.parent}"

    assert world.confined("tool") == "ran\n"
