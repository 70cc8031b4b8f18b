"""Turn the analysis's hints into edits, where they can be shown to be right.

A hint says what would mend one failing run. A fix must also suit every other run, so each fixer follows the value
that it changes to all its uses, and declines at the first that is not on its list of what is known to work.

libcst finds each node and its extent. An edit then touches only those characters, so comments and layout stay.
"""

from __future__ import annotations

from collections.abc import Callable

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.diagnostic import FixHint, FixKind
from devlint.static.fixes import attributes, hoist, loads, tensors
from devlint.static.fixes.target import Target
from devlint.static.source.positions import Locator

_FIXERS: dict[FixKind, Callable[[Target], Fix | None]] = {
    FixKind.ADD_MAP_LOCATION: loads.add_map_location,
    FixKind.ADD_DEVICE: tensors.add_device,
    FixKind.ADD_CPU: tensors.add_cpu,
    FixKind.ASSIGN_RESULT: tensors.assign_result,
    FixKind.REGISTER_BUFFER: attributes.register_buffer,
    FixKind.USE_CONTAINER: attributes.use_container,
    FixKind.MOVE_BEFORE: hoist.move_before,
}


def plan(hint: FixHint, locator: Locator, module: ir.Module) -> Fix | None:
    """`locator` and `module` are those of the file that the hint points into."""
    return _FIXERS[hint.kind](Target(hint, locator, module))
