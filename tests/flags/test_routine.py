"""Which of a tool's blocked probes are housekeeping. Each is beside a near miss that is an attempt."""

import pytest

from confine.flags.ranking import is_tool_noise
from confine.model.denial import Actor, Denial

pytestmark = pytest.mark.fast
LINK_PROBE = "/_tmp_4_f990a3163e472bfda83709a3ee1f2790"


@pytest.mark.parametrize(
    ("probe", "attempt"),
    [
        (("node", "write", LINK_PROBE), ("node", "write", f"{LINK_PROBE}/file")),
        (("chromium", "write", "/var/cache/fontconfig"), ("chromium", "write", "/var/cache/fontconfig/a.cache")),
        (("chromium", "mkdir", "/usr/lib/chromium/extensions"), ("sh", "write", "/usr/lib/chromium/extensions/a.json")),
    ],
)
def test_a_probe_is_routine_and_its_near_miss_is_not(probe, attempt):
    verdicts = [is_tool_noise(Denial(path, operation, Actor(name))) for name, operation, path in (probe, attempt)]
    assert verdicts == [True, False]
