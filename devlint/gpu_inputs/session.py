"""The hooks that are in force under `pytest --devlint-gpu-inputs PACKAGE`."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import random
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any

import pytest
import torch
from _pytest.runner import runtestprotocol

from devlint import report
from devlint.gpu_inputs.crossings import Crossings
from devlint.gpu_inputs.results import Results
from devlint.gpu_inputs.summary import summarise
from devlint.gpu_inputs.territory import Territory
from devlint.live import frames
from devlint.live.findings import Finding
from devlint.live.patching import Patches
from devlint.report.errors import UsageError, explained
from devlint.report.style import Style
from devlint.reporting.policy import Policy
from devlint.static.driver.inputs import refuse_to_overwrite
from devlint.text import harmless

FLAG = "--devlint-gpu-inputs"
_OUTPUT = "devlint_gpu_inputs"  # The key under which an xdist worker sends its results.
_LONGEST_ERROR = 160

Wrapper = Generator[None, Any, None]


class GpuInputsSession:
    def __init__(self, config: pytest.Config, packages: Sequence[str], report_file: str | None) -> None:
        for name in packages:
            if not all(part.isidentifier() for part in name.split(".")):
                raise ValueError(f"{name!r} is no package name: give the name that the tests import, not a path")
        self._report_file = report_file and os.path.abspath(report_file)
        try:
            Policy(str(config.rootpath))  # Bad settings are told of before the tests, not after them.
            if self._report_file:
                refuse_to_overwrite("--devlint-report", self._report_file, [str(config.inipath)])
        except UsageError as error:
            raise ValueError(error.message) from None
        patches = Patches()
        config.add_cleanup(patches.close)
        self._config, self._territory, self._results = config, Territory(packages, str(config.rootpath)), Results()
        self._crossings = Crossings(self._territory, lambda new: self._results.add_finding(new, self._test), patches)
        self._test = ""  # The one that is running with GPU inputs.
        self._error: str | Finding = ""  # What has stopped it.
        self._stopped: dict[str, str | Finding] = {}  # By test. It counts only if the test passes on the CPU.
        self._lines: list[str] = []

    def importing(self) -> contextlib.AbstractContextManager[None]:
        return self._crossings.followed(may_lend=False)

    def pytest_report_header(self) -> str:
        return f"devlint: calls into {', '.join(self._territory.packages)} get their inputs on a simulated GPU"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        if isinstance(collector, pytest.Module) and collector.path.name != "__init__.py":
            self._territory.test_files.add(str(collector.path))
        with self.importing():
            yield

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        wrong = [name for name in self._territory.packages if not _exists(name)]
        if wrong and not session.testsfailed and not hasattr(self._config, "workerinput"):
            raise pytest.UsageError(f"{FLAG}: {_why_not_called(wrong[0])}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """A test that passes with GPU inputs is done. pytest runs any other again, as it would without the flag."""
        self._test, self._error = item.nodeid, ""
        self._crossings.simulated = self._crossings.eased = 0
        rewind = _random_states()
        try:
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        finally:
            self._test = ""
        was_simulated, is_unsure = self._crossings.simulated, self._error or self._crossings.eased
        if is_unsure or any(each.failed or (each.skipped and was_simulated) for each in reports):
            if was_simulated and self._error:
                self._stopped[item.nodeid] = self._error
            if not reports[0].passed:  # A shared fixture remembers its error.
                with contextlib.suppress(Exception):
                    item.session._setupstate.teardown_exact(None)
            item._report_sections.clear()
            rewind()
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for each in reports:
            item.ihook.pytest_runtest_logreport(report=each)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        test = getattr(item, "function", None)
        with self._crossings.followed(may_lend=True, test=test) if self._test else contextlib.nullcontext():
            yield

    pytest_runtest_setup = pytest_runtest_call

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        made = (yield).get_result()
        if not self._test:
            if not made.passed:  # It fails on the CPU too.
                self._stopped.pop(item.nodeid, None)
            if made.failed and call.excinfo and _describe(call.excinfo.value) != self._error:
                made.sections.append(("devlint: this test ran twice", _second_run(self._error)))
        elif made.failed:
            error = call.excinfo.value if call.excinfo else AssertionError(made.longreprtext)
            self._error = self._error or self._crossings.judge.refusal(error) or _describe(error)
            if call.when == "call":  # A subtest's report is logged at once, and must not count.
                made.outcome, made.longrepr, call.excinfo = "passed", None, None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get(_OUTPUT):
            self._results.add_json(sent)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        results, territory = self._results, self._territory
        results.roots.update(
            {name: territory.roots(name) for name in territory.packages if name in self._crossings.called}
        )
        results.files.update(
            path for name in self._crossings.called for root in territory.roots(name) for path in territory.files(root)
        )
        results.lines |= self._crossings.lines
        results.calls += self._crossings.calls
        for test, error in self._stopped.items():
            if isinstance(error, Finding):
                results.add_finding(error, test)
            else:
                results.repeated[test] = error
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_OUTPUT] = results.to_json()
        elif session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not _only_lists(self._config):
            try:
                self._conclude(session)
            except UsageError as error:
                self._lines.append(f"error: {harmless(error.message)}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _conclude(self, session: pytest.Session) -> None:
        results = self._results
        if results.roots:
            root = next((path for paths in results.roots.values() for path in paths), str(self._config.rootpath))
            policy = Policy(str(self._config.rootpath) if frames.author(root) == "library" else root)
            self._lines, records, fails = summarise(results, policy, self._config.getoption("verbose") > 0)
            if fails:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            if self._report_file:
                with explained(f"{self._report_file} cannot be written"):
                    os.makedirs(os.path.dirname(self._report_file), exist_ok=True)
                    with open(self._report_file, "w", encoding="ascii") as file:
                        file.write(report.render("json", records, Style()))
        for name in self._territory.packages:
            if name not in results.roots:
                raise UsageError(f"{FLAG}: {_why_not_called(name)}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("devlint: GPU inputs")
        for line in self._lines:
            terminalreporter.write_line(line)


def _random_states() -> Callable[[], None]:
    """Returns a function that restores them, so that a test's second run draws what its first one drew."""
    numpy = sys.modules.get("numpy.random")
    states: list[tuple[Any, Any]] = [(random.setstate, random.getstate()), (torch.set_rng_state, torch.get_rng_state())]
    states += [(numpy.set_state, numpy.get_state())] if numpy else []

    def rewind() -> None:
        for restore, state in states:
            restore(state)

    return rewind


def _only_lists(config: pytest.Config) -> bool:
    return any(
        config.getoption(name, False) for name in ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
    )


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ImportError:
        return False


def _why_not_called(name: str) -> str:
    if _exists(name):
        return f"no test called {name}, so nothing of it was checked"
    return f"the tests import no package named {name}: give the name that they import"


def _second_run(first_error: str | Finding) -> str:
    words = first_error.message if isinstance(first_error, Finding) else first_error
    return (
        f"Its first run, with GPU inputs, {f'stopped at: {harmless(words)}' if words else 'did not count.'}\n"
        f"What that run left behind, such as a file, may be why this one fails. To find out, run it without {FLAG}."
    )


def _describe(error: BaseException) -> str:
    own = [stop for stop in frames.stack_of(error) if stop.author == "user"]
    words = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"[:_LONGEST_ERROR]
    return f"{frames.Place.of(own[0].site)}  {words}" if own else words
