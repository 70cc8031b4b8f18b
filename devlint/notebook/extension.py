"""`%load_ext devlint`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_magic, magics_class

import devlint
from devlint.live import frames
from devlint.live.patching import Patches
from devlint.text import counted

_MOST_GPUS = 127


def load_ipython_extension(shell: InteractiveShell) -> None:
    if "Devlint" not in shell.magics_manager.registry:  # A second would not know what the first has turned on.
        shell.register_magics(Devlint)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    shell.magics_manager.registry["Devlint"].turn_off()


@magics_class
class Devlint(Magics):
    def __init__(self, shell: InteractiveShell, overruled: str = "") -> None:
        """`overruled` says why the magic is to do nothing."""
        super().__init__(shell)
        self._shell, self._overruled = shell, overruled
        self._on: contextlib.ExitStack | None = None
        self._gpus: int | None = None

    @line_magic
    def devlint(self, line: str) -> None:
        """Find PyTorch device mismatches in the cells that follow.

        %devlint simulate N   Give this kernel N simulated GPUs, and guard it.
        %devlint guard        Guard every model and optimizer, on the devices that there are.
        %devlint off          Undo both.
        """
        if self._overruled:
            print(f"devlint: `%devlint` does nothing here, since {self._overruled}.")
            return
        match line.partition("#")[0].split():
            case ["simulate", count] if count.isdecimal() and int(count) <= _MOST_GPUS:
                if self._gpus != int(count):  # Running the cell again leaves tensors where they are.
                    self._turn_on(int(count))
            case ["guard"]:
                if self._on is None:
                    self._turn_on(None)
            case ["off"]:
                self.turn_off()
            case []:
                pass
            case _:
                raise UsageError(f"write `%devlint simulate N` (0 to {_MOST_GPUS}), `%devlint guard` or `%devlint off`")
        machine = "" if self._gpus is None else f", on {counted(self._gpus, 'simulated GPU')}"
        print(f"devlint: guarding every model and optimizer{machine}." if self._on else "devlint: off.")

    def turn_off(self) -> None:
        if self._on is not None:
            self._on.close()
        if self._gpus:
            print("devlint: tensors that were on a simulated GPU are CPU tensors now.")
        self._on = self._gpus = None

    def _turn_on(self, gpus: int | None) -> None:
        self.turn_off()
        with contextlib.ExitStack() as stack:
            patches = stack.enter_context(Patches())
            _place_timed_code(patches, self._shell)
            if gpus is not None:
                stack.callback(devlint.simulate(gpus).start().stop)
                patches.wrap(self._shell, "showtraceback", _show_explained)
            stack.callback(devlint.guard().start().stop)
            self._on, self._gpus = stack.pop_all(), gpus


def _show_explained(show: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """An error that torch raised by itself gets its report only now."""
    from devlint.simulator.explain import foreign, limits

    error = sys.exc_info()[1]
    limit = limits.limit_behind(error) if error and not foreign.annotate(error) else None
    show(*args, **kwargs)
    if limit is not None and limit is not error:
        print(limit, file=sys.stderr)


def _place_timed_code(patches: Patches, shell: InteractiveShell) -> None:
    """`%time` and `%%time` compile their code as "<timed exec>", which has neither a cell nor a source to show."""
    compiler, name = shell.compile, None

    def parse(original: Callable[..., Any], source: str, *args: Any, **kwargs: Any) -> Any:
        nonlocal name
        name = None
        if not (args or kwargs) and (at := frames.user_place()) and at.cell is not None:
            source = "\n" * (at.line - (".run_cell_magic(" not in at.source())) + source
            name = compiler.cache(source, at.cell)
        return original(source, *args, **kwargs)

    def compile_(
        original: Callable[..., Any], self: object, tree: Any, filename: str, *args: Any, **kwargs: Any
    ) -> Any:
        return original(self, tree, name if name and filename.startswith("<timed ") else filename, *args, **kwargs)

    patches.wrap(compiler, "ast_parse", parse)
    patches.wrap(type(compiler), "__call__", compile_)
