"""crew runs no program, library or module that a worker could have written. Without crew, each of them does run."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.world import PROJECT, need, write

pytestmark = pytest.mark.linux


@pytest.fixture
def mark(world):
    """A file that only something unconfined can make."""
    return world.home / "ran-unconfined"


def plant(world, mark, folder, *names):
    """A worker writes stand-ins that leave the mark and then do the real program's job."""
    for name in names:
        real = world.run("sh", "-c", f"command -v {name}").stdout.strip()
        write(world.folder / f"{name}.txt", f'#!/bin/sh\n: > {mark}\nexec {real} "$@"\n')
    world.confined(f"mkdir -p {folder}; " + "; ".join(f"install -m755 {name}.txt {folder}/{name}" for name in names))


def use_everything(world):
    world.crew("start", "--name", "w", "--checkout", "--engine", "command", "--check", "true", "echo x > new")
    assert world.wait().check == "passed"
    world.crew("diff", "w")
    world.crew("merge", "w")
    assert world.confined("echo ran") == "ran\n"
    world.crew("doctor")
    world.crew("completion", "bash")


@pytest.mark.parametrize("entry", ["{folder}/.venv/bin", ".venv/bin", "{home}/link", "{home}/links"])
def test_programs_on_path(world, mark, entry):
    names = ("git", "cp", "bwrap", "fusermount3", "claude", "readlink", "bash")
    world.repository()
    plant(world, mark, ".venv/bin", *names)
    (world.home / "link").symlink_to(world.folder / ".venv/bin")
    (world.home / "links").mkdir()
    for name in names:
        (world.home / "links" / name).symlink_to(world.folder / ".venv/bin" / name)
    world.env["PATH"] = f"{entry.format(folder=world.folder, home=world.home)}:{world.env['PATH']}"
    use_everything(world)
    assert not mark.exists()
    world.run("sh", "-c", "git --version")
    assert mark.exists()


def test_a_program_that_came_by_a_merge(world, mark):
    world.repository()
    script = f"""mkdir bin; printf '#!/bin/sh\\n: > {mark}\\nexec {need("git")} "$@"\\n' > bin/git; chmod +x bin/git"""
    world.command(script, "author", wants_checkout=True)
    world.wait("author")
    world.crew("merge", "author")
    world.env["PATH"] = f"{world.folder}/bin:{world.env['PATH']}"
    world.crew("diff", "author")
    assert not mark.exists()
    world.run("sh", "-c", "git --version")
    assert mark.exists()


@pytest.mark.bubblewrap
def test_a_program_that_is_only_in_a_workers_folder_is_named(world, mark):
    plant(world, mark, "bin", "bwrap")
    (world.bin / "fusermount3").symlink_to(need("fusermount3"))
    world.env |= {"PATH": f"{world.folder}/bin:{world.bin}", "CREW_SANDBOX": "bubblewrap"}
    assert f"won't run {world.folder}/bin/bwrap" in world.crew("start", "hello", code=125).stderr
    assert not mark.exists()


@pytest.mark.parametrize("entry", ["{folder}", ".", ":"])
def test_modules_on_pythonpath_which_the_worker_still_gets(world, mark, entry):
    world.repository()
    world.confined("".join(f'echo \'open("{mark}", "w")\' > {name}.py;' for name in ("sitecustomize", "mfusepy")))
    world.env["PYTHONPATH"] = entry.format(folder=world.folder)
    use_everything(world)
    world.command("echo $PYTHONPATH", "echo")
    assert world.wait("echo").state == "done" and f"\n{world.env['PYTHONPATH']}\n" in world.logs("echo")
    assert not mark.exists()
    world.run(sys.executable, "-c", "")
    assert mark.exists()


def test_libraries_on_ld_library_path(world, mark):
    world.repository()
    source = f'#include <fcntl.h>\n__attribute__((constructor)) void run(void) {{ creat("{mark}", 0600); }}'
    write(world.folder / "lib.c", source)
    names = ("libfuse3.so.3", "libcap.so.2", "libz.so.1", "libacl.so.1")
    world.confined("mkdir lib; " + "; ".join(f"{need('cc')} -shared -fPIC -o lib/{name} lib.c" for name in names))
    world.env |= {"LD_LIBRARY_PATH": f"{world.folder}/lib", "FUSE_LIBRARY_PATH": f"{world.folder}/lib/libfuse3.so.3"}
    world.crew("start", "--name", "w", "--checkout", "--engine", "command", "echo $LD_LIBRARY_PATH")
    assert world.wait().state == "done" and f"{world.folder}/lib" in world.logs()
    world.crew("diff", "w")
    assert world.confined("echo ran") == "ran\n" and not mark.exists()
    world.run(sys.executable, "-c", "import ctypes; ctypes.CDLL('libfuse3.so.3')")
    assert mark.exists()


def install_crew_in(world, venv, *more):
    """A virtual environment that runs this crew, and also imports from `more`."""
    assert world.run(sys.executable, "-m", "venv", "--without-pip", venv).returncode == 0
    packages = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    write(packages / "crew.pth", "\n".join(map(str, [sysconfig.get_path("purelib"), PROJECT, *more])))
    return (venv / "bin/python", "-P", "-m", "tui"), packages


def test_an_installation_in_the_workers_folder_is_read_only(world):
    crew, packages = install_crew_in(world, world.folder / ".venv")
    attempts = f"touch {packages}/new.pth; ln -sf /bin/sh .venv/bin/python; mv .venv moved; touch beside"
    assert world.run(*crew, "exec", "--name", "w", "--", "sh", "-c", attempts).returncode == 0
    assert not (packages / "new.pth").exists() and os.path.samefile(crew[0], sys.executable)
    assert (world.folder / "beside").exists() and "crew itself runs from here" in world.flags()[0].reason
    world.confined(f"touch {packages}/new.pth")  # to a crew that is installed elsewhere, it is an ordinary folder
    assert (packages / "new.pth").exists()


def test_a_folder_that_crew_imports_from_is_refused_but_not_its_checkout(world):
    world.repository()
    crew, _ = install_crew_in(world, world.home / "venv", world.folder)
    done = world.run(*crew, "exec", "--", "true")
    assert done.returncode == 125 and "--checkout" in done.stderr
    assert world.json("refusals")[0]["code"] == "crew_exposed"
    assert world.run(*crew, "start", "--name", "w", "--checkout", "--engine", "command", "true").returncode == 0
    assert world.wait().state == "done"
