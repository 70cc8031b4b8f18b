"""Only a rank that ends well can be said to have left the others waiting."""

import pytest

PROGRAM = """\
import atexit, os, sys
from devlint.live.hangs.exits import Exits
from devlint.live.patching import Patches
exits = Exits(lambda well, lines: print(well, [place.line for place in lines], flush=True))
exits.watch(Patches())
assert not exits.are_handlers_running()
atexit.register(lambda: exits.are_handlers_running() or print("still running"))
"""


@pytest.mark.parametrize(
    ("ending", "said", "status"),
    [
        ("pass", "True []", 0),
        ("sys.exit()", "True [8]", 0),
        ("exit(0)", "True [8]", 0),
        ("os._exit(0)", "True [8]", 0),
        ("try: sys.exit(2)\nexcept SystemExit: pass", "True []", 0),
        ("sys.exit('no data')", "False [8]", 1),
        ("os._exit(3)", "False [8]", 3),
        ("raise SystemExit(2)", "False []", 2),
        ("try: sys.exit()\nfinally: 1 / 0", "False [8]", 1),
    ],
)
def test_how_a_process_ended_is_known_to_its_exit_handler(python, ending, said, status):
    result = python("main.py", files={"main.py": PROGRAM + ending})
    assert (result.stdout.strip(), result.returncode) == (said, status), result.stderr
