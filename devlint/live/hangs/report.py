"""A hang as a finding: each rank's line, what it waits for, and the branch or loop that the others are not in."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from devlint.live import frames
from devlint.live.findings import Event, Finding
from devlint.live.frames import Place
from devlint.live.hangs.judge import Hang, Stuck
from devlint.live.hangs.log import Leave

CODE = "DVL039"
_MOST_CALLERS = 2
_SAME_CALLS = "make the same calls in the same order on every rank, and give every rank as many batches"
_SAME_TERMS = "give the call the same sizes, dtype, root and reduction on every rank: pad, or send the sizes first"
_SAME_ORDER = "use groups in one order on every rank, and pair each send with a receive, as batch_isend_irecv() does"


class _Row(NamedTuple):
    """What one or more ranks do. `{one|many}` is the wording that fits their number."""

    doing: str
    stack: tuple[Place, ...]
    is_past: bool = False


def finding_for(hang: Hang) -> Finding:
    rows = [(each.call.rank, _Row(_doing(each, hang), (each.wait or each.call).stack)) for each in hang.stuck]
    trail = _events([*rows, *((leave.rank, _leaving(leave)) for leave in hang.gone)])
    trail += _events((call.rank, _Row(f"earlier paired {call.terms.kind} here", call.stack)) for call in hang.drift)
    summary, advice = _summary(hang)
    root = repr((CODE, sorted({place for _, row in rows for place in row.stack[:1]})))
    for call in (each.call for each in hang.stuck if each.call.handling):
        summary += f". Rank {call.rank} got there while handling {call.handling}"
    return Finding(CODE, summary, advice, trail=trail, rank=None, root=root)


def _summary(hang: Hang) -> tuple[str, str]:
    calls = [each.call for each in hang.stuck]
    ranks = _ranks(call.rank for call in calls)
    if hang.kind == "absence":
        gone = _ranks(leave.rank for leave in hang.gone)
        return f"the job hangs: {gone} left without joining {calls[0].terms.kind}", _SAME_CALLS
    if hang.kind == "cycle":
        is_mixed = len({call.group.is_gloo for call in calls}) > 1  # NCCL may only queue its call, and let Gloo's run.
        hangs = "may hang" if is_mixed or any(call.may_return_early for call in calls) else "hangs"
        return f"the job {hangs}: {ranks} wait for each other", _SAME_ORDER
    if len({call.terms.kind for call in calls}) > 1:
        return f"the job hangs: {ranks} are in different collectives", _SAME_CALLS
    advice = _SAME_TERMS if calls[0].route or len({call.stack for call in calls}) == 1 else _SAME_CALLS
    return f"the job hangs or gets wrong values: {ranks} disagree on {calls[0].terms.kind}", advice


def _doing(stuck: Stuck, hang: Hang) -> str:
    call = stuck.call
    group = "" if call.group.name == "0" else f" in the group of {_ranks(call.group.ranks)}"
    if hang.kind == "disagreement":
        return f"{{calls|call}} {call.words}{group}"
    return f"{{waits|wait}} for {_ranks(stuck.absent)} in {call.words}{group}"


def _leaving(leave: Leave) -> _Row:
    is_past = leave.how == "ended"
    return _Row("ended, after a last call at" if is_past else leave.how, leave.stack, is_past)


def _events(rows: Iterable[tuple[int, _Row]]) -> list[Event]:
    ranks_by_row: dict[_Row, list[int]] = {}
    for rank, row in rows:
        ranks_by_row.setdefault(row, []).append(rank)
    blocks = {row: list(_blocks_around(row)) for row in ranks_by_row}
    events = []
    for row, ranks in ranks_by_row.items():
        doing = re.sub(r"\{(\w+)\|(\w+)\}", r"\1" if len(ranks) == 1 else r"\2", row.doing)
        events.append(Event(f"{_ranks(ranks)} {doing}", row.stack[0] if row.stack else Place("<unknown>", 0)))
        own = (block for block in blocks[row] if not all(block in others for others in blocks.values()))
        events += [header for header, _ in own if not row.is_past and header.place not in row.stack][:1]
        events += [Event("  called from", place) for place in row.stack[1 : 1 + _MOST_CALLERS]]
    return events


def _blocks_around(row: _Row) -> Iterator[tuple[Event, bool]]:
    """Innermost first, each with whether the line is in its `else`. A rank that has ended has left its loops."""
    for place in row.stack:
        for node in reversed(frames.statements_at(place)):
            if not isinstance(node, ast.If | ast.For | ast.While) or place.line < node.body[0].lineno:
                continue
            if isinstance(node, ast.If) or not row.is_past:
                label = "  in a branch of" if isinstance(node, ast.If) else "  in the loop"
                yield Event(label, Place(place.filename, node.lineno)), place.line > (node.body[-1].end_lineno or 0)


def _ranks(ranks: Iterable[int]) -> str:
    *most, last = map(str, sorted(ranks))
    return f"ranks {', '.join(most)} and {last}" if most else f"rank {last}"
