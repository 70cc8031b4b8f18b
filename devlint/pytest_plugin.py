"""`pytest --devlint-simulate N`, `pytest --devlint-gpu-inputs PACKAGE` and the `devlint_guard` fixture.

pytest loads this module in every project that has devlint installed, so until one of them is asked for it does
nothing, and imports neither torch nor the rest of devlint.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

import devlint

if TYPE_CHECKING:
    import argparse

    from devlint.gpu_inputs.session import GpuInputsSession
    from devlint.runtime.guard import Guard


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("devlint")
    group.addoption(
        "--devlint-simulate",
        metavar="N",
        type=int,
        help="Run the tests on N simulated CUDA devices. 0 is a machine with none.",
    )
    group.addoption(
        "--devlint-gpu-inputs",
        metavar="PACKAGE",
        action="append",
        help="Report what would fail in PACKAGE if the tests' calls into it had their inputs on a GPU. Repeatable.",
    )
    group.addoption("--devlint-report", metavar="FILE", help="Write the findings of --devlint-gpu-inputs as JSON.")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    # This early, because a conftest.py may ask for the devices, or import the package, as it is imported.
    try:
        session = _start(early_config, early_config.known_args_namespace)
    except pytest.UsageError:  # pytest_configure raises it again, where pytest can show it.
        session = None
    with session.importing() if session else contextlib.nullcontext():
        yield


def pytest_configure(config: pytest.Config) -> None:
    # A plugin named in a conftest.py's `pytest_plugins` is loaded too late for the hook above.
    _start(config, config.option)


def _start(config: pytest.Config, options: argparse.Namespace) -> GpuInputsSession | None:
    packages = options.devlint_gpu_inputs
    if options.devlint_report and not packages:
        raise pytest.UsageError("--devlint-report writes the findings of --devlint-gpu-inputs, which is not given")
    if packages and options.devlint_simulate is not None:
        raise pytest.UsageError("--devlint-gpu-inputs runs CPU tests and --devlint-simulate GPU tests: make two runs")
    _simulate(config, options.devlint_simulate)
    if not packages or config.pluginmanager.has_plugin("devlint-gpu-inputs"):
        return None
    try:
        from devlint.gpu_inputs.session import GpuInputsSession

        session = GpuInputsSession(config, packages, options.devlint_report)
    except (ImportError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"--devlint-gpu-inputs: {error}") from None
    config.pluginmanager.register(session, "devlint-gpu-inputs")
    return session


def _simulate(config: pytest.Config, gpus: int | None) -> None:
    if gpus is None or config.pluginmanager.has_plugin("devlint-simulation"):
        return
    try:
        from devlint.launch.pytest_session import SimulatedSession

        session = SimulatedSession(config, gpus)
    except (ImportError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"--devlint-simulate: {error}") from None
    config.pluginmanager.register(session, "devlint-simulation")


@pytest.fixture
def devlint_guard(request: pytest.FixtureRequest) -> Iterator[Callable[..., Guard]]:
    """Guard every model and optimizer for the length of the test.

    To say more, call it as you would `devlint.guard`: `devlint_guard(model, optimizer, device="cuda")` adds that guard
    for the rest of the test.
    """
    with contextlib.ExitStack() as guards:

        def add(*objects: Any, **options: Any) -> Guard:
            __tracebackhide__ = True
            return guards.enter_context(devlint.guard(*objects, **options))

        explainer = _Explainer(add())
        request.config.pluginmanager.register(explainer)
        guards.callback(request.config.pluginmanager.unregister, explainer)
        yield add


class _Explainer:
    """A test's exception never passes through its fixtures, so the guard explains it in the test's report."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo and (explained := self._guard.explain(call.excinfo.value)):
            report.sections.append(("devlint guard", str(explained)))
