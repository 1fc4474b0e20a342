import os

import pytest

from tests.soak.soak import Soak
from tests.support.world import leave_out


@pytest.mark.bubblewrap
@pytest.mark.landlock
def test_a_short_soak_loses_nothing(backend):
    if os.geteuid():
        leave_out("the soak, which needs root to mount a disk that it can fill.")
    with Soak(seed=3) as soak:
        counts = soak.run(steps=25)
    assert all(counts.get(kind) for kind in ("messages", "commits", "flags", "processes killed", "full disks")), counts
