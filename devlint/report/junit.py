"""JUnit XML: a suite for each file, and a failed case for each finding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from xml.etree import ElementTree

from devlint.report.finding import Finding
from devlint.report.style import Style, explanation, shown, where
from devlint.text import harmless


def render(findings: Sequence[Finding], style: Style) -> str:
    root = ElementTree.Element("testsuites", name="devlint", tests=str(len(findings) or 1), failures=str(len(findings)))
    for path, group in itertools.groupby(findings, key=lambda finding: shown(finding.place.path)):
        in_file = list(group)
        suite = ElementTree.SubElement(
            root, "testsuite", name=path, tests=str(len(in_file)), failures=str(len(in_file))
        )
        for finding in in_file:
            case = ElementTree.SubElement(
                suite, "testcase", name=f"{finding.code} {where(finding.place)}", classname=path
            )
            failure = ElementTree.SubElement(case, "failure", type=finding.severity, message=harmless(finding.message))
            failure.text = "\n".join([f"{where(finding.place)}: {harmless(finding.message)}", *explanation(finding)])
    if not findings:  # Some servers fail a report that has no test at all.
        suite = ElementTree.SubElement(root, "testsuite", name="devlint", tests="1", failures="0")
        ElementTree.SubElement(suite, "testcase", name="No findings", classname="devlint")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root).decode()}\n'
