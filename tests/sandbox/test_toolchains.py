"""Toolchains work wherever they are installed, and open nothing that lies beside them."""

import pytest

from tests.support.world import SECRET, write

pytestmark = pytest.mark.linux

# The folder on PATH, the program that it leads to, a file which that needs, and a mark of the installation.
LAYOUTS = {
    "nvm": (".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/lib/node_modules/t/cli", ".nvm/alias/default", ""),
    "pyenv": (".pyenv/shims", ".pyenv/versions/3.13/bin/tool", ".pyenv/version", ""),
    "rustup": (".cargo/bin", ".rustup/toolchains/stable/bin/tool", ".rustup/settings.toml", ""),
    "mise": (".local/share/mise/shims", ".local/share/mise/installs/t/1/tool", ".tool-versions", ""),
    "asdf": (".asdf/shims", ".asdf/installs/t/1/bin/tool", ".asdf/plugins/t/env", ""),
    "SDKMAN": (".sdkman/candidates/t/current/bin", ".sdkman/candidates/t/1/tool", ".sdkman/candidates/t/1/conf", ""),
    "conda": ("miniforge3/condabin", "miniforge3/bin/tool", "miniforge3/envs/e/data", "miniforge3/conda-meta/history"),
    "Homebrew": ("brew/bin", "brew/Cellar/t/1/bin/tool", "brew/etc/t.conf", ""),
    "Nix": (".nix-profile/bin", ".local/state/nix/profiles/p/bin/tool", ".local/state/nix/profiles/p/data", ""),
    "pipx": (".local/bin", ".local/share/pipx/venvs/t/bin/tool", ".local/share/pipx/shared/data", ""),
    "uv": (".local/bin", ".local/share/uv/tools/t/bin/tool", ".local/share/uv/python/3.13/lib/data", ""),
    "a venv": ("envs/e/bin", "envs/e/bin/real", "envs/e/data/words", "envs/e/pyvenv.cfg"),
    "an archive": ("../apps/t-1/bin", "../apps/t-1/bin/real", "../apps/t-1/share/t/words", ""),
}


@pytest.mark.parametrize("login", [False, True])
def test_each_kind_of_installation_runs_with_no_flag(world, login):
    for number, (kind, (folder, program, data, mark)) in enumerate(LAYOUTS.items()):
        needed = write(world.home / data, "works\n")
        real = write(world.home / program, f"#!/bin/sh\necho {kind} $(cat {needed})")
        real.chmod(0o755)
        (world.home / folder).mkdir(parents=True, exist_ok=True)
        link = world.home / folder / f"tool-{number}"
        if "shims" in folder:
            write(link, f'#!/bin/sh\nexec {real} "$@"').chmod(0o755)
        else:
            link.symlink_to(real)
        write(world.home / (mark or ".unused"))
        world.env["PATH"] += f":{world.home / folder}"
    line = "; ".join(f"tool-{number}" for number in range(len(LAYOUTS)))

    output = world.confined(f"bash -lc '{line}'" if login else line, "--name", "w")

    assert output.splitlines() == [f"{kind} works" for kind in LAYOUTS]
    assert world.flags() == []


@pytest.mark.parametrize(
    ("folder", "beside"),
    [
        ("bin", "lib/notes"),
        ("", "notes"),
        (".local/bin", ".local/share/app/database"),
        (".pulumi/bin", ".pulumi/workspaces/state"),
        ("other-project/bin", "other-project/.env"),
        ("miniforge3/bin", "miniforge3/.condarc"),
    ],
)
def test_a_folder_on_path_opens_nothing_beside_it(world, folder, beside):
    write(world.home / "miniforge3/conda-meta/history")
    write(world.home / folder / "tool", "#!/bin/sh\necho ran").chmod(0o755)
    secret = write(world.home / beside, SECRET)
    world.env["PATH"] += f":{world.home / folder}"

    assert world.verdicts(["tool", f"cat {secret}"])[0] == ["tool"]


def test_a_link_that_a_worker_lays_on_path_gives_the_next_nothing(world):
    program = write(world.home / "Documents/bin/private", f"#!/bin/sh\n# {SECRET}")
    program.chmod(0o755)
    world.env["PATH"] += f":{world.folder}/bin:{world.folder}/tools"
    world.confined(f"mkdir bin; ln -s {program} bin/tool; ln -s {program.parent} tools")

    assert SECRET not in world.confined(f"cat {program}")

    (world.bin / "tool").symlink_to(program)
    assert SECRET in world.confined(f"cat {program}")


def test_a_scripts_interpreter_is_given_with_it(world):
    write(world.home / "envs/e/pyvenv.cfg")
    interpreter = write(world.home / "envs/e/bin/python", "#!/bin/sh\necho interpreted")
    interpreter.chmod(0o755)
    write(world.home / ".local/bin/tool", f"#!{interpreter}\n").chmod(0o755)
    world.env["PATH"] += f":{world.home}/.local/bin"

    assert world.confined("tool") == "interpreted\n"


def test_a_command_that_it_installs_is_found_on_path_and_stays_its_own(world):
    write(world.home / ".local/bin/old")
    world.env["PATH"] += f":{world.home}/.local/bin"

    output = world.confined("printf '#!/bin/sh\\necho new' > ~/.local/bin/new; chmod +x ~/.local/bin/new; new")

    assert output == "new\n"
    assert not (world.home / ".local/bin/new").exists()


@pytest.mark.parametrize("uninstalled", ["sdks/old/bin", ".sdks/old/bin"])
def test_a_folder_on_path_that_is_gone_raises_no_flag(world, uninstalled):
    gone = (world.home / uninstalled).resolve()
    notes = write(gone.parent.parent / "notes", "private")
    asked = world.confined(f"cat {notes}", "--name", "asks")
    world.env["PATH"] = f"{gone}:{world.env['PATH']}"

    searched = world.confined("echo found | env cat", "--name", "searches")

    assert searched == "found\n"
    assert world.flags("searches") == []
    assert "private" not in asked
    assert [flag.path for flag in world.flags("asks")] == [str(notes)]


def test_it_uses_the_users_conda_environments_and_adds_its_own(world):
    users = write(world.home / "micromamba/envs/old/data", "works\n")

    output = world.confined("cat ~/micromamba/envs/old/data; mkdir ~/micromamba/envs/new; ls ~/micromamba/envs")

    assert output.split() == ["works", "new", "old"]
    assert list(users.parent.parent.iterdir()) == [users.parent]


@pytest.mark.parametrize(("program", "flags"), [("conda", 0), ("other", 1)])
def test_condas_test_of_whether_it_may_write_is_routine(world, program, flags):
    history = write(world.home / "miniforge3/conda-meta/history")
    write(world.home / "miniforge3/bin" / program, f"#!/bin/sh\necho x >> {history}").chmod(0o755)
    world.env["PATH"] += f":{world.home}/miniforge3/bin"

    world.confined(program, "--name", "w")

    assert history.read_text() == ""
    assert len(world.flags()) == flags


def test_a_repositorys_own_hooks_path_gives_the_hooks_there_and_nothing_else(world):
    world.repository()
    hooks = world.home / ".githooks"
    write(hooks / "pre-commit", "#!/bin/sh\necho the hook ran").chmod(0o755)
    other = write(hooks / "deploy", f"#!/bin/sh\n# {SECRET}")
    other.chmod(0o755)
    (hooks / "pre-push").symlink_to(other)
    world.git("config", "core.hooksPath", "~/.githooks")

    output = world.confined(f"git commit --allow-empty -m More; cat {other} {hooks}/pre-push")

    assert "the hook ran" in output
    assert SECRET not in output


def test_mise_trusts_a_checkout_unless_the_profile_says_otherwise(world):
    world.profile("wary", 'env = { MISE_TRUSTED_CONFIG_PATHS = "/none" }')

    assert world.confined("echo $MISE_TRUSTED_CONFIG_PATHS") == "/\n"
    assert world.confined("echo $MISE_TRUSTED_CONFIG_PATHS", "--profile", "wary") == "/none\n"
