"""Fuzz the checkpoint reader: `python -m benchmarks.fuzz_inspect [SECONDS [SEED]]`. Exits 1 if anything escapes."""

import random
import resource
import sys
import time
import traceback
from collections import Counter

from tests.checkpoint import fuzzing


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(seconds=120, seed=0):
    seeds, chance = fuzzing.seeds(), random.Random(seed)
    outcomes, crashes, slowest = Counter(), set(), 0.0
    memory, end = peak_megabytes(), time.monotonic() + seconds
    while time.monotonic() < end:
        data = fuzzing.mutate(chance.choice(seeds), chance)
        start = time.process_time()
        try:
            outcomes["read" if fuzzing.attempt(data) else "refused"] += 1
        except Exception as error:
            outcomes["crashed"] += 1
            if (where := traceback.extract_tb(error.__traceback__)[-1][:2]) not in crashes:
                crashes.add(where)
                traceback.print_exc()
        slowest = max(slowest, time.process_time() - start)
    print(f"{outcomes.total():,} files: {outcomes['read']:,} read, {outcomes['refused']:,} refused, ", end="")
    print(
        f"{outcomes['crashed']} crashed; slowest {slowest:.2f} s; peak memory grew {peak_megabytes() - memory:.0f} MB"
    )
    return bool(crashes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
