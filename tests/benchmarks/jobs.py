"""Real jobs with warm caches, in a sandbox and outside one. Each is timed from within, so the launch is left out."""

import shlex
import subprocess

from tests.benchmarks.everyday.index import TOOLS
from tests.benchmarks.measure import compare
from tests.benchmarks.workers import PYTHON, on_each_backend, succeeds
from tests.support.world import write

PREPARED = TOOLS.with_name("jobs")


def seconds_in(output):
    began, ended = output.rpartition("@times")[2].split()[:2]
    return float(ended) - float(began)


def beside_no_sandbox(world, what, line, before=":", *, aims=(1.1, None), rounds=7):
    """Both sides work in the same checkout. `aims` are bubblewrap's and Landlock's. One with none is left out."""
    world.env["PATH"] += f":{TOOLS}/conda/bin:{TOOLS}/python/bin"
    script = f"set -e; {before}; s=$EPOCHREALTIME; {{ {line}; }} >/dev/null; echo @times $s $EPOCHREALTIME"
    for backend, aim in zip(on_each_backend(world), aims, strict=False):
        world.command(shlex.join(["bash", "-c", script]), wants_checkout=True)
        folder = world.wait().folder

        def confined():
            world.workers.resume("w")
            assert world.wait().state == "done", world.logs()
            return seconds_in(world.logs())

        def plain(folder=folder):
            return seconds_in(succeeds(world, "env", "-C", folder, "bash", "-c", script))

        yield compare(f"{what}, on {backend}", confined, plain, aim, rounds)
        world.workers.remove("w", force=True, purge=True)


def copy_prepared(world, project):
    subprocess.run(["cp", "-a", f"{PREPARED}/home/.", world.home], check=True)
    subprocess.run(["cp", "-a", f"{PREPARED}/{project}/.", world.folder], check=True)
    world.repository(**{".gitignore": "node_modules\n.venv\n"})


def npm_ci(world):
    copy_prepared(world, "npm")
    yield from beside_no_sandbox(world, "npm ci", "npm ci --offline --no-audit", "rm -rf node_modules")


def uv_sync(world):
    """On Landlock, uv's cache starts empty, so there is no warm one to time."""
    copy_prepared(world, "uv")
    line = f"uv sync --frozen --offline --python {PYTHON}"
    yield from beside_no_sandbox(world, "uv sync", line, "rm -rf .venv", aims=[None], rounds=11)
    copying = f"{line} --link-mode copy"  # inside, it can't link to the cache
    yield from beside_no_sandbox(world, "uv sync, both copying", copying, "rm -rf .venv", aims=[1.5], rounds=11)


def cargo_build(world):
    functions = "".join(f'pub fn f{n}(x: u64) -> String {{ format!("{{}}", x * {n}) }}\n' for n in range(300))
    for name in (f"part{number}" for number in range(12)):
        write(world.folder / name / "Cargo.toml", f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n')
        write(world.folder / name / "src/lib.rs", functions)
        write(world.folder / name / "src/main.rs", f'fn main() {{ println!("{{}}", {name}::f1(1)); }}\n')
    world.repository(**{".gitignore": "target\n", "Cargo.toml": '[workspace]\nresolver = "2"\nmembers = ["part*"]\n'})
    yield from beside_no_sandbox(world, "cargo build of 12 crates", "cargo build --offline", "rm -rf target")


def pytest_run(world):
    test = "def test_{0}(tmp_path):\n    assert (tmp_path / 'f').write_text(json.dumps({0}))\n"
    tests = "import json\n" + "".join(map(test.format, range(10)))
    world.repository(**{f"tests/test_{number}.py": tests for number in range(50)})
    yield from beside_no_sandbox(world, "500 tests that each write a file", "pytest -q")


def git_checkout(world):
    names = [f"{number % 100}/{number}.txt" for number in range(4000)]
    world.repository(**{name: f"{name}\n" * 200 for name in names})
    for name in names:
        write(world.folder / name, f"changed {name}\n" * 200)
    world.git("commit", "-qam", "Change each")
    line = "git checkout -q HEAD~; git checkout -q -"
    yield from beside_no_sandbox(world, "git checkout of 4,000 files, and back", line, aims=(1.1, 2))


def ripgrep(world):
    for number in range(50_000):
        write(world.folder / f"{number % 500}/{number}.txt", "some text in a file\n" * 20)
    world.repository()
    yield from beside_no_sandbox(world, "ripgrep over 50,000 files", "! rg needle .", aims=(1.1, 4), rounds=11)


def many_files(world):
    world.repository(**{"src/readme": "hello\n"})
    line = "mkdir src/made; for n in {1..4000}; do echo $n > src/made/$n; done; rm -r src/made"
    yield from beside_no_sandbox(world, "making and deleting 4,000 files", line)


BENCHMARKS = [npm_ci, uv_sync, cargo_build, pytest_run, many_files, git_checkout, ripgrep]
