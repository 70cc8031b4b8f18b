"""Find PyTorch device mismatches and name their cause.

Importing this package is cheap: torch is loaded when a name that needs it is first used.

PYTEST_DONT_REWRITE: `devlint run` and xdist workers import it before pytest starts, which pytest would warn of.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "DeviceMismatchError",
    "DeviceWarning",
    "audit",
    "cpu_state_dict",
    "guard",
    "move_optimizer",
    "simulate",
]

_HOMES = {
    "DeviceMismatchError": "devlint.runtime.errors",
    "DeviceWarning": "devlint.runtime.errors",
    "audit": "devlint.runtime.audit",
    "cpu_state_dict": "devlint.runtime.snapshot",
    "guard": "devlint.runtime.guard",
    "load_ipython_extension": "devlint.notebook.extension",
    "move_optimizer": "devlint.runtime.move",
    "simulate": "devlint.simulator",
    "unload_ipython_extension": "devlint.notebook.extension",
}

if TYPE_CHECKING:
    from devlint.runtime.audit import audit
    from devlint.runtime.errors import DeviceMismatchError, DeviceWarning
    from devlint.runtime.guard import guard
    from devlint.runtime.move import move_optimizer
    from devlint.runtime.snapshot import cpu_state_dict
    from devlint.simulator import simulate
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'devlint' has no attribute {name!r}")
        try:
            home = importlib.import_module(_HOMES[name])
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "torch":
                raise
            message = f"devlint.{name} needs PyTorch, which is not installed: run `pip install torch`"
            raise ModuleNotFoundError(message, name="torch") from None
        globals()[name] = getattr(home, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
