"""The worker's process: it answers one question at a time, until the server closes its input."""

from __future__ import annotations

import gc
import pickle
import sys

from devlint.server.engine import Engine
from devlint.server.messages import LENGTH, framed


def serve() -> None:
    questions, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    engine = Engine()
    gc.freeze()
    while header := questions.read(LENGTH.size):
        snapshot, method, arguments = pickle.loads(questions.read(*LENGTH.unpack(header)))
        gc.disable()  # The collection waits until the answer is out.
        engine.see(snapshot)
        answers.write(framed(getattr(engine, method)(*arguments)))
        answers.flush()
        gc.enable()
        gc.collect(1)
