"""Opens a worker's server in the user's browser, which runs outside any sandbox."""

import shlex
import subprocess
import sys
from contextlib import suppress

from confine.policy import programs
from confine.policy.places import Places


def browse(places: Places, url: str) -> bool:
    """Returns whether there is a browser to open it in. `webbrowser` would run one that a worker had put on PATH."""
    program, *options = _browser(places) or [""]
    found = program and programs.find(places, program)
    if not found:
        return False
    arguments = [word.replace("%s", url) for word in options] if "%s" in "".join(options) else [*options, url]
    nothing, env = subprocess.DEVNULL, programs.environment(places)
    subprocess.Popen(
        [found, *arguments], stdin=nothing, stdout=nothing, stderr=nothing, env=env, cwd="/", start_new_session=True
    )
    return True


def _browser(places: Places) -> list[str]:
    with suppress(ValueError):
        if named := shlex.split(places.env.get("BROWSER", "").partition(":")[0]):
            return named
    if sys.platform == "darwin":
        return ["open"]
    return ["xdg-open"] if places.env.get("DISPLAY") or places.env.get("WAYLAND_DISPLAY") else []
