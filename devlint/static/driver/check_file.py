"""Check one file: analyse it, give the diagnostics their positions and fixes, and apply the suppressions."""

from __future__ import annotations

import gc
import traceback

from devlint.report.finding import INVALID_SUPPRESSION, UNREADABLE, Finding, Place, Related
from devlint.static import analysis
from devlint.static.diagnostic import Diagnostic
from devlint.static.driver import result as results
from devlint.static.driver.cache import Cache
from devlint.static.driver.disk import Disk
from devlint.static.driver.result import FileResult
from devlint.static.driver.workspace import Broken, View, Workspace


class FileChecker:
    """Expects a deep stack, and the garbage collector switched off: it collects between files."""

    def __init__(self, overlays: dict[str, bytes], cache: Cache | None, store: Cache | None, notes: bool) -> None:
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
            return results.failed(path, traceback.format_exc(limit=-20))
        # Why a file cannot be opened may change while its content, being unknown, does not.
        if self._cache is not None and result.read.digests[path]:
            self._cache.put("result", path, results.dump(result))
        return result


def _check(path: str, view: View, with_notes: bool) -> FileResult:
    file = view.load(path)
    if isinstance(file, Broken):
        error = file.error
        place = error.place or Place(path, 0, 1, 1, 1, 1)
        unreadable = Finding(UNREADABLE, "error", error.message, place, help=error.help)
        return FileResult(path, view.read, (unreadable,), notes=())

    outcome = analysis.analyse(path, view)
    own = file.suppressions
    findings = [finding for finding in own.invalid if not own.covering(INVALID_SUPPRESSION, finding.place)]
    used: set[tuple[str, int]] = set()
    for diagnostic in outcome.diagnostics:
        finding = _placed(diagnostic, view)
        silencers = _silencers(finding, view)
        used |= silencers
        if not silencers:
            findings.append(_with_fix(finding, diagnostic, view))
    return FileResult(
        path,
        view.read,
        tuple(findings),
        tuple(own.unused({offset for where, offset in used if where == path})),
        tuple(sorted(key for key in used if key[0] != path)),
        tuple(Related(view.place(note.site), note.message) for note in outcome.notes) if with_notes else None,
    )


def _placed(diagnostic: Diagnostic, view: View) -> Finding:
    return Finding(
        diagnostic.code,
        diagnostic.severity,
        diagnostic.message,
        view.place(diagnostic.primary.site),
        diagnostic.primary.message,
        tuple(Related(view.place(label.site), label.message) for label in diagnostic.related),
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
    return finding._replace(fix=plan(diagnostic.fix, view.locator(path), view.file(path).module))
