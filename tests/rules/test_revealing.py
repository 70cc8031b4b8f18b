"""A wrong `# revealed:` mark fails its case, and the marks in the cases are true on simulated GPUs."""

import ast
import builtins

import pytest

from tests.rules.casebook import ENTRY, all_cases, read_page
from tests.rules.checking import disagreements
from tests.rules.revealing import marks, values

MARKED = [case for case in all_cases() if case.run != ["no"] and ENTRY in case.files and marks(case, ENTRY)]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("é = x.cuda()  # revealed: cuda", None),
        ("y = x.cuda()  # revealed: cpu", "revealed cuda, not cpu"),
        ("x  # revealed: cpu | cuda", "revealed cpu, not cpu | cuda"),
        ("x.cuda() if torch.cuda.is_available() else x  # revealed: cuda", "revealed cpu | cuda, not cuda"),
        ("y = 3  # revealed: cpu", "revealed nothing, not cpu"),
        ("# revealed: cpu", "no value to reveal ends on this line"),
    ],
)
def test_a_wrong_mark_fails(line, said, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"## Case\n```python\nimport torch\nx = torch.ones(1)\n{line}\n```\n", encoding="utf-8")
    (case,) = read_page(page)
    assert disagreements(case, tmp_path / "case") == ([f"page.md:5 {said}"] if said else [])


@pytest.mark.parametrize("case", MARKED, ids=lambda case: case.id)
def test_a_run_puts_values_where_the_marks_say(case, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    from tests.rules.running import failure

    claims, seen = marks(case, ENTRY), {}

    def observe(row, value):
        holders = value.parameters() if isinstance(value, torch.nn.Module) else [value]
        devices = [getattr(holder, "device", holder) for holder in holders]
        names = [str(one).removesuffix(":0") if isinstance(one, torch.device) else "nothing" for one in devices]
        seen.setdefault(row, set()).update(names)
        return value

    tree = ast.parse(case.source(ENTRY))
    for row, statement in values(tree).items():
        if row in claims:
            statement.value = ast.Call(ast.Name("observe", ast.Load()), [ast.Constant(row), statement.value], [])
    case.write(tmp_path)
    (tmp_path / ENTRY).write_text(ast.unparse(tree), encoding="utf-8")
    monkeypatch.setattr(builtins, "observe", observe, raising=False)
    failure(tmp_path, then=case.caller)
    assert seen
    for row, names in seen.items():
        assert names <= claims[row] or claims[row] & {"symbolic", "unknown"}, case.place(ENTRY, row)
