"""Input past a stated limit is refused in two lines, with little memory."""

import pytest

from tests.support.world import CREW, write

pytestmark = [pytest.mark.fast, pytest.mark.linux]
FILES = {
    "digits": "limit = " + "9" * 5000,
    "dotted": "a." * 100_000 + "a = 1",
    "quoted": "[" + '"a b" . ' * 30_000 + "a]",
    "nested": "a = " + "[" * 100_000,
    "escapes": 'a = "' + '\\"' * 100_000,
    "line": "true # " + "é" * 70_000,
}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("yes | crew start -", "longer than 100,000 characters"),
        ("yes é | crew send w -", "longer than 100,000 characters"),
        ("crew start --engine command - < line", "longer than 128,000 bytes"),
        ("crew up digits", "a number that is too long"),
        ("crew up dotted", "more than 100 dotted parts"),
        ("crew accept ./quoted", "more than 100 dotted parts"),
        ("crew up nested", "not valid TOML"),
        ("crew up escapes", "not valid TOML"),
        ("crew up /dev/zero", "not a regular file"),
    ],
)
def test_it_is_refused(world, line, reason):
    (world.bin / "crew").symlink_to(CREW)
    for name, text in FILES.items():
        write(world.folder / name, text)

    done = world.run("bash", "-c", f"ulimit -v 1000000; {line}")

    cause, fix = done.stderr.splitlines()
    assert (done.returncode, fix[:4]) == (1, "fix:")
    assert reason in cause
