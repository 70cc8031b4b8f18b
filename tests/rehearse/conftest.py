import shlex

import pytest


@pytest.fixture
def rehearse(python):
    """`devlint rehearse OPTIONS main.py ARGUMENTS`."""

    def rehearse(options, source, arguments="", **more):
        files = {"main.py": source, **more.pop("files", {})}
        command = ["-m", "devlint", "rehearse", *shlex.split(options), "main.py", *shlex.split(arguments)]
        return python(*command, files=files, **more)

    return rehearse
