"""Checkpoints without values, which a rehearsal writes and `devlint inspect` recognises.

Version 1 is torch's zip format with three changes: a hollow storage's record is empty, and there are the two below.
"""

LIST = "devlint-made-up-v1"  # A record: the names of those whose values are absent or invented, in JSON.
# The pickle begins by naming a module that does not exist, so any other reader stops there, and shows the name.
STOP = b"cthis_checkpoint_is_from_a_devlint_rehearsal_and_has_no_values\nrefuse\n0"
