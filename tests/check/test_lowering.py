"""The IR that syntax becomes, and the way from its ids back to the text."""

import libcst as cst
import pytest
from libcst.metadata import MetadataWrapper, PositionProvider

from devlint.static import ir
from devlint.static.driver.workspace import IR
from devlint.static.fixes.outline import walk
from devlint.static.source.file import Source
from devlint.static.source.lower import lower, nodes_by_id
from devlint.static.source.parse import parse
from devlint.static.source.positions import Locator

EVERYTHING = '''\
"""Docstring."""
import a.b as c, d
from ..e import (f as g,
    h)  # "not a string
lazy import json
type Pair[T = int] = tuple[T, T]
x: int = -1; y = z = 0x1F, 1.5, 2j, b"#", ..., None
x @= y[1:2, ::3, *z][0,]
@decorate(1,
          2)
@other
async def run[T](a, /, b: "T" = 1, *rest, c, **more) -> None:
    global x
    async with open(a) as (p, q), lock: await p
    async for item in (yield):
        if 0 < item <= f(3) < 9: continue
        elif not item: break
        else:
            del item, a.b
    else: pass
    try: raise Error from None
    except* (A, B) as error: return lambda k=1: (n := k) or [*k for k in n if k]
    finally:
        assert x, "why"
class Net(Base, *mixins, metaclass=Meta):
\tdef forward(self): yield from {**a, 1: {2}}
while x \\
        and y:
    try:
        print(f"{x!r:>{w}} {{ {d["k"]} {
            y  # comment }
        }" "\\N{BULLET}", t"{x}", rf'\\{x}' if y else """
#""")
    except A, B:
        pass
match = case = 1
match command:
    case [first, *rest] if first: go()
    case [a]: a()
    case {"k": 1, **others} | Point(x=0) as found:
        é = {k: v for k, v in found}, {**d for d in found}
    case _: pass
'''


def lowered(text):
    return lower(parse(Source("a.py", text)))


def shape(node):
    """A node without its ids."""
    if hasattr(node, "_fields"):
        return (type(node).__name__, *(shape(value) for name, value in node._asdict().items() if name != "id"))
    return [shape(item) for item in node] if isinstance(node, tuple) else node


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-3", -3),
        ("1_0.5", 10.5),
        ("0o17", 15),
        (r"'a\tb\d'", "a\tb\\d"),
        (r"R'a\t'", "a\\t"),
        ("'a' \"b\" '''c'''", "abc"),
        ("''", ""),
        ("True", True),
    ],
)
def test_literals_become_their_values(text, value):
    assert shape(lowered(f"x = {text}").body[0].value) == ("Const", value)


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("a < b <= c", "a < b and b <= c"),
        ("await (f(x))", "f(x)"),
        ("x[a, b]", "x[(a, b)]"),
        ("\ufb01le = 1", "file = 1"),
        ("lazy from a import b", "from a import b"),
        ("def f():\n    'doc'\n    pass", "def f(): pass"),
        ("if a: b\nelif c: d", "if a:\n  b\nelse:\n  if c: d"),
        ("f'cuda:' f'{n}'", "f'cuda:{n}'"),
    ],
)
def test_spellings_of_one_thing_are_lowered_alike(text, same_as):
    assert shape(lowered(text)) == shape(lowered(same_as))


def test_match_becomes_a_chain_of_ifs():
    chain = "s = k\nif s == 'a' or s is None: f()\nelif isinstance(s, T): g()\nelse:\n other = s"
    text = "match k:\n case 'a' | None: f()\n case T(): g()\n case other: pass"
    assert repr(shape(lowered(text))) == repr(shape(lowered(chain))).replace("'s'", "'<match>'")


def test_a_function_knows_what_it_binds():
    text = """
def f(a, *b):
    global g
    nonlocal n
    import os.path
    g = n = c, [d, *e] = [(w := i) for i in a]
    for j in a.k:
        with j as m: a.attr = 1
    class K: inner = 1
    def h(p=(q := 1)): r = yield
"""
    function = lowered(text).body[0]
    assert function.local_names == {"os", *"abcdewjmKhq"}
    assert (function.global_names, function.nonlocal_names, function.is_generator) == ({"g"}, {"n"}, False)
    assert function.body[-1].is_generator


def test_ids_are_unique_and_repeatable():
    ids = [node.id for node in walk(lowered(EVERYTHING)) if hasattr(node, "id")]
    assert len(ids) == len(set(ids)) > 150
    assert lowered(EVERYTHING) == lowered(EVERYTHING)


def test_positions_are_those_that_libcst_gives_for_the_whole_file():
    source = Source("a.py", EVERYTHING)
    tree = parse(source)
    ranges = MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)
    locator = Locator(source)
    for node_id, node in nodes_by_id(tree).items():
        place, expected = source.place(*locator.span(node_id)), ranges[node]
        assert (place.row, place.column - 1) == (expected.start.line, expected.start.column)
        if not isinstance(node, cst.BaseCompoundStatement | cst.MatchCase):
            assert (place.end_row, place.end_column - 1) == (expected.end.line, expected.end.column)


def test_a_compound_statement_is_its_header_and_a_definition_its_name():
    source = Source("a.py", "@d\ndef f():\n    if (a and\n        b):  # why\n        for x in y: g(x)\n")
    statements = [node for node in walk(lower(parse(source))) if isinstance(node, ir.FunctionDef | ir.If | ir.For)]
    texts = [source.text[slice(*Locator(source).span(node.id))] for node in statements]
    assert texts == ["f", "if (a and\n        b):", "for x in y:"]


def test_stored_ir_comes_back_the_same():
    module = lowered(EVERYTHING + "x = 1e999, '\\ud800'\n")
    restored = IR.load(IR.dump(module))
    assert restored == module
    assert shape(restored) == shape(module)
