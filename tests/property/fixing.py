"""Apply the fixes to a program and run it before and after. README.md, beside this file, has the terms."""

import argparse
import contextlib
import io
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy
import torch

import devlint
from devlint.static.driver.checker import Checker
from devlint.static.driver.project import Project
from devlint.static.driver.rewrite import Rewriter
from devlint.static.driver.settings import Resolver
from tests.property import hazards, programs
from tests.rules.casebook import all_cases, without_git
from tests.rules.running import _as_script, _one_rank

KNOWN_BUGS = Path(__file__).parents[1] / "rules" / "known_bugs"
KINDS = {
    "map_location": "add `map_location",
    "move first": "move ",
    "device": r"add `(device=|\.to\()",
    "cpu": r"add `\.cpu",
    "assign": "assign ",
    "buffer": "register ",
    "container": "use ",
}


class Program(NamedTuple):
    name: str
    files: dict[str, str]
    command_lines: list[list[str]]
    then: str = ""  # Run after `main.py`, and hidden from `check`.
    # It prints no device and draws no number on one, so that a run on GPUs prints what a run on none does.
    is_portable: bool = False


class Outcome(NamedTuple):
    applied: Counter
    harms: list[str]
    compared: int = 0  # Runs that worked before a fix, and were repeated after it.
    mended: int = 0  # Runs that failed before, and work after.


def with_hazards(seed):
    files = hazards.generate(seed)
    is_portable = seed % len(hazards.SCRIPTS + hazards.CLASSES) in (2, 3, 4)
    return Program(f"hazards {seed}", files, [[], ["--bug"]], is_portable=is_portable)


def distinct(programs):
    """Seeds often give the same program."""
    return {repr(program.files): program for program in programs}.values()


def general(seed):
    source = programs.generate(seed)
    return Program(f"general {seed}", {"main.py": source}, programs.command_lines(source))


def rule_cases():
    for case in all_cases():
        if case.run != ["no"] and case.expectations:
            files = {name: "".join(f"{line.text}\n" for line in lines) for name, lines in case.files.items()}
            yield Program(
                case.id, files, [[word for word in case.run if not re.match("gpus=|fails|passes", word)]], case.caller
            )


def known_bugs():
    for bad in sorted(KNOWN_BUGS.glob("pairs/*/bad*")):
        paths = {str(path.relative_to(bad)): path for path in bad.rglob("*.py")} if bad.is_dir() else {"main.py": bad}
        files = {name: path.read_text(encoding="utf-8") for name, path in paths.items()}
        if "main.py" in files and "init_process_group" not in files["main.py"]:  # Those need several processes.
            yield Program(bad.parent.name, files, [[]])


def judge(program):
    harms, compared, mended, before = [], 0, 0, {}
    all_fixed, fixes = _fixed(program.files, unsafe=True)
    applied = Counter(kind for fix in fixes for kind, words in KINDS.items() if re.match(words, fix.message))
    applied["safe"] = sum(fix.safe for fix in fixes)
    # Checking is most of the cost, so the safe fixes are applied apart only where there are both kinds.
    safely_fixed = all_fixed if applied["safe"] else program.files
    if 0 < applied["safe"] < len(fixes):
        safely_fixed, _ = _fixed(program.files, unsafe=False)
    for files, previous, unsafe in ((safely_fixed, program.files, False), (all_fixed, safely_fixed, True)):
        if files == previous:
            continue
        for args in program.command_lines:
            for gpus in (0, 2):
                run = (gpus, *args)
                if run not in before:
                    before[run] = _output(program.files, gpus, args, program.then)
                old, new = before[run], _output(files, gpus, args, program.then)
                compared += isinstance(old, str)
                mended += isinstance(new, str) and not isinstance(old, str)
                on_cpu = before[(0, *args)] if program.is_portable else None
                if harm := _harm(old, new, on_cpu, unsafe):
                    harms.append(f"{program.name}, {gpus} GPUs, {args}: {harm}")
    return Outcome(applied, harms, compared, mended)


def _harm(old, new, on_cpu, unsafe):
    if isinstance(old, str) and not isinstance(new, str):
        return f"it ran, and now raises {new!r}"
    if isinstance(old, str) and not unsafe and new != old:
        return f"it printed {old!r}, and after a safe fix {new!r}"
    if (
        not isinstance(old, str)
        and isinstance(new, str)
        and isinstance(on_cpu, str)
        and _numbers(new) != _numbers(on_cpu)
    ):
        return f"it failed, and now prints {new!r} where a CPU prints {on_cpu!r}"
    return ""


def _numbers(text):
    return re.findall(r"-?\d+\.?\d{0,3}", re.sub(r"cuda:\d|(?<=\.\d{3})\d+", "", text))


@contextlib.contextmanager
def _written(files):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        yield root


@without_git()
def _fixed(files, unsafe):
    """The files after `--fix`, and the fixes that it was offered."""
    offered = {}

    def chosen(findings):
        fixes = [one.fix for one in findings if one.fix and (unsafe or one.fix.safe)]
        offered.update({(fix.message, fix.edits[-1].place.lines): fix for fix in fixes})
        return fixes

    with _written(files) as root:
        paths = [str(root / name) for name in files if name.endswith(".py")]
        project = Project(paths, Resolver(isolated=True), Checker())
        rewriter = Rewriter(project)
        rewriter.settle(chosen)
        assert not rewriter.errors and not any(result.failure for result in project.results), project.results
        rewriter.write()
        return {name: (root / name).read_text(encoding="utf-8") for name in files}, list(offered.values())


def _output(files, gpus, args, then):
    """What the program prints, or what it raises."""
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    with (
        _written(files) as root,
        _as_script(root, ["main.py", *args]) as names,
        devlint.simulate(gpus=gpus),
        _one_rank(),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            exec(compile(f"{files.get('main.py', '')}\n{then}", str(root / "main.py"), "exec"), names)
        except (Exception, SystemExit) as error:
            return error.with_traceback(None)
        finally:
            torch.set_default_device(None)
    return printed.getvalue()


def total(outcomes):
    applied, harms, compared, mended = zip(*outcomes, strict=True)
    return Outcome(sum(applied, Counter()), [harm for some in harms for harm in some], sum(compared), sum(mended))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--programs", type=int, default=2000, help="with hazards; a fifth as many general ones are added"
    )
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    options = parser.parse_args()
    first, count = options.first, options.programs
    groups = {
        "with hazards": distinct(map(with_hazards, range(first, first + count))),
        "general": map(general, range(first, first + count // 5)),
        "rule cases": rule_cases(),
        "known bugs": known_bugs(),
    }
    harmed = 0
    for name, group in groups.items():
        outcomes = list(map(judge, group))
        applied, harms, compared, mended = total(outcomes)
        print(f"{len(outcomes)} programs, {name}: fixes {dict(applied)}")
        print(f"  {compared} working runs repeated, {mended} runs mended, {len(harms)} harmed", *harms, sep="\n  ")
        harmed += len(harms)
    return int(harmed > 0)


if __name__ == "__main__":
    sys.exit(main())
