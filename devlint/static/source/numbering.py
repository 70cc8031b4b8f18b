"""How IR nodes get their ids.

An id holds the number of the node's logical line (a simple statement line, a decorator or a clause's header) and the
node's rank within that line. So its position can be found by parsing that one line again, and not the whole file.
"""

from __future__ import annotations

LINE_STEP = 1 << 24  # More nodes than a file of the largest size can put on one line.


def logical_line(node_id: int) -> int:
    """The logical line of this node, counted from 0."""
    return node_id // LINE_STEP
