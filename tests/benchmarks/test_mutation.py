"""The mutation benchmark removes what it says, and sees findings that appear in other files."""

import ast
from pathlib import Path

import pytest

from benchmarks import mutation


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("y = x.to(device).float()", ["y = x.float()"]),
        ("y = 'é', (a + b).cuda(0).cpu()", ["y = 'é', (a + b).cpu()", "y = 'é', (a + b).cuda(0)"]),
        ("y = x.to(\n    device=d,\n).float()\nz = 1", ["y = x.float()\nz = 1"]),
        ("y = zeros(3, device=d, dtype=t)", ["y = zeros(3, dtype=t)"]),
        ("y = zeros(3, device=f(\n))\nz = 1", ["y = zeros(3)\nz = 1"]),
        ("y = x.to(torch.float16), x.to(dtype), torch.cuda.is_available()", []),
    ],
)
def test_mutants(source, expected):
    found = [mutant.source for mutant in sorted(mutation.mutants(Path("a.py"), source.encode()))]
    assert [ast.dump(ast.parse(text)) for text in found] == [ast.dump(ast.parse(text)) for text in expected]
    assert all(text.count(b"\n") == source.count("\n") for text in found)


def test_a_buffer_becomes_a_plain_attribute():
    source = b"self.register_buffer(\n  'a', f(), persistent=False)\nm.register_buffer(name, 1)\n"
    assert [mutant.source for mutant in mutation.buffer_mutants(Path("a.py"), source)] == [
        b"self.a = f()\n\nm.register_buffer(name, 1)\n",
        b"self.register_buffer(\n  'a', f(), persistent=False)\nsetattr(m, name, 1)\n",
    ]


def test_a_finding_in_an_importer_counts(tmp_path):
    helper = "def place(x):\n    x.cpu().sum().item()\n    return x.cuda()\n"
    (tmp_path / "helper.py").write_text(helper)
    (tmp_path / "main.py").write_text(
        "import torch\nfrom helper import place\ntorch.ones(2, device='cuda') + place(torch.ones(2))\n"
    )
    assert {mutant.name: bool(codes) for mutant, codes in mutation.run(tmp_path)} == {
        "helper.py:2:6:cpu": False,
        "helper.py:3:13:cuda": True,
        "main.py:3:15:device": True,
    }
    assert (tmp_path / "helper.py").read_text() == helper
