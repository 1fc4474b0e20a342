"""Runs the benchmarks: `scripts/bench [NAME...]`. Each compares with a baseline taken in the same run."""

import os
import platform
import sys

import psutil

from tests.benchmarks import archive, checkouts, checkpoints, dashboard, hosts, jobs, network, workers
from tests.benchmarks.measure import disturbance
from tests.support.world import World

ALL = {
    function.__name__: function
    for module in (dashboard, workers, network, jobs, checkouts, checkpoints, archive, hosts)
    for function in module.BENCHMARKS
}

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"No benchmark named {', '.join(unknown)}. Choose from: {', '.join(ALL)}")
print(f"{os.cpu_count()} cores, Linux {platform.release()}, Python {platform.python_version()}")
for name in sys.argv[1:] or ALL:
    world, before = World(), psutil.cpu_times()
    try:
        for result in ALL[name](world):
            print(f"{name:<16}{result}", flush=True)
        print(f"{name:<16}{disturbance(before, psutil.cpu_times())}", flush=True)
    finally:
        world.close()
