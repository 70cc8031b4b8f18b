"""A warning for CUDA_VISIBLE_DEVICES changed after CUDA has read it, which on a real machine is silently ignored."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from devlint.live.findings import Event, Finding
from devlint.live.frames import Place, called_by_user, user_place
from devlint.live.patching import Patches
from devlint.simulator.core.machine import VISIBLE_DEVICES, machines


def install(patches: Patches) -> None:
    patches.wrap(os, "putenv", _put)


def _put(put: Callable[[Any, Any], None], name: Any, value: Any) -> None:
    put(name, value)
    machine = machines[-1] if machines else None
    if machine is None or machine.visible is None or os.fsdecode(name) != VISIBLE_DEVICES:
        return
    if machine.select(os.fsdecode(value)) == machine.visible:
        return
    # A library that sets it this late means it for the processes that it starts.
    if called_by_user():
        sites = machine.first_touch.sites if machine.first_touch else ()
        summary = f"{VISIBLE_DEVICES} is set after CUDA has read it, so it applies only to child processes"
        advice = "set it before anything calls torch.cuda, is_available() included"
        trail = [Event("read", Place.of(sites[0]) if sites else None), Event("set", user_place())]
        machine.warn(Finding("DVL010", summary, advice, trail=trail, severity="warning"))
