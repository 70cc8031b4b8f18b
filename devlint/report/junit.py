"""JUnit XML: a suite for each file, and a failed case for each finding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from xml.etree import ElementTree

from devlint.report.finding import Finding
from devlint.report.style import Style, explanation, shown, where
from devlint.text import harmless


def render(findings: Sequence[Finding], style: Style) -> str:
    tests = len(findings) + (not style.is_complete) or 1
    root = ElementTree.Element("testsuites", name="devlint", tests=str(tests), failures=str(len(findings)))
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
    if not style.is_complete:
        root.set("errors", "1")
        suite = ElementTree.SubElement(root, "testsuite", name="devlint", tests="1", failures="0", errors="1")
        case = ElementTree.SubElement(suite, "testcase", name="Inconclusive", classname="devlint")
        ElementTree.SubElement(case, "error", message=harmless("; ".join(style.unchecked) or "not all was checked"))
    elif not findings:  # Some servers fail a report that has no test at all.
        suite = ElementTree.SubElement(root, "testsuite", name="devlint", tests="1", failures="0")
        ElementTree.SubElement(suite, "testcase", name="No findings", classname="devlint")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root).decode()}\n'
