"""Run a notebook from the top, as `launch.program` runs a script. Its first error ends it."""

from __future__ import annotations

import ast
import atexit
import functools
import os
import re
import symtable
import sys
from collections.abc import Sequence
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.utils.capture import CapturedIO
from IPython.utils.text import SList
from traitlets.config import Config

from devlint.launch import program
from devlint.launch.ledger import Ledger
from devlint.launch.options import Options
from devlint.live import frames
from devlint.notebook import cells, extension
from devlint.rehearse import commands
from devlint.text import counted, harmless

# These start programs by other ways than the shell's `system` and `getoutput`, or fail before they get there.
_COMMAND_MAGICS = {
    "line": ("conda", "mamba", "micromamba", "pip", "uv"),
    "cell": ("bash", "cmd", "perl", "pypy", "python", "python2", "python3", "ruby", "script", "sh"),
}


def run(arguments: Sequence[str], options: Options, ledger: Ledger) -> None:
    """Whatever a cell raises comes out."""
    path = os.path.abspath(arguments[0])
    code_cells = cells.read(path)
    # It reads no profile of the user's, and leaves no history.
    config = Config(
        {"HistoryManager": {"enabled": False}, "InteractiveShell": {"display_page": True, "colors": "nocolor"}}
    )
    shell = _Shell.instance(config=config, ipython_dir=options.ledger, compiler_class=_Compiler)
    atexit.unregister(shell.atexit_operations)  # It would clear the variables that reports at the end still name.
    if options.gpus is not None and "commands" not in options.allow:
        _skip_commands(shell, ledger)
    if options.gpus is not None:  # A second simulation within the first would undo it.
        shell.register_magics(extension.Devlint(shell, f"the command line gives {counted(options.gpus, 'GPU')}"))
    # As in Jupyter, paths start from the notebook's folder, and a figure waits for nobody.
    os.chdir(os.path.dirname(path))
    sys.path.insert(0, os.getcwd())
    sys.argv[:] = [path, *arguments[1:]]
    os.environ["MPLBACKEND"] = "agg"
    for cell in code_cells:
        if cell.is_skipped:
            program.say(f"devlint: {harmless(os.path.basename(cell.filename))} is left out, as its tag asks.")
            continue
        before = dict(shell.user_ns) if cell.keeps_its_names else None
        shell.compile.next_name, shell.execution_count = cell.filename, cells.path_and_number(cell.filename)[1]
        result = shell.run_cell(cell.code, store_history=True)
        if result.error_before_exec is not None:
            raise result.error_before_exec.with_traceback(None)
        if result.error_in_exec is not None:
            raise result.error_in_exec
        if before is not None:
            symbols = symtable.symtable(cell.python, cell.filename, "exec").get_symbols()
            bound = {symbol.get_name() for symbol in symbols if symbol.is_assigned()}
            shell.user_ns.update({name: before[name] for name in bound & before.keys()})


class _Compiler(CachingCompiler):
    next_name = ""
    _may_rewrite = True

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        name, self.next_name = self.next_name, ""  # A cell may run other code, as `%run` does.
        return name or super().get_code_name(raw_code, transformed_code, number)

    def cache(self, transformed_code: str, number: int = 0, raw_code: str | None = None) -> str:
        name = super().cache(transformed_code, number, raw_code)
        del self._filename_map[name]  # Otherwise a place would name no file.
        return name

    def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> ast.AST:
        tree: Any = super().ast_parse(source, filename, symbol)
        # What keeps a script from being rewritten holds for the rest of a notebook.
        rewritten = program.rewritten(tree, filename) if self._may_rewrite else None
        self._may_rewrite = rewritten is not None
        return rewritten or tree


class _Shell(InteractiveShell):
    compile: _Compiler

    def transform_cell(self, raw_cell: str) -> str:
        """With the empty rows at its top, which IPython drops."""
        rows = raw_cell[: len(raw_cell) - len(raw_cell.lstrip())].count("\n")
        return "\n" * rows + str(super().transform_cell(raw_cell))

    async def run_code(
        self, code_obj: CodeType, result: ExecutionResult | None = None, *, async_: bool = False
    ) -> bool:
        """IPython's own shows the error, and undoes any change to `sys.excepthook`, such as the simulator's."""
        try:
            ran = eval(code_obj, self.user_global_ns, self.user_ns)
            if async_:
                await ran
        except BaseException as error:
            if result is None:
                raise
            result.error_in_exec = error
            return True
        return False

    def safe_execfile(self, *args: Any, **kwargs: Any) -> None:
        """`%run` would show a script's error and go on, and the notebook would pass."""
        super().safe_execfile(*args, **{**kwargs, "raise_exceptions": not kwargs.get("exit_ignore")})

    def showsyntaxerror(self, *args: Any, **kwargs: Any) -> None:
        """It is shown when it ends the run."""

    showindentationerror = showsyntaxerror

    def ask_exit(self) -> None:
        sys.exit()

    def enable_gui(self, gui: object = None) -> None:
        """There are no windows."""

    def enable_matplotlib(self, gui: object = None) -> tuple[None, str]:
        return None, "agg"

    def captured(self) -> CapturedIO:
        """For the variable of `%%capture`, whose cell runs plainly."""
        return CapturedIO(None, None)


def _skip_commands(shell: Any, ledger: Ledger) -> None:
    """Their writes cannot be redirected, and most install or download something."""

    def skip(name: str, *_: object) -> None:
        ledger.note("skipped", f"`{name}` at {frames.user_place()}")  # Not its arguments, which may hold secrets.

    def system(command: str, depth: int = 0) -> None:
        if not commands.make_folders(commands.calls_in(shell.var_expand(command, depth + 1))):
            skip("!" + re.sub(r"^(?:\s*\w+=\S*)*\s*(\S*).*", r"\1", command, flags=re.DOTALL))

    def getoutput(command: str, split: bool = True, depth: int = 0) -> SList | str:
        system(command, depth + 1)
        return SList() if split else ""

    shell.system, shell.getoutput = system, getoutput
    for kind, names in _COMMAND_MAGICS.items():
        for name in names:
            shell.find_magic(name, kind)  # If it were loaded later, it would take this one's place.
            shell.register_magic_function(functools.partial(skip, "%" * (1 + (kind == "cell")) + name), kind, name)
