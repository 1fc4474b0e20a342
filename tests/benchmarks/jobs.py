"""Real jobs with warm caches, in a sandbox and outside one. Each is timed from within, so the launch is left out."""

import subprocess
import sys
from functools import partial

from tests.benchmarks.everyday.index import TOOLS
from tests.benchmarks.measure import compare
from tests.benchmarks.workers import on_each_backend, succeeds
from tests.support.world import CREW, write

PREPARED = TOOLS.with_name("jobs")


def inner_time(world, line, before, *wrapper):
    script = f"set -e; {before}; s=$EPOCHREALTIME; {{ {line}; }} >&2; echo $s $EPOCHREALTIME"
    began, ended = succeeds(world, *wrapper, "bash", "-c", script).split()
    return float(ended) - float(began)


def beside_no_sandbox(world, what, line, before=":", *, aims=(1.1, 1.15), rounds=7):
    """`aims` are bubblewrap's and Landlock's. A back end with none is left out."""
    world.env["PATH"] += f":{TOOLS}/conda/bin:{TOOLS}/python/bin"
    plain = partial(inner_time, world, line, before)
    for backend, aim in zip(on_each_backend(world), aims, strict=False):
        yield compare(f"{what}, on {backend}", partial(plain, CREW, "exec", "--"), plain, aim, rounds)


def copy_prepared(world, project):
    subprocess.run(["cp", "-a", f"{PREPARED}/home/.", world.home], check=True)
    subprocess.run(["cp", "-a", f"{PREPARED}/{project}/.", world.folder], check=True)
    world.repository()


def npm_ci(world):
    copy_prepared(world, "npm")
    yield from beside_no_sandbox(world, "npm ci", "npm ci --offline --no-audit", "rm -rf node_modules")


def uv_sync(world):
    """On Landlock, uv's cache starts empty, so there is no warm one to time."""
    copy_prepared(world, "uv")
    line = f"uv sync --frozen --offline --python {sys.executable}"
    yield from beside_no_sandbox(world, "uv sync", line, "rm -rf .venv", aims=[1.1], rounds=11)
    copying = f"{line} --link-mode copy"  # inside, it can't link to the cache
    yield from beside_no_sandbox(world, "uv sync, both copying", copying, "rm -rf .venv", aims=[1.1], rounds=11)


def cargo_build(world):
    functions = "".join(f'pub fn f{n}(x: u64) -> String {{ format!("{{}}", x * {n}) }}\n' for n in range(300))
    for name in (f"part{number}" for number in range(12)):
        write(world.folder / name / "Cargo.toml", f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n')
        write(world.folder / name / "src/lib.rs", functions)
        write(world.folder / name / "src/main.rs", f'fn main() {{ println!("{{}}", {name}::f1(1)); }}\n')
    world.repository(**{"Cargo.toml": '[workspace]\nresolver = "2"\nmembers = ["part*"]\n'})
    yield from beside_no_sandbox(world, "cargo build of 12 crates", "cargo build --offline", "rm -rf target")


def pytest_run(world):
    test = "def test_{0}(tmp_path):\n    assert (tmp_path / 'f').write_text(json.dumps({0}))\n"
    tests = "import json\n" + "".join(map(test.format, range(10)))
    world.repository(**{f"tests/test_{number}.py": tests for number in range(50)})
    yield from beside_no_sandbox(world, "500 tests that each write a file", "pytest -q")


def git_checkout(world):
    names = [f"{number % 100}/{number}.txt" for number in range(4000)]
    world.repository(**{name: f"{name}\n" * 200 for name in names})
    world.git("switch", "-qc", "other")
    for name in names:
        write(world.folder / name, f"changed {name}\n" * 200)
    world.git("commit", "-qam", "Change each")
    line = "git checkout -q main; git checkout -q other"
    yield from beside_no_sandbox(world, "git checkout of 4,000 files, and back", line, aims=(1.15, 1.15))


def ripgrep(world):
    for number in range(50_000):
        write(world.folder / f"{number % 500}/{number}.txt", "some text in a file\n" * 20)
    yield from beside_no_sandbox(world, "ripgrep over 50,000 files", "! rg needle .", aims=(1.1, 3), rounds=11)


BENCHMARKS = [npm_ci, uv_sync, cargo_build, pytest_run, git_checkout, ripgrep]
