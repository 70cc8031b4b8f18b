"""Check one file: analyse it, give the diagnostics their positions and fixes, and apply the suppressions."""

from __future__ import annotations

import gc
import traceback
from collections.abc import Callable, Iterable
from typing import Any

from devlint.report.finding import INVALID_SUPPRESSION, UNREADABLE, Finding, Related
from devlint.static import analysis
from devlint.static.diagnostic import Diagnostic, GpuDefault, Label, Unfollowed
from devlint.static.driver.cache import Cache
from devlint.static.driver.deep import run_deep
from devlint.static.driver.disk import Dependencies, Disk
from devlint.static.driver.result import RESULTS, FileResult, failed
from devlint.static.driver.workspace import Broken, View, Workspace

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # A small project ends before it has made as many.


def check_files(
    paths: Iterable[str],
    on_result: Callable[[FileResult], None],
    workspace: Workspace,
    cache: Cache | None,
    notes: bool,
    given: GpuDefault,
) -> None:
    """Check these in turn, in this process."""

    def check(path: str) -> FileResult:
        if workspace.trim():
            gc.collect()
        elif gc.get_count()[0] > _OBJECTS_BETWEEN_COLLECTIONS:
            gc.collect(0)  # Only what is new is examined, so the IR in memory is walked once and not again and again.
        try:
            # A store that lasts only for this run is of use only for the files that others import.
            result = _check(path, View(workspace, not_to_store=None if cache else path), notes, given)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in libcst's native parser is not an Exception.
            return failed(path, traceback.format_exc(limit=-20))
        # Why a file cannot be opened may change while its content, being unknown, does not.
        if cache is not None and result.read.digests[path]:
            cache.put("given" if given else "result", path, RESULTS.dump(result), given, _origins(result.read))
        made, workspace.new_shared = workspace.new_shared, []
        for name, key, read in made:
            if cache is not None:
                cache.put("shared", name, RESULTS.dump(read), key, _origins(read))
        return result._replace(new_shared=tuple((key, read) for _, key, read in made))

    def check_all() -> None:
        for path in paths:
            on_result(check(path))

    run_deep(check_all)


def check_files_anew(
    paths: Iterable[str],
    on_result: Callable[[FileResult], None],
    overlays: dict[str, bytes | None],
    store: Cache | None,
    **options: Any,
) -> None:
    """The same in a worker, which reads the files for itself."""
    check_files(paths, on_result, Workspace(Disk(overlays), store), **options)


def _origins(read: Dependencies) -> list[str]:
    return [name for name, content in read.digests.items() if content]


def _check(path: str, view: View, with_notes: bool, given: GpuDefault) -> FileResult:
    file = view.load(path)
    if isinstance(file, Broken):
        unreadable = Finding(UNREADABLE, "error", file.error.message, file.place(path), help=file.error.help)
        return FileResult(path, view.read, (unreadable,), notes=())

    source, own = file.source, file.suppressions
    findings = [finding for finding in own.invalid if not own.covering(INVALID_SUPPRESSION, finding.place)]
    used: set[tuple[str, int]] = set()
    notes: list[Related] = []
    unfollowed: list[Unfollowed] = []
    gpu_default: GpuDefault = ""
    unchecked = [
        Related(source.place(source.row_starts[row], source.row_starts[row]), why) for row, why in source.unchecked
    ]
    for program in view.programs(file):
        outcome = analysis.analyse(program, view, given)
        for diagnostic in outcome.diagnostics:
            finding = _placed(diagnostic, view)
            silencers = _silencers(finding, view)
            used |= silencers
            if not silencers:
                findings.append(_with_fix(finding, diagnostic, view))
        notes += _related(outcome.notes, view) if with_notes else ()
        gpu_default = gpu_default or outcome.gpu_default
        unfollowed += outcome.unfollowed
        unchecked += _related(outcome.gave_up, view)

    def scoped(finding: Finding) -> Finding:
        return finding._replace(scope=source.scope(finding.place))

    unused = own.unused({offset for where, offset in used if where == path})
    return FileResult(
        path,
        view.read,
        tuple(map(scoped, findings)),
        tuple(item._replace(finding=scoped(item.finding)) for item in unused),
        tuple(sorted(key for key in used if key[0] != path)),
        tuple(notes) if with_notes else None,
        tuple(sorted(unchecked)),
        unfollowed.count("call"),
        unfollowed.count("model"),
        tuple(Related(one.place(name), one.error.message) for name, one in view.broken.items()),
        gpu_default,
    )


def _related(labels: tuple[Label, ...], view: View) -> tuple[Related, ...]:
    return tuple(Related(view.place(label.site), label.message) for label in labels)


def _placed(diagnostic: Diagnostic, view: View) -> Finding:
    return Finding(
        diagnostic.code,
        diagnostic.severity,
        diagnostic.message,
        view.place(diagnostic.primary.site),
        diagnostic.primary.message,
        _related(diagnostic.related, view),
        diagnostic.help,
        view.place(diagnostic.cause),
    )


def _silencers(finding: Finding, view: View) -> set[tuple[str, int]]:
    places = {finding.place, finding.cause or finding.place, *(related.place for related in finding.related[:1])}
    return {
        (place.path, item.span[0])
        for place in places
        for item in view.file(place.path).suppressions.covering(finding.code, place)
    }


def _with_fix(finding: Finding, diagnostic: Diagnostic, view: View) -> Finding:
    if diagnostic.fix is None:
        return finding
    from devlint.static.fixes import plan  # Most runs have nothing to fix.

    path = diagnostic.fix.site.path
    locator, module = view.locator(path), view.module(path)
    return finding._replace(fix=plan(diagnostic.fix, locator, module) if module else None)
