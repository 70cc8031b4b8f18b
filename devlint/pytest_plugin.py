"""`pytest --devlint-simulate N` and the `devlint_guard` fixture.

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
    from devlint.runtime.guard import Guard


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("devlint").addoption(
        "--devlint-simulate",
        metavar="N",
        type=int,
        help="Run the tests on N simulated CUDA devices. 0 is a machine with none.",
    )


@pytest.hookimpl
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # This early, because a conftest.py may ask for the devices as it is imported.
    _simulate(early_config, early_config.known_args_namespace.devlint_simulate)


def pytest_configure(config: pytest.Config) -> None:
    # A plugin named in a conftest.py's `pytest_plugins` is loaded too late for the hook above.
    _simulate(config, config.getoption("devlint_simulate"))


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
