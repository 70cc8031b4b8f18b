"""One run of `devlint check`, from its parsed options to its exit status."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Iterable
from typing import Any

from devlint import report
from devlint.cli.streams import say, wants_color, write
from devlint.report.errors import UsageError, explained, require_working_directory
from devlint.report.finding import UNREADABLE, Finding
from devlint.report.progress import ProgressBar
from devlint.report.style import Style, relative, shown, where
from devlint.report.summary import statistics, summary
from devlint.static.driver import config, discovery
from devlint.static.driver.cache import Cache
from devlint.static.driver.checker import Checker, available_cores
from devlint.static.driver.globs import folders_above
from devlint.static.driver.inputs import refuse_to_overwrite
from devlint.static.driver.project import Project, merged
from devlint.static.driver.rewrite import Change, Rewriter
from devlint.static.driver.settings import Resolver
from devlint.text import counted, harmless

CLEAN, FINDINGS, TROUBLE = 0, 1, 2

_EXCLUSIVE = (
    ("config", "isolated"),
    ("add_ignore", "fix"),
    ("add_ignore", "diff"),
    ("add_ignore", "update_baseline"),
    ("update_baseline", "fix"),
    ("update_baseline", "diff"),
    ("update_baseline", "changed"),
    ("statistics", "diff"),
    ("quiet", "verbose"),
)


def run(options: dict[str, Any]) -> int:
    # Python's last collection, and each one on the way, would only walk over objects that live as long as the run.
    atexit.register(gc.freeze)
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _Run(options).finish()
    except UsageError:
        raise
    except Exception:
        import traceback

        _report_bug("internal error", traceback.format_exc())
        return TROUBLE
    finally:
        if was_collecting:
            gc.enable()


class _Run:
    def __init__(self, options: dict[str, Any]) -> None:
        for one, other in _EXCLUSIVE:
            if options[one] and options[other]:
                raise UsageError(f"--{one} cannot be used with --{other}".replace("_", "-"))
        require_working_directory()
        self.options = options
        self.output_file: str | None = None if options["output_file"] == "-" else options["output_file"]
        named = list(options["paths"])
        self.stdin_path: str | None = None
        if "-" in named or options["stdin_filename"]:
            if set(named) - {"-"}:
                raise UsageError("standard input cannot be checked together with other paths")
            self.stdin_path = os.path.abspath(options["stdin_filename"] or "-")
        self.named = [self.stdin_path] if self.stdin_path else named or ["."]
        given = {name.replace("_", "-"): value for name, value in options.items() if value is not None}
        flags = {key: value for key, value in given.items() if key in config.KEYS}
        self.resolver = Resolver(flags, options["config"], options["isolated"])
        self.settings = self.resolver.for_run(self.named)
        self.format: str = self.settings.get("output-format", "full")
        if self.settings.get("statistics") and self.format not in (*report.FOR_PEOPLE, "json"):
            raise UsageError(f"--statistics has no {self.format} format")
        is_fixing = self.settings.get("fix") and not (options["diff"] or options["update_baseline"])
        self.writes: bool = options["add_ignore"] or is_fixing
        # With standard input, standard output carries the changed source.
        self.stream = sys.stderr if self.stdin_path and self.writes else sys.stdout
        color = wants_color(self.settings.get("color", "auto"), None if self.output_file else self.stream)
        self.style = Style(color, self.settings.get("unsafe-fixes"))

    def finish(self) -> int:
        paths = self._paths()
        self._protect(paths)
        if self.options["show_files"]:
            self._output("".join(shown(path) + "\n" for path in paths))
            return CLEAN
        empty = self._empty_folders(paths)
        if empty and not paths:
            raise UsageError(f"nothing was checked: no Python files or notebooks found in {', '.join(empty)}")
        self.style = self.style._replace(named=frozenset(paths))
        if self.stdin_path and sys.__stdin__ is None:
            raise UsageError("standard input is closed")
        stdin = {self.stdin_path: sys.stdin.buffer.read()} if self.stdin_path else {}
        is_watched = sys.stderr.isatty() and not self.options["quiet"]
        with contextlib.closing(ProgressBar(sys.stderr, is_shown=is_watched)) as bar:
            jobs = self.settings.get("jobs", available_cores())
            checker = Checker(self._cache(), jobs, self.options["verbose"], bar.update)
            checker.overlay(stdin)
            changed = [*paths, *map(discovery.absolute, self.named)] if self.options["changed"] else None
            project = Project(paths, self.resolver, checker, changed)
            recorded = self._open_baselines(project)
            rewriter = Rewriter(project)
            findings = self._findings(project, rewriter)
        if self.options["verbose"]:
            self._explain(project)
        if self.stdin_path and self.writes:
            write(sys.stdout, checker.disk.read(self.stdin_path))
        for path, count in recorded.items():
            self._note(f"Recorded {counted(count, 'finding')} in {shown(path)}.")
        self._protect(checker.files_read())
        failures = [result for result in project.results if result.failure]
        self.style = self.style._replace(unchecked=self._warn_of_unchecked(project, empty), is_complete=not failures)
        if self.options["diff"]:
            has_failed = self._diff(rewriter.changes, findings)
        else:
            has_failed = self._list(project, rewriter, findings)
        for result in failures:
            _report_bug(f"internal error while checking {relative(result.path)}", result.failure)
        for path, why in rewriter.errors:
            say("error", f"{relative(path)} was not changed: {why}")
        if failures or rewriter.errors:
            return TROUBLE
        return FINDINGS if has_failed and not self.settings.get("exit-zero") else CLEAN

    def _paths(self) -> list[str]:
        if self.stdin_path is None:
            return discovery.discover(self.named, self.resolver)
        return [] if discovery.is_forced_out(self.stdin_path, self.resolver) else [self.stdin_path]

    def _empty_folders(self, paths: list[str]) -> list[str]:
        """Those that were named and gave no file, such as a submodule that is not checked out."""
        real = set(map(os.path.realpath, folders_above(paths)))
        folders = [name for name in self.named if os.path.isdir(name) and os.path.realpath(name) not in real]
        return [name for name in folders if not discovery.is_forced_out(discovery.absolute(name), self.resolver)]

    def _warn_of_unchecked(self, project: Project, empty: list[str]) -> tuple[str, ...]:
        """Even with `-q`, since silence would pass for a clean result. Gives the warning for each place."""
        places = [f"{name}: not checked: it has no Python files or notebooks" for name in empty]
        places += [
            f"{where(gap.place)}: not checked: {gap.message}" for result in project.results for gap in result.unchecked
        ]
        for place in places:
            say("warning", place)
        if not project.results:
            say("warning", "nothing was checked: no file was given that is not excluded")
        return tuple(places)

    def _protect(self, read: Iterable[str]) -> None:
        if self.output_file:
            redirected = ["/dev/stdin"] if self.stdin_path else []
            refuse_to_overwrite("--output-file", self.output_file, [*read, *self.resolver.files(), *redirected])

    def _cache(self) -> Cache | None:
        folder = self.settings.cache_folder
        # An editor runs in any folder, and should not leave a cache in each.
        is_unwanted = self.settings.get("no-cache") or (self.stdin_path and not os.path.isdir(folder))
        return None if is_unwanted else Cache(folder)

    def _open_baselines(self, project: Project) -> dict[str, int]:
        """Gives the size of each baseline that was updated."""
        if not self.options["update_baseline"]:
            project.open_baselines(may_be_new=False)
            return {}
        baselines = project.open_baselines(may_be_new=True, also=self.settings.path("baseline"))
        if not baselines:
            raise UsageError("--update-baseline needs --baseline PATH, or `baseline` in [tool.devlint]")
        for baseline in baselines:  # Reading has refused all else, but an empty file may be a package's `__init__.py`.
            refuse_to_overwrite("--update-baseline", baseline.path, project.paths)
        return {baseline.path: project.update_baseline(baseline) for baseline in baselines}

    def _findings(self, project: Project, rewriter: Rewriter) -> list[Finding]:
        if self.options["add_ignore"]:
            from devlint.static.driver.add_ignore import suppressions_for

            findings = rewriter.settle(lambda found: suppressions_for(found, project.checker.disk))
        elif self.writes or self.options["diff"]:
            findings = rewriter.settle(
                lambda found: [one.fix for one in found if one.fix and self.style.would_fix(one)]
            )
        else:
            return project.findings()
        if self.writes and not self.stdin_path:
            rewriter.write()
        return project.findings() if rewriter.errors else findings

    def _list(self, project: Project, rewriter: Rewriter, unmerged: list[Finding]) -> bool:
        """Print the findings, and say whether they fail the run."""
        findings = merged(unmerged)
        fixed = sum(change.fixes for change in rewriter.changes.values())
        if self.options["add_ignore"]:
            self._note(f"Added {counted(fixed, 'suppression')}.")
            fixed = 0
        if self.settings.get("statistics"):
            text = statistics(findings, self.style, self.format == "json")
        else:
            text = report.render(self.format, findings, self.style)
        is_in_doubt = not project.results or not self.style.is_complete
        if self.format in report.FOR_PEOPLE and not self.options["quiet"] and (findings or not is_in_doubt):
            text += summary(findings, self.style, fixed, project.baselined, project.coverage())
        self._output(text)
        if fixed and self.settings.get("exit-non-zero-on-fix"):
            return True
        return any(
            finding.severity == "error" or self.resolver.for_file(finding.place.path).get("fail-on") != "error"
            for finding in findings
        )

    def _diff(self, changes: dict[str, Change], findings: list[Finding]) -> bool:
        """Print what would change, and say whether that fails the run."""
        from devlint.report.diff import unified
        from devlint.static.source.edits import changed_texts

        self._output(
            "".join(
                unified(shown(path) + (f":cell {cell}" if cell else ""), before, after, self.style)
                for path, change in sorted(changes.items())
                for cell, before, after in changed_texts(path, change.before, change.after)
            )
        )
        unreadable = [finding for finding in findings if finding.code == UNREADABLE]
        write(sys.stderr, report.render("concise", unreadable, Style()))
        unsafe = sum(map(self.style._replace(unsafe_fixes=True).would_fix, findings))
        more = f" ({unsafe:,} more with `--unsafe-fixes`)" if unsafe else ""
        self._note(f"Would apply {counted(sum(change.fixes for change in changes.values()), 'fix')}{more}.")
        return bool(changes or unreadable)

    def _explain(self, project: Project) -> None:
        for file in sorted({self.resolver.for_file(path).file or "" for path in project.paths} - {""}):
            say("note", f"settings from {relative(file)}")
        for note in sorted({note for result in project.results for note in result.notes or ()}):
            say("note", f"{where(note.place)}: {note.message}")
        for place, why in sorted(project.unread_imports()):
            say("note", f"{where(place)}: this imported file was not followed: {why}")
        say("note", f"checked {counted(len(project.paths), 'file')}, {project.checker.from_cache:,} from the cache")

    def _note(self, line: str) -> None:
        if not self.options["quiet"]:
            write(sys.stderr, line + "\n")

    def _output(self, text: str) -> None:
        path = self.output_file
        with explained(f"cannot write to {path or 'standard output'}"):
            if path is None:
                write(self.stream, text)
                return
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "wb") as file:
                file.write(text.encode("utf-8", "backslashreplace"))


def _report_bug(title: str, details: str) -> None:
    say("error", f"{title}; this is a bug in devlint, please report it")
    write(sys.stderr, "".join(f"  | {harmless(line)}\n" for line in details.rstrip().split("\n")))
