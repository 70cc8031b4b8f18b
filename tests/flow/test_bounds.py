"""Code that would take an unbounded analysis for ever. Work is counted in statements run, never in seconds."""

import libcst
import pytest

from devlint.static.analysis import analyse
from devlint.static.interpreter import statements
from devlint.static.source.lower import lower

HEAD = "import argparse, torch\nargs = argparse.ArgumentParser().parse_args()\n"
BUG = "torch.ones(2).cuda() + torch.ones(2)\n"


class Files:
    def __init__(self, **texts):
        self.modules = {f"/project/{name}.py": lower(libcst.parse_module(text)) for name, text in texts.items()}

    def module(self, path):
        return self.modules.get(path)

    def is_file(self, path):
        return path in self.modules

    def is_dir(self, path):
        return path == "/project"

    def target(self, path):
        return path


def codes(**texts):
    return [found.code for found in analyse("/project/main.py", Files(**texts)).diagnostics]


def chain(length, calls):
    body = " + ".join(["f{next}(x)"] * calls)
    steps = [f"def f{at}(x):\n    return {body.format(next=at + 1)}\n" for at in range(length)]
    return "".join(steps) + f"def f{length}(x):\n    return x\nf0(torch.ones(2))\n"


def nested_loops(depth):
    loops = "".join(f"{'    ' * at}for i{at} in range(args.n):\n" for at in range(depth))
    return f"x = torch.ones(2)\n{loops}{'    ' * depth}x = x.cuda() if i0 else x.cpu()\n"


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(chain(14, 4), id="calls that multiply"),
        pytest.param(nested_loops(18), id="nested loops"),
        pytest.param("def f(x):\n    return f([x, x]) or f(x)\nf(torch.ones(2))\n", id="endless recursion"),
        pytest.param("a = []\na.append(a)\ntorch.save(a, 'f')\nunknown(a)\ntorch.cat(a)\n", id="a list in itself"),
        pytest.param("net = torch.nn.Module()\nnet.me = net\nnet.cuda()\nnet.state_dict()\n", id="a module in itself"),
        pytest.param("class A: pass\nclass B(A): pass\nclass A(B): pass\nA().f()\n", id="rebound bases"),
        pytest.param("n = 2\n" + "n = n * n\n" * 60 + "s = 'a'\n" + "s = s + s\n" * 60, id="constants that double"),
        pytest.param(
            "v = 0\n" + "".join(f"if args.a{at} != args.b{at * 7 % 80}:\n    v = not v\n" for at in range(80)),
            id="a parity of many options",
        ),
    ],
)
def test_the_bug_after_it_is_still_found(code):
    assert codes(main=HEAD + code + BUG) == ["DVL011"]


def test_files_that_import_each_other():
    first = "from second import *\nfrom second import a as b\n"
    second = "from first import *\nfrom first import b as a\n"
    assert codes(main=HEAD + "from first import b, c\nb(c)\n" + BUG, first=first, second=second) == ["DVL011"]


def test_work_grows_in_step_with_the_file(monkeypatch):
    helper = "import torch\ndef build(x):\n" + "    x = torch.relu(x)\n" * 100 + "    return x\n"
    run, counts = statements.run, []

    def counting(machine, block):
        counts[-1] += len(block)
        run(machine, block)

    monkeypatch.setattr(statements, "run", counting)
    for functions in (40, 400):
        counts.append(0)
        text = "".join(f"def f{at}(x):\n    return build(x.cuda())\n" for at in range(functions))
        codes(main="from helper import build\n" + text, helper=helper)
    assert counts[1] <= 11 * counts[0]


def test_verbose_notes_say_where_a_model_was_lost():
    files = Files(main="import torch, mystery\nnet = torch.nn.Linear(2, 2)\nmystery.prepare(net)\n")
    assert [note.message.partition(":")[0] for note in analyse("/project/main.py", files).notes] == [
        "lost track of a model"
    ]


def test_giving_up_is_told_apart_from_the_notes():
    tests = [f"if args.a{at}: print(1)" for at in range(20)]
    tests += [f"if args.a{at} and args.b{at}: return" for at in range(20)]
    text = HEAD + "def main():\n" + "".join(f"    {line}\n" for line in tests) + f"    {BUG}main()\n"
    outcome = analyse("/project/main.py", Files(main=text))
    assert [label.message for label in outcome.gave_up] == ["this code is too complex to follow to its end"]
    assert not outcome.notes
