"""python -m benchmarks.rehearsals FOLDER [NAME ...]: FOLDER has a clone of each project in programs.json."""

from __future__ import annotations

import argparse
import collections
import json
import os
import resource
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.rehearsals import stand_ins

TOOLS = ("clean", "rehearse", "run", "check")
PHASES = ("validation", "save", "resume")
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HOME": "hub-cache",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "GLOO_SOCKET_IFNAME": "lo",
}


class Result(NamedTuple):
    status: int
    findings: list[Any]  # As in the JSON format.
    cpu_seconds: float


class Trial:
    def __init__(self, program: dict[str, Any], clones: Path, folder: Path, logs: Path) -> None:
        self._program, self._root, self._logs = program, folder, logs
        clone = clones / program["repository"].partition("/")[2]
        archive = ["git", "-C", str(clone), "archive", program["commit"], *program.get("paths", [])]
        subprocess.run(["tar", "-xC", folder], input=subprocess.check_output(archive), check=True)
        self._folder = folder / program.get("folder", "")
        for path, (kind, *settings) in program.get("data", {}).items():
            (self._folder / (path.partition("{")[0] + "_")).parent.mkdir(parents=True, exist_ok=True)
            getattr(stand_ins, kind)(self._folder / path, *settings)
        edited = {edit["file"] for bug in program["bugs"].values() for edit in bug["edits"]}
        self._originals = {name: (self._folder / name).read_text() for name in edited}

    def plant(self, phases: list[str]) -> None:
        for name, text in self._originals.items():
            (self._folder / name).write_text(text)
        for edit in (edit for phase in phases for edit in self._program["bugs"][phase]["edits"]):
            _apply(edit, self._folder)

    def _devlint(self, command: str, options: list[str], rest: list[str], samples: Path | None = None) -> Result:
        report = self._root / "findings.json"
        report.unlink(missing_ok=True)
        arguments = [sys.executable, "-m", "devlint", command, "--output-format=json", f"-o{report}", *options, *rest]
        sampler = [str(Path(__file__).with_name("sampler"))] if samples else []
        path = os.pathsep.join([str(self._folder), *sampler, os.environ.get("PYTHONPATH", "")])
        before = _cpu_seconds()
        with open(self._logs / f"{self._program['name']}.log", "a") as log:
            print("$", shlex.join(arguments), file=log, flush=True)
            environment = {**os.environ, **_OFFLINE, **self._program.get("environment", {}), "PYTHONPATH": path}
            environment["REHEARSAL_SAMPLES"] = str(samples)
            status = subprocess.call(arguments, cwd=self._folder, env=environment, stdout=log, stderr=log)
            findings = json.loads(report.read_text()) if report.exists() else []
            print(json.dumps(findings), file=log)
        return Result(status, findings, _cpu_seconds() - before)

    def _job(self) -> list[str]:
        with socket.create_server(("127.0.0.1", 0)) as server:
            launcher = f"-m torch.distributed.run --master-addr 127.0.0.1 --master-port {server.getsockname()[1]}"
        return shlex.split(self._program["command"].replace("torchrun", launcher))

    def rehearse(self, samples: Path | None = None) -> Result:
        options = [f"--gpus={self._program.get('gpus', 1)}", *shlex.split(self._program.get("options", ""))]
        options += [f"--resume-args={self._program['resume']}"] if "resume" in self._program else []
        return self._devlint("rehearse", options, self._job(), samples)

    def clean(self) -> dict[str, Any]:
        """CPU time that no sample gives to imports or to model building counts as `beyond` them."""
        samples = (self._logs / f"{self._program['name']}.samples").absolute()
        samples.write_text("")
        status, findings, total = self.rehearse(samples)
        spent: dict[str, float] = collections.defaultdict(float)
        for seconds, kind, *_ in map(str.split, samples.read_text().splitlines()):
            spent[kind] += float(seconds)
        start = {kind: spent[kind] for kind in ("imports", "building")}
        cpu = {
            kind: round(each) for kind, each in {"all": total, **start, "beyond": total - sum(start.values())}.items()
        }
        return {"status": status, "findings": list(map(_summary, findings)), "cpu_seconds": cpu}

    def run(self) -> Result:
        """In a copy, since it leaves new files behind. It computes every value, so a large job is made `smaller`."""
        folder, smaller = self._folder, self._program.get("smaller", {})
        options = [f"--simulate={self._program.get('gpus', 1)}", "--keep-going", "--max-steps=20"]
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(self._root, copy, dirs_exist_ok=True)
            self._folder = copy / folder.relative_to(self._root)
            for edit in smaller.get("edits", []):
                _apply(edit, self._folder)
            result = self._devlint("run", options, self._job() + shlex.split(smaller.get("arguments", "")))
        self._folder = folder
        return result

    def check(self) -> Result:
        return self._devlint("check", ["--no-cache"], list(self._originals))

    def found_by(self, tool: Callable[[], Result], known: list[Any]) -> list[str]:
        """As a user would: with all the bugs in, then again without those that were found, until none is."""
        left, old = list(self._program["bugs"]), {*map(_summary, known), *self._program.get("true findings", [])}
        # `run` starts afresh, and so never comes to the code that resumes.
        while left and not (tool == self.run and left == ["resume"]):
            self.plant(left)
            new = [each for each in tool().findings if _summary(each) not in old]
            found = [phase for phase in left if any(self._names(each, phase) for each in new)]
            if not found:
                break
            left = [phase for phase in left if phase not in found]
        self.plant([])
        return [phase for phase in self._program["bugs"] if phase not in left]

    def _names(self, finding: Any, phase: str) -> bool:
        """Whether it points to an edited line, or to the one at which the bug strikes."""
        bug = self._program["bugs"][phase]
        edits = [edit for edit in bug["edits"] if not edit.get("only_prepares")]
        places = [f"{edit['file']}:{edit['line']}" for edit in edits] + bug.get("strikes", [])
        return any(_place(each).endswith(tuple(places)) for each in [finding, *finding["related"]])


def _apply(edit: dict[str, Any], folder: Path) -> None:
    """An edit puts text in place of a `cut`, or at the end of its line. No line's number changes."""
    lines, at, cut = (folder / edit["file"]).read_text().split("\n"), edit["line"] - 1, edit.get("cut")
    assert cut is None or cut in lines[at], edit
    lines[at] = lines[at].replace(cut, edit["put"], 1) if cut else lines[at] + edit["put"]
    (folder / edit["file"]).write_text("\n".join(lines))


def _place(finding: Any) -> str:
    return f"{finding['filename']}:{finding['location']['row']}"


def _summary(finding: Any) -> str:
    return f"{finding['code']} {os.path.basename(_place(finding))}"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(trial: Trial, tool: str) -> Any:
    if tool == "clean":
        return trial.clean()
    return trial.found_by(getattr(trial, tool), trial.check().findings if tool == "check" else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--only", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--bugs", nargs="+", choices=PHASES, default=PHASES, help="plant only these")
    parser.add_argument(
        "--logs", type=Path, default=Path(tempfile.gettempdir()), help="where each program's output goes"
    )
    options = parser.parse_args()
    for program in json.loads(Path(__file__).with_name("programs.json").read_text()):
        if program["name"] in options.names or not options.names:
            program["bugs"] = {phase: bug for phase, bug in program["bugs"].items() if phase in options.bugs}
            with tempfile.TemporaryDirectory() as folder:
                trial = Trial(program, options.clones, Path(folder), options.logs)
                for tool in options.only:
                    print(program["name"], tool, json.dumps(measure(trial, tool)), flush=True)


if __name__ == "__main__":
    main()
