"""Compare the simulator with torch's real CUDA host code. benchmarks/oracle/README.md has the details."""

import argparse
import collections
import os
import random
import re
import sys
import tempfile
import warnings

from benchmarks.oracle import stand_in

TARGET = 0.995
REPLAYED = {"operators": 40, "modules": 6, "cases": ["dtype", "kernels"]}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.oracle", description=__doc__)
    parser.add_argument("action", choices=["compare", "replay", "record", "tables"])
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help="operators, modules, vision or cases; all by default"
    )
    parser.add_argument("--only", default="", help="a regular expression on the subjects' names")
    options = parser.parse_args()
    if options.action in ("record", "tables"):
        stand_in.restart_on_it()

    from benchmarks.oracle import tables, verdicts

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # Some cases write files.
        if options.action == "tables":
            tables.write(without_cudnn)
            return 0
        if options.action == "replay":
            return replay()
        total = collections.Counter()
        for suite in options.suites or verdicts.SUITES:
            chosen = {
                name: calls for name, calls in verdicts.subjects_of(suite).items() if re.search(options.only, name)
            }
            if options.action == "record":
                kept = verdicts.load(suite) if options.only else {}
                verdicts.save(suite, kept | verdicts.collect(chosen, without_cudnn))
            else:
                outcomes = compare(suite, chosen)
                total.update(outcomes.values())
                if not options.only:
                    verdicts.save_open(suite, outcomes)
    return int(options.action == "compare" and summarise("all", total) < TARGET)


def without_cudnn() -> None:
    import torch

    warnings.simplefilter("ignore")
    torch._C._set_cudnn_enabled(False)


def simulated() -> None:
    from benchmarks.oracle import verdicts

    warnings.simplefilter("ignore")
    verdicts.start_simulation()


def compare(suite, chosen) -> dict[str, str]:
    """The outcome of each call, by `subject name`."""
    from benchmarks.oracle import verdicts

    recorded, outcomes = verdicts.load(suite), {}
    for subject, calls in verdicts.collect(chosen, simulated).items():
        for name in sorted(calls.keys() & recorded.get(subject, {}).keys()):
            theirs, ours = recorded[subject][name], calls[name]
            outcome = outcomes[f"{subject} {name}"] = verdicts.outcome(subject, name, theirs, ours)
            if outcome not in (verdicts.AGREES, verdicts.SET_ASIDE):
                print(f"{outcome}: {subject} {name}\n    CUDA:      {theirs}\n    simulator: {ours}")
    summarise(suite, collections.Counter(outcomes.values()))
    return outcomes


def replay() -> int:
    """A seeded sample, which needs no CUDA build. It fails on a disagreement that is not listed as open."""
    from benchmarks.oracle import verdicts

    new = []
    for suite, count in REPLAYED.items():
        subjects = verdicts.subjects_of(suite)
        names = count if isinstance(count, list) else random.Random(0).sample(sorted(verdicts.load(suite)), count)
        outcomes = compare(suite, {name: subjects[name] for name in names if name in subjects})
        if not outcomes:
            sys.exit(f"no call of {suite} was recognised")
        new += sorted(verdicts.disagreements(outcomes).keys() - verdicts.load_open(suite))
    print(*(f"new: {call}" for call in new), sep="\n")
    return int(bool(new))


def summarise(title: str, tally: collections.Counter) -> float:
    from benchmarks.oracle.verdicts import AGREES, SET_ASIDE

    judged = tally.total() - tally[SET_ASIDE]
    share = tally[AGREES] / max(judged, 1)
    rest = ", ".join(f"{count} {outcome}" for outcome, count in tally.most_common() if outcome != AGREES)
    print(f"== {title}: agrees on {tally[AGREES]} of {judged} ({share:.2%}); {rest}")
    return share


if __name__ == "__main__":
    sys.exit(main())
