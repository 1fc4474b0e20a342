"""`scripts/bench everyday [BACK END] [WORD...]`. Words choose kits and jobs, and show the output of each fault.

For `seatbelt`, the jobs run on Linux and each path that they touch is put to macOS's rules.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from confine.model import guarantees
from tests.benchmarks.everyday.jobs import load_kits
from tests.benchmarks.everyday.trial import AS_ON_MACOS, CONTROL, MODES, Trial

_KITS_AT_ONCE = 2


def run_kit(kit, backend, words):
    jobs = [job for job in kit.jobs if not words or any(word == kit.name or word in job.name for word in words)]
    if not jobs:
        return []
    with Trial(kit, backend) as trial:
        modes = (CONTROL, AS_ON_MACOS) if backend == "seatbelt" else MODES
        return [trial.run(job, mode) for job in jobs for mode in modes]


def print_fault(outcome, *, with_output):
    print(f"{'flagged' if outcome.worked else 'failed':<8}{outcome.mode:<15}{outcome.job}")
    details = [f"flag: {flag}" for flag in outcome.flags[:5]]
    if with_output or outcome.mode == CONTROL:
        details += outcome.output.splitlines()[-12:]
    for line in details:
        print(f"{'':<23}{line[:200]}")


def print_score(outcomes):
    print(f"\n{'':<16}{'tried':>6}{'worked':>8}{'with no flag':>14}")
    for mode in dict.fromkeys(outcome.mode for outcome in outcomes):
        tried = [outcome for outcome in outcomes if outcome.mode == mode]
        worked, clean = sum(outcome.worked for outcome in tried), sum(outcome.is_clean for outcome in tried)
        print(f"{mode:<16}{len(tried):>6}{worked:>8}{clean:>8} {clean / len(tried):>5.0%}")


def main(words):
    backend = words.pop(0) if words and words[0] in guarantees.OF else "bubblewrap"
    kits, outcomes = load_kits(), []
    with ThreadPoolExecutor(_KITS_AT_ONCE) as pool:
        for outcome in chain.from_iterable(pool.map(lambda kit: run_kit(kit, backend, words), kits)):
            outcomes.append(outcome)
            if not outcome.is_clean:
                print_fault(outcome, with_output=bool(words))
    if not outcomes:
        sys.exit(f"No kit or job matches. Name part of a job, or one of: {', '.join(kit.name for kit in kits)}")
    print_score(outcomes)
    if not all(outcome.worked for outcome in outcomes if outcome.mode == CONTROL):
        sys.exit("A job fails without crew too, so the score is void. Mend that job or its tool.")


main(sys.argv[1:])
