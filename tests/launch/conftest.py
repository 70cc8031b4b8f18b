import pytest


@pytest.fixture
def run(python):
    """`devlint run OPTIONS main.py`."""

    def run(options, source, **more):
        files = {"main.py": source, **more.pop("files", {})}
        return python("-m", "devlint", "run", *options.split(), "main.py", files=files, **more)

    return run
