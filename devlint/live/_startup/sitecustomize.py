"""Run at the start of every Python process below one that called `devlint.live.inherit.register`.

That can be any interpreter on the machine, so this file keeps to syntax that old ones can read.
"""

import os
import sys


def _inherit():
    # type: () -> None
    import importlib.util

    if importlib.util.find_spec("devlint") is None:
        # The child belongs to another environment. Lend it devlint, and nothing else of the parent's.
        init = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
        spec = importlib.util.spec_from_file_location("devlint", init)
        assert spec is not None and spec.loader is not None
        sys.modules["devlint"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["devlint"])
    importlib.import_module("devlint.live.inherit").resume()


def _own_up():
    # type: () -> None
    """Tell `devlint run` that this interpreter is too old to take part."""
    if os.path.exists(os.environ["DEVLINT_LEFT_OUT"]):
        with open(os.environ["DEVLINT_LEFT_OUT"], "a") as file:
            file.write(sys.executable + " (older than Python 3.10)\n")


def _run_hidden_sitecustomize():
    # type: () -> None
    """Import the sitecustomize that Python would have found without this one, and let it take this one's place."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_HERE = os.path.dirname(os.path.abspath(__file__))

if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    try:
        if sys.version_info >= (3, 10) and "DEVLINT_INHERIT" in os.environ:
            _inherit()
        elif "DEVLINT_LEFT_OUT" in os.environ:
            _own_up()
    finally:
        _run_hidden_sitecustomize()
