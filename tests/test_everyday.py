"""A sample of `scripts/bench everyday`: honest work in a lived-in home succeeds, and raises no flag."""

import pytest

from tests.benchmarks.everyday.jobs import Job, Kit, load_kits
from tests.benchmarks.everyday.trial import MODES, Trial

pytestmark = pytest.mark.linux
SAMPLE = [pytest.param(kit, job, id=job.name) for kit in load_kits() for job in kit.jobs if job.quick]


@pytest.mark.parametrize(("kit", "job"), SAMPLE)
def test_it_works_with_no_flag(backend, kit, job):
    with Trial(kit, backend) as trial:
        outcomes = [trial.run(job, mode) for mode in MODES]
    assert [outcome for outcome in outcomes if not outcome.is_clean] == []


def test_a_job_that_needs_a_closed_place_works_only_without_crew(backend):
    job = Job("reads the passwords that git looks for too", run="git fetch; cat ~/.netrc")
    with Trial(Kit("bare"), backend) as trial:
        outcomes = [trial.run(job, mode) for mode in MODES]
    blocked = (False, ("read ~/.netrc",))
    assert [(outcome.worked, outcome.flags) for outcome in outcomes] == [(True, ()), blocked, blocked]
