"""What the reader refuses. A checkpoint may come from anyone, so nothing in it decides how much work is done."""

MIB = 1 << 20

MAX_INSTRUCTIONS = 3_000_000  # Of a pickle. A tensor takes about 30.
MAX_OBJECTS = 1_000_000  # Containers and calls in a pickle. A tensor takes about 7.
MAX_DEPTH = 500  # Python cannot pickle deeper than this at its default recursion limit.
MAX_VISITS = 3_000_000  # A value that several top-level keys share is visited once for each.
MAX_KEYS = 100_000  # At the top level.
MAX_DEVICES = 1024
MAX_STRING = 4096  # Longer strings are data, such as a NumPy array's. They are skipped, not refused.
MAX_TEXT = 32 * MIB  # All shorter strings together.
MAX_INDEX = 16 * MIB  # A zip directory or a safetensors header.
MAX_INFLATED = 256 * MIB  # Compressed members cannot be skipped through, only unpacked.


class UnreadableCheckpoint(Exception):
    """The file is not a checkpoint that can be read. The message is one line that names the cause."""


def too_large(what: str, limit: int) -> UnreadableCheckpoint:
    return UnreadableCheckpoint(f"beyond the reader's limits: more than {limit:,} {what}")
