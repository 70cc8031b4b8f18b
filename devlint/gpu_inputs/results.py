"""What a run has found. Each xdist worker has its own, which the controller adds up."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from devlint.live.findings import Finding
from devlint.live.frames import Place


@dataclass
class Results:
    findings: dict[str, tuple[Finding, str]] = field(default_factory=dict)  # By cause, each with a test that shows it.
    repeated: dict[str, str] = field(default_factory=dict)  # The tests that pass only on the CPU, with their errors.
    roots: dict[str, list[str]] = field(default_factory=dict)  # Of each package that a test has called.
    files: set[str] = field(default_factory=set)
    lines: set[Place] = field(default_factory=set)
    calls: int = 0

    def add_finding(self, finding: Finding, test: str) -> None:
        # One line may be reached under several names, and one name may lead to several lines.
        edit = finding.to_edit or finding.stack[0]
        for cause, (known, _) in list(self.findings.items()):
            if cause == finding.cause or (known.to_edit or known.stack[0]) == edit:
                if known.severity == "error" or finding.severity != "error":
                    return
                del self.findings[cause]
        self.findings[finding.cause] = finding, test

    def to_json(self) -> str:
        findings = [[vars(finding), test] for finding, test in self.findings.values()]
        return json.dumps(
            {**vars(self), "findings": findings, "files": [*self.files], "lines": [*self.lines]}, default=str
        )

    def add_json(self, text: str) -> None:
        other = json.loads(text)
        for fields, test in other["findings"]:
            self.add_finding(Finding.from_json(fields), test)
        self.repeated.update(other["repeated"])
        self.roots.update(other["roots"])
        self.files.update(other["files"])
        self.lines.update(Place(*row) for row in other["lines"])
        self.calls += other["calls"]
