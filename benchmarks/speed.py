"""How fast `devlint check` is, beside libcst merely parsing the same files, TorchFix and torch-preflight.

    python benchmarks/speed.py --timm PATH --diffusers PATH [--torchfix COMMAND] [--torch-preflight COMMAND]
    python benchmarks/speed.py --only hook --timm PATH [--released COMMAND]
    python benchmarks/speed.py --only projects --projects LIST... --clones 'DIR/{owner}/{name}'

PATH is a checkout of that project. torch/nn and torch/optim are those installed here. A part whose input is not given
is left out. The peers are slow, and need environments of their own, since TorchFix pins an old libcst.

Every figure is a ratio of whole processes, start-up included. The contenders take turns, and each counts with its
best round. Exits 1 if a target is missed. Needs Linux or macOS.
"""

import argparse
import compileall
import functools
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CHECK = [sys.executable, "-m", "devlint", "check", "--isolated", "--output-format", "json"]
PARSE = """import sys, libcst
for name in sys.argv[1:]:
    try:
        libcst.parse_module(open(name, "rb").read())
    except (libcst.ParserSyntaxError, SyntaxError, ValueError):
        pass
"""
PARTS = ("cold", "projects", "one-file", "hook", "scaling", "memory")

# One unit of the generated programs: a model, a training function with one finding, and top-level code that uses them.
UNIT = """
class Net{n}(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(width, width) for _ in range(3)])
        self.register_buffer("scale", torch.ones(width))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).relu() * self.scale
        return x + torch.zeros(x.shape[-1], device=x.device)


def train{n}(model, loader, resume):
    optimizer = torch.optim.Adam(model.parameters())
    if resume:
        optimizer.load_state_dict(torch.load("run{n}.pt"))
    for x, y in loader:
        loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()


model{n} = Net{n}(8).to(device)
if args.train{n}:
    train{n}(model{n}, loader, args.resume)
"""
OPENING = """import argparse
import torch
from torch import nn

args = argparse.ArgumentParser().parse_args()
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(4, 8), torch.ones(4, 8)))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float  # The peak of the largest process.
    output: bytes


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.missed = options, scratch, False

    def run(self, command, one_core=True, folder=None):
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            start = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=errors, cwd=folder or self.scratch
            )
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            errors.seek(0)
            if process.returncode not in (0, 1):
                sys.exit(f"{command[:4]} exited with {process.returncode}:\n{errors.read().decode()[-2000:]}")
            seconds = usage.ru_utime + usage.ru_stime if self.options.cpu_time and one_core else wall
            return Run(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read())

    def race(self, contenders, rounds):
        runs = [{name: contender() for name, contender in contenders.items()} for _ in range(rounds)]
        return {name: min(one[name] for one in runs) for name in contenders}

    def row(self, name, run, ratio=None, of="", at_most=None, at_least=None):
        seconds = f"{run.seconds:8.2f} s" if run else ""
        line = f"  {name:<28}{seconds:10}" + (f"{ratio:8.2f}x {of:<18}" if ratio else "")
        if at_most or at_least:
            met = ratio <= at_most if at_most else ratio >= at_least
            self.missed |= not met
            line += f"{'at most' if at_most else 'at least'} {at_most or at_least}: {'met' if met else 'MISSED'}"
        print(line.rstrip(), flush=True)

    def cold(self, name, folders):
        files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
        print(f"{name}: {len(files):,} files, {count_lines(files):,} lines")
        cached = [*CHECK, "--cache-dir", self.cache_for(name), *folders]
        self.run(cached)
        contenders = {
            "floor": lambda: self.run([sys.executable, "-c", PARSE, *files]),
            "one": lambda: self.run([*CHECK, "--no-cache", "--jobs", "1", *folders]),
            "two": lambda: self.run([*CHECK, "--no-cache", "--jobs", "2", *folders], one_core=False),
            "warm": lambda: self.run(cached),
        }
        best = self.race(contenders, self.options.rounds)
        if not best["one"].output == best["two"].output == best["warm"].output:
            sys.exit("the findings differ between one core, two cores and the cache")
        floor, one = best["floor"].seconds, best["one"].seconds
        self.row("floor: libcst parses", best["floor"])
        self.row("cold, one core", best["one"], one / floor, "the floor", at_most=3)
        self.row("cold, two cores", best["two"], one / best["two"].seconds, "as fast as one", at_least=1.6)
        self.row("nothing changed", best["warm"], best["warm"].seconds / one, "the cold run", at_most=0.1)
        peers = {
            "TorchFix": self.options.torchfix and [self.options.torchfix, "--select", "ALL"],
            "torch-preflight": self.options.torch_preflight and [self.options.torch_preflight, "check", "-f", "json"],
        }
        for peer, command in peers.items():
            if command:
                run = self.run([*command, "--jobs", "1", *files])
                self.row(f"{peer}, one core", run, run.seconds / floor, "the floor")

    def projects(self):
        """Both sides get the same files: the Python files that `check` finds, and so no notebooks."""
        print("Whole projects, cold on one core")
        ratios = []
        for project, commit in (
            pair for file in self.options.projects for pair in json.loads(file.read_text()).items()
        ):
            owner, name = project.split("/")
            folder = Path(self.options.clones.format(owner=owner, name=name)).absolute()
            head = self.run(["git", "rev-parse", "HEAD"], folder=folder).output.decode().strip()
            if head != commit:
                sys.exit(f"{folder} is at {head}, not at {commit}")
            listed = self.run([*CHECK, "--show-files"], folder=folder).output.decode().splitlines()
            files = [folder / file for file in listed if file.endswith(".py") and (folder / file).is_file()]
            commands = {"floor": [sys.executable, "-c", PARSE], "one": [*CHECK, "--no-cache", "--jobs", "1"]}
            contenders = {key: functools.partial(self.run, [*command, *files]) for key, command in commands.items()}
            best = self.race(contenders, self.options.rounds)
            ratios.append(best["one"].seconds / best["floor"].seconds)
            self.row(f"{name[:18]}, {count_lines(files):,}", best["one"], ratios[-1], "the floor", at_most=2)
        self.row("median", None, statistics.median(ratios), "the floor", at_most=1.5)

    def one_file(self):
        print("One file of about 300 lines, as the hook checks it")
        alone = self.scratch / "alone.py"
        alone.write_text(program(11))
        contenders = {
            "import": lambda: self.run([sys.executable, "-c", "import libcst"]),
            "alone, no cache": lambda: self.run([*CHECK, "--force-exclude", "--no-cache", alone]),
        }
        if self.options.timm:
            package = shutil.copytree(self.options.timm / "timm", self.scratch / "copy" / "timm")
            models = sorted((package / "models").glob("[!_]*.py"))
            file = min(models, key=lambda file: abs(count_lines([file]) - 300))
            command = [*CHECK, "--force-exclude", "--cache-dir", self.cache_for("one file"), file]
            self.run(command)

            def edited():
                file.write_bytes(file.read_bytes() + b"# An edit.\n")
                return self.run(command)

            contenders[f"timm's {file.name}, edited"] = edited
        best = self.race(contenders, 10)
        baseline = best.pop("import")
        self.row("import libcst", baseline)
        for name, run in best.items():
            self.row(name, run, run.seconds / baseline.seconds, "the import", at_most=2)

    def hook(self):
        """Beside the hook of the `--released` devlint, or else beside this one without its search for importers."""
        print("The hook in timm, with a warm cache, after an edit to a file that nothing imports")
        clone = self.scratch / "clone"
        shutil.copytree(self.options.timm, clone, symlinks=True)
        alone = [self.options.released, *CHECK[3:]] if self.options.released else CHECK
        commands = {
            "alone": [*alone, "--force-exclude", "--cache-dir", self.cache_for("alone")],
            "hook": [*CHECK, "--force-exclude", "--cache-dir", self.cache_for("hook"), "--changed"],
        }
        for command in commands.values():
            self.run([*command, "."], folder=clone)

        def edited(command, file):
            file.write_bytes(file.read_bytes() + b"# An edit.\n")
            return self.run([*command, file], folder=clone)

        # The worst case: imports are matched by name, so most of timm has to be ruled out as an importer of this one.
        shutil.copy(clone / "hubconf.py", clone / "convert" / "layers.py")
        for name in ("hubconf.py", "avg_checkpoints.py", "train.py", "convert/layers.py"):
            contenders = {key: functools.partial(edited, command, clone / name) for key, command in commands.items()}
            best = self.race(contenders, 7)
            self.row(name, best["hook"], best["hook"].seconds / best["alone"].seconds, "the file alone", at_most=2)

    def scaling(self):
        print("Ten times the code, generated")
        for shape, layouts in {"more files": [(10, 10), (100, 10)], "a longer file": [(1, 100), (1, 1000)]}.items():
            contenders = {}
            for files, units in layouts:
                folder = self.scratch / f"{files}x{units}"
                folder.mkdir()
                for index in range(files):
                    (folder / f"train{index}.py").write_text(program(units))
                command = [*CHECK, "--no-cache", "--jobs", "1", folder]
                contenders[count_lines(folder.iterdir())] = lambda command=command: self.run(command)
            (_, small), (lines, large) = self.race(contenders, self.options.rounds).items()
            self.row(f"{shape}, {lines:,} lines", large, large.seconds / small.seconds, "a tenth of it", at_most=11)

    def memory(self):
        folder = self.options.diffusers
        print(f"diffusers: {count_lines(folder.rglob('*.py')):,} lines")
        run = self.run([*CHECK, "--no-cache", "--jobs", "1", folder])
        self.row(f"one process, {run.megabytes:,.0f} MB", run, run.megabytes / 1500, "of 1.5 GB", at_most=1)

    def cache_for(self, name):
        return self.scratch / "caches" / name.replace("/", "-")


def program(units):
    return OPENING + "".join(UNIT.format(n=n) for n in range(units))


def count_lines(files):
    return sum(file.read_bytes().count(b"\n") for file in files)


def absolute(name):
    return Path(shutil.which(name) or name).absolute()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("--timm", "--diffusers"):
        parser.add_argument(name, type=absolute, metavar="PATH")
    for name in ("--torchfix", "--torch-preflight", "--released"):
        parser.add_argument(name, type=absolute, metavar="COMMAND")
    parser.add_argument("--projects", nargs="+", type=Path, metavar="LIST", help='JSON: {"owner/name": commit}')
    parser.add_argument("--clones", metavar="PATTERN", help="where each checkout is, with {owner} and {name}")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; two cores are still timed by clock"
    )
    options = parser.parse_args()
    if options.projects and not options.clones:
        parser.error("--projects needs --clones")
    # As pip does for an installed package. A checkout may be forbidden to write its own bytecode.
    compileall.compile_dir(Path(importlib.util.find_spec("devlint").origin).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        if "cold" in options.only and (torch := importlib.util.find_spec("torch")):
            bench.cold("torch/nn and torch/optim", [Path(torch.origin).parent / name for name in ("nn", "optim")])
        if "cold" in options.only and options.timm:
            bench.cold("timm", [options.timm / "timm"])
        if "projects" in options.only and options.projects:
            bench.projects()
        if "one-file" in options.only:
            bench.one_file()
        if "hook" in options.only and options.timm:
            bench.hook()
        if "scaling" in options.only:
            bench.scaling()
        if "memory" in options.only and options.diffusers:
            bench.memory()
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
