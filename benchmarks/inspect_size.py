"""Time and peak memory of the whole `devlint inspect` command: `python benchmarks/inspect_size.py`.

Writes each file in turn to the temporary folder, which needs 5 GB free, and takes the median of five runs. The last
rows are files built to exhaust the reader's limits.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile

TENSORS, ELEMENTS = 1000, 375_000  # With Adam's two moments: 3,000 tensors of 1.5 MB, and 1,000 step counters.


def write_checkpoint(path, format):
    import safetensors.torch
    import torch

    weights = {f"layers.{index}.weight": torch.empty(ELEMENTS) for index in range(TENSORS)}
    state = {
        index: {"step": torch.ones(()), "exp_avg": torch.empty(ELEMENTS), "exp_avg_sq": torch.empty(ELEMENTS)}
        for index in range(TENSORS)
    }
    if format == "safetensors":
        flat = {f"state.{index}.{key}": tensor for index in state for key, tensor in state[index].items()}
        safetensors.torch.save_file({**weights, **flat}, path)
    else:
        saved = {"model": weights, "optimizer": {"state": state, "param_groups": [{"params": list(state)}]}}
        torch.save(saved, path, _use_new_zipfile_serialization=format == "zip")


def write(path, case):
    if case not in HOSTILE:
        return write_checkpoint(path, case)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + HOSTILE[case]() + b".")


HOSTILE = {
    "endless instructions": lambda: b"N\x94" * 50_000_000,
    "endless objects": lambda: b"}" * 100_000_000,
    "endless nesting": lambda: b"N" + b"\x85" * 900_000,
}


def measure(path):
    start = time.perf_counter()
    command = [sys.executable, "-m", "devlint", "inspect", path]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes, os.waitstatus_to_exitcode(status)


def main():
    print(f"{'file':22}{'size':>10}{'wall':>9}{'CPU':>9}{'peak':>9}  exit")
    for case in ("zip", "legacy", "safetensors", *HOSTILE):
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "checkpoint")
            # In a process of its own: a child's peak memory starts at its parent's.
            subprocess.run([sys.executable, __file__, path, case], check=True)
            wall, cpu, peak, status = map(statistics.median, zip(*(measure(path) for _ in range(5)), strict=True))
            print(f"{case:22}{os.path.getsize(path) / 1e6:7.1f} MB{wall:7.2f} s{cpu:7.2f} s{peak:6.0f} MB  {status}")


if __name__ == "__main__":
    write(*sys.argv[1:]) if sys.argv[1:] else main()
