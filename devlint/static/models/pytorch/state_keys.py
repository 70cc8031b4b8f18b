"""What a program does to the keys of a state dict: whether it may rename them, and what it looks them up in."""

from __future__ import annotations

from collections.abc import Sequence

from devlint.knowledge.state_dicts import WRAPPER_PREFIXES
from devlint.static.diagnostic import Site
from devlint.static.interpreter.heap import PLAIN, REST, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import Value, alternatives, among, is_constant
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import EarlierFile, KeysRenamed, WeightsLoaded
from devlint.static.trace.evidence import about
from devlint.static.trace.values import Marker, StateDict, Tensor

# With a state dict, in the process.
_REPLACED = Slot(False)  # A value was stored in it.
_LISTED = Slot(None)  # The program has listed its keys, and may have adapted the model to them.
_EDITED = Slot(None)  # They may have changed.


def source_of(value: Value) -> EarlierFile | None:
    """The file that a value was read from, whole or by one key, if this run did not write that file."""
    if not isinstance(value, Unknown):
        return None
    whole = value if about(value).read_from or len(value.parents) != 1 or not value.name else value.parents[0]
    file = about(whole).read_from
    return file and EarlierFile(file[0], None if whole is value else value.name, whole)


def is_from_file(value: Value) -> bool:
    if isinstance(value, StateDict):
        return any(one.origin.how == "loaded" for seen in value.tensors for one in among(seen, Tensor))
    return source_of(value) is not None


def _is_state(value: Value) -> bool:
    return isinstance(value, StateDict) or source_of(value) is not None


def note_listed(m: Machine, state: Value) -> None:
    if _is_state(state):
        m.set(m.process, (_LISTED, state), True)


def note_edited(m: Machine, state: Value) -> None:
    if _is_state(state):
        m.set(m.process, (_EDITED, state), True)


def note_replaced(m: Machine, state: StateDict) -> None:
    note_edited(m, state)
    m.set(m.process, (_REPLACED, state), True)


def values_of(m: Machine, state: StateDict) -> tuple[Value, ...]:
    """Keys are not told apart, so once a value has been replaced, none is known to be with the weights."""
    return (Unknown(),) if m.process.cells.get((_REPLACED, state)) else state.tensors


def is_untouched(m: Machine, state: Value, listed_too: bool = True) -> bool:
    """Whether nothing can have allowed for a prefix of its keys."""
    earlier, slots = source_of(state), (_EDITED, _LISTED) if listed_too else (_EDITED,)
    for one in (state, earlier.whole) if earlier else (state,):
        if (isinstance(one, Unknown) and one.cells) or any((slot, one) in m.process.cells for slot in slots):
            return False
    return True


def key_of(state: Value) -> Unknown:
    """Any key of a dict."""
    key = Unknown(role=PLAIN)
    if _is_state(state):
        about(key).key_of = state
    return key


def _owner(key: Value) -> Value:
    return about(key).key_of if isinstance(key, Unknown) and key.notes is not None else None


def note_examined(m: Machine, key: Value, texts: Sequence[Value] | None = None) -> None:
    """A key is taken apart or added to. If it is only tested for these texts, that matters where one is a prefix."""
    if (state := _owner(key)) is None:
        return
    if texts is None or not all(isinstance(text, str) and not _is_prefix(text) for text in texts):
        m.emit(KeysRenamed(state), even_if_expected=True)


def _is_prefix(text: str) -> bool:
    return any(prefix.strip("_") in text for prefix in WRAPPER_PREFIXES)


def note_joined(m: Machine, parts: Sequence[Value]) -> None:
    if isinstance(parts[0], Unknown) or (isinstance(parts[0], str) and parts[0].endswith(".")):
        for part in parts[1:]:
            note_examined(m, part)


@models("re.*")
def _match(m: Machine, call: Call) -> Value:
    for value in call.args:
        note_examined(m, value)
    return Unknown()


def note_loaded_whole(m: Machine, state: Value) -> None:
    """Then a look at its keys was only to choose how."""
    for _, one in alternatives(state):
        if is_from_file(one):
            m.emit(KeysRenamed(one), even_if_expected=True)


def whole_of(m: Machine, value: Value) -> Value:
    """The state dict whose keys a dict, a list or a view holds some of, as they were."""

    def find(one: Value) -> Value:
        if isinstance(one, Table) and one.made_of is not None and one.cells == {REST: one.made_of[1]}:
            one = m.map(one.made_of[0], _owner)
        elif isinstance(one, Seq) and len(one.contents[0]) == 1:
            one = m.map(one.values()[0], _owner)
        return m.map(one, lambda state: state if _is_state(state) and is_untouched(m, state, False) else None)

    return m.map(value, find)


def note_lookup(m: Machine, key: Value, container: Value, site: Site) -> None:
    """`key in container`, or the like."""
    if isinstance(key, str):
        for _, one in alternatives(container):
            note_examined(m, one, [key])
    elif not is_constant(key) and (target := whole_of(m, container)) is not None:
        whole = whole_of(m, m.seq([key]))
        note_matched(m, whole, target, site)
        if whole is None:  # This may be a renamed key, tried after the original.
            for _, state in alternatives(target):
                m.emit(KeysRenamed(state), even_if_expected=True)


def note_matched(m: Machine, one: Value, other: Value, site: Site) -> None:
    """The keys of one state dict are matched with those of another, as a load would."""
    if one is None:
        return
    saved, own = (other, one) if any(is_from_file(state) for _, state in alternatives(other)) else (one, other)
    prefix = m.map(own, _prefix_of)
    state = m.map(saved, lambda state: state if isinstance(state, StateDict) else None)
    if prefix is not None:
        compared = tuple(state for value in (saved, own) for _, state in alternatives(value) if state is not None)
        m.emit(WeightsLoaded(point(m, site), prefix, state, False, None, source_of(saved), compared))


def _prefix_of(state: Value) -> Value:
    return Marker(state.prefix, state.site) if isinstance(state, StateDict) and state.prefix is not None else None
