"""`scripts/bench cpython [TEST...]`: CPython's own file and process tests, without crew and on each Linux back end.

A test is lost if it passes outside, and inside it fails, is skipped or gives no result.
"""

import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from confine.model.spec import Spec
from tests.support.world import World

MODULES = (
    "test_os", "test_posix", "test_shutil", "test_tempfile", "test_pathlib", "test_fcntl", "test_subprocess",
    "test_glob", "test_fileio", "test_stat", "test_posixpath", "test_filecmp", "test_mmap", "test_pty", "test_resource",
)  # fmt: skip
OUTSIDE, *BACKENDS = PLACES = ("without crew", "bubblewrap", "landlock")
PASSED = "passed"
_PATIENCE = 600


def run_module(module: str, place: str) -> dict[str, str]:
    """What became of each test. They run in a repository, where Landlock's supervisor carries out every write."""
    world = World()
    try:
        world.repository()
        world.env["PATH"] += f":{Path(sys.executable).parent}"
        report = world.folder / "report.xml"
        command = [sys.executable, "-m", "test", "--tempdir", str(world.folder), "--junit-xml", str(report), module]
        if place == OUTSIDE:
            world.run(*command, timeout=_PATIENCE)
        else:
            world.env["CREW_SANDBOX"] = place
            world.host.starting.start(
                Spec(name="w", folder=str(world.folder), engine="command", task=shlex.join(command))
            )
            status = world.workers.wait("w", _PATIENCE)
            if not report.exists():
                print(f"{place:<12}{module} wrote no report: {status.detail}")
        return dict(_results_in(report)) if report.exists() else {}
    finally:
        world.close()


def _results_in(report: Path) -> Iterator[tuple[str, str]]:
    for case in ElementTree.parse(report).iterfind(".//testcase[@name]"):  # a class that is skipped whole has none
        faults = [part for part in case if part.tag in ("error", "failure", "skipped")]
        about = [f"{part.tag}: {part.get('message') or part.text or ''}".splitlines()[0] for part in faults]
        yield case.attrib["name"].removeprefix("test."), about[0] if about else PASSED


def main(modules: list[str]) -> None:
    passed, lost = 0, dict.fromkeys(BACKENDS, 0)
    for module in modules:
        with ThreadPoolExecutor(len(PLACES)) as pool:
            outside, *inside = pool.map(partial(run_module, module), PLACES)
        passing = [name for name, result in outside.items() if result == PASSED]
        if not passing:
            sys.exit(f"No test of {module} passes without crew. Name one of CPython's test modules, such as test_os.")
        passed += len(passing)
        for backend, results in zip(BACKENDS, inside, strict=True):
            for name in (name for name in passing if results.get(name) != PASSED):
                lost[backend] += 1
                print(f"{backend:<12}{name}\n{'':<16}{results.get(name, 'no result')[:160]}")
    print(f"\nOf {passed} tests of Python {sys.version.split()[0]} that pass without crew:")
    for backend, count in lost.items():
        print(f"{backend:<12}loses {count}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODULES))
