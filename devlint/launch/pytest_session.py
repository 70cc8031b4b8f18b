"""The hooks that are in force under `pytest --devlint-simulate N`."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from devlint import simulator
from devlint.text import counted


class SimulatedSession:
    def __init__(self, config: pytest.Config, gpus: int) -> None:
        simulation = simulator.current()  # An xdist worker inherits its controller's.
        if simulation is None or simulation.gpus != gpus:
            simulation = simulator.simulate(gpus).start()
            config.add_cleanup(simulation.stop)
        self._simulation = simulation
        self._touched_gpu = False
        self._skipped = 0

    def pytest_report_header(self) -> str:
        return f"devlint: simulating {counted(self._simulation.gpus, 'GPU')} on the CPU"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        report.devlint_touched_gpu = self._simulation.touched_gpu  # xdist sends a report's attributes along.
        if report.failed and call.excinfo:
            _amend(report, call.excinfo.value, str(item.path), (item.location[1] or 0) + 1)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        call = getattr(report, "call", None)
        if report.failed and call and call.excinfo:
            _amend(report, call.excinfo.value, str(collector.path), 1)

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        self._touched_gpu |= getattr(report, "devlint_touched_gpu", False)
        self._skipped += getattr(report, "devlint_skipped", False)

    pytest_collectreport = pytest_runtest_logreport

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        line = f"devlint: simulated {counted(self._simulation.gpus, 'GPU')}"
        if self._skipped:
            line += f"; skipped {self._skipped} that cannot be simulated (-rs gives the reasons)"
        if self._simulation.gpus and not self._touched_gpu:
            line += "; nothing touched a GPU"
        terminalreporter.write_line(line)


def _amend(report: Any, error: BaseException, path: str, line: int) -> None:
    """Turn a failure that is the simulator's into a skip, and make sure that a device error shows its report."""
    if reason := simulator.limit_that_ended(error):
        report.outcome, report.longrepr, report.devlint_skipped = "skipped", (path, line, f"Skipped: {reason}"), True
    elif (explanation := simulator.report_for(error)) and explanation.partition("\n")[0] not in report.longreprtext:
        report.sections.append(("devlint", explanation))
