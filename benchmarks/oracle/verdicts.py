"""What a call came to, in a few words that can be compared and stored."""

import functools
import json
import lzma
import os
import signal
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

import devlint
from benchmarks.oracle import programs, set_aside, subjects, variants
from devlint.simulator.explain import failure

Verdicts = dict[str, dict[str, str]]  # By subject, then by call.
Subjects = dict[str, Callable[[], variants.Trials]]

FOLDER = Path(__file__).with_name("verdicts")
SUITES = [*subjects.SUITES, "cases"]
AGREES, DIFFERS, DECLINED, BLAMED, SET_ASIDE = "agrees", "differs", "cannot simulate", "correct call fails", "set aside"
CRASH = "!crash"
SECONDS_PER_CALL = 120


def subjects_of(suite: str) -> Subjects:
    if suite == "cases":
        return {name: functools.partial(programs.trials, path) for name, path in programs.FILES.items()}
    # torch's test tools ask about a GPU as they are imported, after which no fork could use it.
    with mock.patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0):
        found = subjects.SUITES[suite]()
    return {name: functools.partial(variants.trials, samples) for name, samples in found.items()}


def load(suite: str) -> Verdicts:
    return json.loads(lzma.decompress((FOLDER / f"{suite}.json.xz").read_bytes()))


def save(suite: str, verdicts: Verdicts) -> None:
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{suite}.json.xz").write_bytes(lzma.compress(json.dumps(verdicts).encode()))


def disagreements(outcomes: dict[str, str]) -> dict[str, str]:
    return {call: outcome for call, outcome in outcomes.items() if outcome not in (AGREES, SET_ASIDE)}


def load_open(suite: str) -> set[str]:
    """With the calls on which the installed torch itself differs from the one that was recorded."""
    paths = [FOLDER / f"{suite}-open.txt", *FOLDER.glob(f"torch-{'.'.join(torch.__version__.split('.')[:2])}.txt")]
    return {line.partition(": ")[2] for path in paths for line in path.read_text().splitlines()}


def save_open(suite: str, outcomes: dict[str, str]) -> None:
    lines = [f"{outcome}: {call}\n" for call, outcome in disagreements(outcomes).items()]
    (FOLDER / f"{suite}-open.txt").write_text("".join(lines))


def verdict(name: str, trial: Callable[[], Any]) -> str:
    """`!Type: words` for an error. Otherwise each result's device, dtype and, if it is not contiguous, strides."""
    try:
        results = tree_leaves(trial())
    except Exception as error:
        return f"!{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:140]}"
    # Of a gradient that reaches a leaf, autograd decides the strides.
    with_strides = not name.endswith(("/backward", "/deterministic"))
    return ", ".join(described(result, with_strides, is_program=":" not in name[:11]) for result in results[:6])


def outcome(subject: str, name: str, theirs: str, ours: str) -> str:
    if set_aside.reason(subject, name, theirs):
        return SET_ASIDE
    if ours.startswith("!CannotSimulate"):
        return DECLINED
    if theirs.startswith("!"):
        return AGREES if theirs.partition(":")[0] == ours.partition(":")[0] else DIFFERS
    return BLAMED if ours.startswith("!") else AGREES if ours == theirs else DIFFERS


def start_simulation() -> None:
    """For the rest of the process."""
    without_reports().start()
    devlint.simulate(gpus=2).start()


def without_reports():
    """A report searches the program's variables for names, which takes far longer than the call."""

    def abort(error, _):
        raise error

    return mock.patch.object(failure, "abort", abort)


def described(value: Any, with_strides: bool, is_program: bool) -> str:
    if not isinstance(value, torch.Tensor):
        is_telling = isinstance(value, torch.device) or (is_program and isinstance(value, bool | str))
        return str(value) if is_telling else type(value).__name__
    words = f"{value.device} {str(value.dtype).removeprefix('torch.')}"
    if value.layout is not torch.strided or value.is_nested or not with_strides or value.is_contiguous():
        return words
    return f"{words} [{' '.join(str(step) for step, n in zip(value.stride(), value.shape, strict=True) if n > 1)}]"


def collect(chosen: Subjects, prepare: Callable[[], Iterable[Any] | None], judge=verdict) -> Verdicts:
    """Make every call in a forked process. Where one takes the process down, another carries on after it."""
    found: Verdicts = {subject: {} for subject in chosen}
    left = list(chosen)
    while left:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                with os.fdopen(writer, "w", buffering=1) as pipe:
                    prepare()
                    for subject in left:
                        for name, trial in chosen[subject]():
                            if name not in found[subject]:
                                signal.alarm(SECONDS_PER_CALL)
                                print(json.dumps([subject, name, CRASH]), file=pipe)
                                print(json.dumps([subject, name, judge(name, trial)]), file=pipe)
                os._exit(0)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(writer)
        last = None
        with os.fdopen(reader) as pipe:
            for last, name, words in map(json.loads, pipe):
                found[last][name] = words
        if os.waitpid(child, 0)[1] and (last is None or words != CRASH):
            raise RuntimeError(f"the sweep cannot get past {last or left[0]}")
        left = left[left.index(last) :] if last and words == CRASH else []
    return found
