"""Installations of crew beside the one under test: earlier releases from git, on this environment's libraries."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.world import PROJECT, write

RELEASES = {"0.1.0": "dfff3ef", "0.2.0": "3388c0a"}
"""Each release's commit. Every test of upgrading takes its releases from here."""
FIRST = next(iter(RELEASES))
TODAY = "today"
PACKAGES = ("confine", "tui")


class Installation:
    """Call it like `world.crew`. It has a Python of its own, so its keepers are of its version too."""

    def __init__(self, world, version):
        self._world = world
        self.source = world.root / "release"
        venv = world.root / "release-venv"
        self._python = venv / "bin/python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": venv}))
        write(packages / "crew.pth", f"{self.source}\n{sysconfig.get_path('purelib')}\n")
        self.install(version)

    def install(self, version):
        """Replaces its files in place, as pip does."""
        shutil.rmtree(self.source, ignore_errors=True)
        self.source.mkdir()
        if version == TODAY:
            for package in PACKAGES:
                shutil.copytree(PROJECT / package, self.source / package)
        else:
            git = ["git", "-c", "safe.directory=*", "-C", PROJECT, "archive", RELEASES[version], *PACKAGES]
            subprocess.run(["tar", "-x", "-C", self.source], input=subprocess.check_output(git), check=True)

    @property
    def command(self):
        return [self._python, "-P", "-m", "tui"]

    def __call__(self, *arguments, code=0):
        done = self._world.run(*self.command, *arguments)
        assert code is None or done.returncode == code, done.stderr
        return done


def released_crew(world):
    return Installation(world, FIRST)
