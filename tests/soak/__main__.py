"""`scripts/soak [SEED [STEPS]]`. The seed fixes each choice. The timing is the machine's, so a rerun may differ."""

import sys

from tests.soak.soak import Soak

seed, steps = map(int, [*sys.argv[1:], *("1", "500")[len(sys.argv) - 1 :]])
with Soak(seed, tell=lambda line: print(line, flush=True)) as soak:
    print(soak.run(steps))
