"""Release 0.1.0, taken from git and run on this environment's libraries."""

import subprocess
import sys

from tests.support.world import PROJECT

COMMIT = "dfff3ef"


def released_crew(world):
    """A function like `world.crew` that runs the release. Its keepers are the release's too."""
    source = world.root / "release"
    source.mkdir()
    git = ["git", "-c", "safe.directory=*", "-C", PROJECT, "archive", COMMIT, "confine", "tui"]
    subprocess.run(["tar", "-x", "-C", source], input=subprocess.check_output(git), check=True)

    def crew(*arguments, code=0):
        done = world.run("env", f"PYTHONPATH={source}", sys.executable, "-P", "-m", "tui", *arguments)
        assert code is None or done.returncode == code, done.stderr
        return done

    return crew
