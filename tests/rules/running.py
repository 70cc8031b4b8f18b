"""Run a small program in this process on simulated GPUs, to learn what it really does."""

import contextlib
import importlib
import io
import os
import re
import sys
import traceback
import types
import warnings
from unittest import mock

import torch

import devlint
from devlint.simulator import report_for

# How torch words the failures that the rules are about. Anything else is a slip in the program itself.
_DEVICE_FAILURE = re.compile(r"device|cuda|cpu|gpu|meta|non-leaf|pinned|state_dict|RNG state|as parameter", re.I)
_MISSING_ATTRIBUTE = re.compile(r"Parallel' object has no|has no attribute 'module'")


def failure(root, *, gpus=2, args=(), then="", entry="main.py", guard=None):
    """The device error that the program in this folder raises, or None. `then` is code to run after it.

    The simulator's report follows the error, unless `guard` has put an error of its own in its place.
    """
    source = (root / entry).read_text(encoding="utf-8")
    with _as_script(root, [entry, *args]) as names, devlint.simulate(gpus=gpus), _one_rank():
        try:
            with guard or contextlib.nullcontext():
                exec(compile(f"{source}\n{then}", str(root / entry), "exec"), names)
        except (RuntimeError, TypeError, ValueError, AttributeError, AssertionError) as error:
            if not (_MISSING_ATTRIBUTE if isinstance(error, AttributeError) else _DEVICE_FAILURE).search(str(error)):
                raise
            text = f"{type(error).__name__}: {error}\n{report_for(error) or ''}"
            # A loader's iterator that waits for the cycle collector takes seconds to stop its workers.
            traceback.clear_frames(error.__traceback__)
            return text
        finally:
            torch.set_default_device(None)
    return None


@contextlib.contextmanager
def _as_script(root, argv):
    home, loaded, real_main = os.getcwd(), set(sys.modules), sys.modules["__main__"]
    with (
        mock.patch.object(sys, "argv", argv),
        mock.patch.object(sys, "path", [str(root), *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
        mock.patch.dict(os.environ, LOCAL_RANK="0", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(),
    ):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        warnings.filterwarnings("ignore", message=r"(?s)(?!.*DVL\d{3})")  # Torch's own are beside the point here.
        importlib.invalidate_caches()
        os.chdir(root)
        sys.modules["__main__"] = script = types.ModuleType("__main__")
        try:
            yield vars(script)
        finally:
            sys.modules["__main__"] = real_main
            os.chdir(home)
            for name in set(sys.modules) - loaded:
                if (root / name.partition(".")[0]).exists() or (root / f"{name}.py").exists():
                    del sys.modules[name]


@contextlib.contextmanager
def _one_rank():
    """Let `init_process_group` make a world of one process, with no socket to meet on."""

    def meet(url, **options):
        yield torch.distributed.HashStore(), 0, 1

    with mock.patch.dict(sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers, env=meet):
        try:
            yield
        finally:
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()
