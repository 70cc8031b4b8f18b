"""Run as a script: describe the machine, then test each ordered pair of GPUs. Prints one JSON event to a line.

Each piece of work is announced before it starts, so that a hang or a crash can be laid at its door.
"""

from __future__ import annotations

import itertools
import json
import platform
import sys
from typing import Any

import torch

# In bytes. Small and large transfers can take different paths.
SIZES = (4 << 10, 1 << 20, 32 << 20)


def emit(event: str, **facts: Any) -> None:
    print("\n" + json.dumps({"event": event, **facts}), flush=True)  # A library may have left a line unfinished.


def describe() -> dict[str, Any]:
    simulator = sys.modules.get("devlint.simulator")
    toolkit = f"ROCm {torch.version.hip}" if torch.version.hip else torch.version.cuda and f"CUDA {torch.version.cuda}"
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "toolkit": toolkit,
        "simulated": bool(simulator and simulator.current()),
        "gpus": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "others": [name for name in ("mps", "xpu") if getattr(torch, name).is_available()],
    }


def damage(source: int, destination: int, size: int, through_host: bool) -> float:
    """The share of the values that one copy gets wrong."""
    # Fresh values, into a buffer that differs from them everywhere: recycled memory cannot pass for a good copy.
    generator = torch.Generator()
    generator.seed()
    sent = torch.randint(1, 1 << 31, (size // 4,), dtype=torch.int32, generator=generator)
    on_source, on_destination = sent.to(f"cuda:{source}"), (~sent).to(f"cuda:{destination}")
    on_destination.copy_(on_source.cpu() if through_host else on_source)
    torch.cuda.synchronize(source)
    torch.cuda.synchronize(destination)
    # Compared on the CPU, since a comparison on a GPU would need the very copy that is in doubt.
    return int((on_destination.cpu() != sent).sum()) / len(sent)


def test_link(source: int, destination: int) -> None:
    for route in ("host", "direct"):
        emit("copying", source=source, destination=destination, route=route)
        try:
            worst = max(damage(source, destination, size, route == "host") for size in SIZES)
        except torch.OutOfMemoryError:
            emit("copied", outcome="no memory")
            return
        except RuntimeError as error:
            emit("copied", outcome="error", detail=_first_line(error))
            return
        if worst or route == "direct":
            emit("copied", outcome="corrupt" if worst else "intact", detail=f"{worst * 100:.3g}% of the values")
            return


def start_gpu(index: int) -> bool:
    emit("starting", index=index)
    try:
        properties = torch.cuda.get_device_properties(index)
        torch.zeros(1).to(f"cuda:{index}")
    except RuntimeError as error:
        emit("gpu", index=index, description=f"cannot be used: {_first_line(error)}")
        return False
    emit("gpu", index=index, description=f"{properties.name}, {properties.total_memory / (1 << 30):.0f} GiB")
    return True


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def main() -> None:
    machine = describe()
    emit("machine", **machine)
    usable = [index for index in range(machine["gpus"]) if start_gpu(index)]
    for source, destination in itertools.permutations(usable, 2):
        test_link(source, destination)
    emit("done")


if __name__ == "__main__":
    main()
