"""Check one file: analyse it, give the diagnostics their positions and fixes, and apply the suppressions."""

from __future__ import annotations

import gc
import os
import re
import traceback

from devlint.report.finding import INVALID_SUPPRESSION, UNREADABLE, Finding, Place, Related
from devlint.static import analysis
from devlint.static.diagnostic import Diagnostic, Label
from devlint.static.driver.cache import Cache
from devlint.static.driver.disk import Disk
from devlint.static.driver.result import RESULTS, FileResult, failed
from devlint.static.driver.workspace import Broken, View, Workspace
from devlint.static.source.file import Source

_IMPORT = re.compile(r"\b(?:from|import)\b(?:\([^)]*\)|\\\n|.)*")


class FileChecker:
    """Expects to be under `run_deep`. It collects garbage between files."""

    def __init__(
        self, overlays: dict[str, bytes | None], cache: Cache | None, store: Cache | None, notes: bool
    ) -> None:
        self._workspace = Workspace(Disk(overlays), store)
        self._cache = cache
        self._notes = notes

    def check(self, path: str) -> FileResult:
        # Only what is new since the last file is examined, so the IR in memory is walked once and not again and again.
        gc.collect(2 if self._workspace.trim() else 0)
        try:
            # A store that lasts only for this run is of use only for the files that others import.
            view = View(self._workspace, not_to_store=None if self._cache else path)
            result = _check(path, view, self._notes)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in libcst's native parser is not an Exception.
            return failed(path, traceback.format_exc(limit=-20))
        # Why a file cannot be opened may change while its content, being unknown, does not.
        if self._cache is not None and result.read.digests[path]:
            imports = [name for name, content in result.read.digests.items() if content]
            self._cache.put("result", path, RESULTS.dump(result), imports=imports)
        return result


def _check(path: str, view: View, with_notes: bool) -> FileResult:
    file = view.load(path)
    if isinstance(file, Broken):
        error = file.error
        place = error.place or Place(path, 0, 1, 1, 1, 1)
        unreadable = Finding(UNREADABLE, "error", error.message, place, help=error.help)
        return FileResult(path, view.read, (unreadable,), notes=())

    source, own = file.source, file.suppressions
    findings = [finding for finding in own.invalid if not own.covering(INVALID_SUPPRESSION, finding.place)]
    used: set[tuple[str, int]] = set()
    notes: list[Related] = []
    unchecked = [
        Related(source.place(source.row_starts[row], source.row_starts[row]), why) for row, why in source.unchecked
    ]
    for program in view.programs(file):
        outcome = analysis.analyse(program, view)
        for diagnostic in outcome.diagnostics:
            finding = _placed(diagnostic, view)
            silencers = _silencers(finding, view)
            used |= silencers
            if not silencers:
                findings.append(_with_fix(finding, diagnostic, view))
        notes += _related(outcome.notes, view) if with_notes else ()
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
    fix = module and plan(diagnostic.fix, locator, module)
    # A fix is proved within its module, and other cells may use the names of one that `%%writefile` makes.
    if fix and fix.private and path != locator.source.path and _is_imported(path, locator.source):
        return finding
    return finding._replace(fix=fix or None)


def _is_imported(path: str, source: Source) -> bool:
    name = os.path.basename(path.removesuffix(".py").removesuffix(os.sep + "__init__"))
    return name in re.findall(r"\w+", " ".join(_IMPORT.findall(source.scan.code)))
