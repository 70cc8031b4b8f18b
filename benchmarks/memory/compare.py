"""Each job's peak under `devlint rehearse`, beside the one in peaks.json. Some jobs need transformers and timm.

python -m benchmarks.memory.compare [JOB ...]
"""

import json
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
BOUNDS = (0.01, 0.05)  # Allocated and reserved.


def rehearsed(job: str) -> list[int]:
    command = [sys.executable, "-m", "devlint", "rehearse", "--gpu-memory", "80GiB", f"{job}.py"]
    result = subprocess.run(command, cwd=FOLDER / "jobs", capture_output=True, text=True, check=False)
    printed = re.search(r"^(\d+) (\d+)$", result.stdout, re.MULTILINE)
    if printed is None:
        print(result.stdout, result.stderr, file=sys.stderr)
    return [0, 0] if printed is None else [int(printed[1]), int(printed[2])]


def main() -> int:
    peaks = json.loads((FOLDER / "peaks.json").read_text(encoding="utf-8"))
    jobs, close = sys.argv[1:] or list(peaks), 0
    for job in jobs:
        errors = [got / wanted - 1 for got, wanted in zip(rehearsed(job), peaks[job], strict=True)]
        close += all(abs(error) <= bound for error, bound in zip(errors, BOUNDS, strict=True))
        print(f"{job}: allocated {errors[0]:+.2%}, reserved {errors[1]:+.2%}", flush=True)
    print(f"{close} of {len(jobs)} within 1% allocated and 5% reserved")
    return int(close < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
