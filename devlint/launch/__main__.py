"""What `handover` has a fresh interpreter run: `python __main__.py OPTIONS_AS_JSON ARGUMENTS...`."""

import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # This folder. The program's own takes its place.

    from devlint.launch.main import main

    main(sys.argv[1], sys.argv[2:])
