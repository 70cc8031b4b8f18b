"""Each fix is proved by running it: the program fails on simulated GPUs, and passes once `--fix` has been at it."""

import pytest

pytest.importorskip("torch")

from tests.rules.running import failure

OPENING = """\
import torch
from torch import nn

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
x = torch.ones(2, 3, device=device)
"""
STEP = "model(x).sum().backward()\noptimizer.step()\n"
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        {}

    def forward(self, x):
        {}

model = Net().to(device)
model(x)
"""

# What the fix has to write, and the program.
PROGRAMS = {
    "adagrad before the move": (
        "model.to(device)\noptimizer",
        f"model = nn.Linear(3, 1)\noptimizer = torch.optim.Adagrad(model.parameters())\nmodel.to(device)\n{STEP}",
    ),
    "state loaded before the move": (
        "model = model.to(device)\noptimizer",
        "model = nn.Linear(3, 1).to(device)\noptimizer = torch.optim.Adam(model.parameters())\n"
        f"{STEP}torch.save(optimizer.state_dict(), 'o.pt')\n"
        "model = nn.Linear(3, 1)\noptimizer = torch.optim.Adam(model.parameters())\n"
        f"optimizer.load_state_dict(torch.load('o.pt', map_location='cpu'))\nmodel = model.to(device)\n{STEP}",
    ),
    "factory in a script": ("zeros(3, device=", "print(x + torch.zeros(3))\n"),
    "factory in forward": ("arange(3, device=", NET.format("pass", "return self.linear(x) + torch.arange(3)")),
    "noise in the shape of an input": (
        "randn(v.shape, device=v.device)",
        "class Noisy(nn.Module):\n    def forward(self, v):\n        return v + torch.randn(v.shape)\n\nNoisy()(x)\n",
    ),
    "factory in a helper": ("eye(3, device=", "def project(v):\n    return v @ torch.eye(3)\n\nproject(x)\n"),
    "legacy constructor": ("3]).to(", NET.format("pass", "return self.linear(x) * torch.FloatTensor([1, 2, 3])")),
    "buffer": ("persistent=False", NET.format("self.scale = torch.ones(3)", "return self.linear(x) * self.scale")),
    "list of layers": (
        "nn.ModuleList([",
        NET.format("self.layers = [nn.Linear(3, 3) for _ in range(2)]", "return [layer(x) for layer in self.layers]"),
    ),
    "list that is appended to": (
        "nn.ModuleList()",
        NET.format("self.layers = []\n        self.layers.append(nn.Linear(3, 3))", "return self.layers[0](x)"),
    ),
    "dict of layers": (
        "nn.ModuleDict({",
        NET.format("self.heads = {'a': nn.Linear(3, 1)}", "return self.heads['a'](x)"),
    ),
    "dropped move": ("y = y.to(device)", "y = torch.ones(3)\ny.to(device)\nprint(x + y)\n"),
    "dropped moves in a row": (
        "y, z = y.to(device)",
        "y, z = torch.ones(3), torch.ones(3)\ny.to(device), z.to(device)\nprint(x + y + z)\n",
    ),
    "draw from a CPU generator": ("=g).to(", "g = torch.Generator()\nprint(x + torch.rand(3, generator=g))\n"),
    "two models moved together": (
        "other.cuda()\noptimizer",
        "model, other = nn.Linear(3, 1), nn.Linear(3, 1)\noptimizer = torch.optim.Adagrad(model.parameters())\n"
        f"if torch.cuda.is_available():\n    model.cuda()\n    other.cuda()\n{STEP}",
    ),
    "numpy": ("(x + 1).cpu().numpy()", "print((x + 1).numpy())\n"),
    "implicit numpy": ("np.asarray(x.cpu())", "import numpy as np\nprint(np.asarray(x))\n"),
}


def fix(work, text):
    work.write("main.py", OPENING + text)
    result = work.check("--fix", "--unsafe-fixes")
    assert result.exit_code == 0, result.output
    return work.read("main.py")


@pytest.mark.parametrize(("written", "text"), PROGRAMS.values(), ids=PROGRAMS)
def test_the_program_fails_until_it_is_fixed(work, written, text):
    work.write("main.py", OPENING + text)
    assert failure(work.root)
    assert written in fix(work, text)
    assert failure(work.root) is None
    assert failure(work.root, gpus=0) is None


def test_a_gpu_checkpoint_loads_on_a_laptop_once_fixed(work):
    work.write("save.py", OPENING + "torch.save(x, 'x.pt')\n")
    work.write("main.py", OPENING + "print(torch.load('x.pt'))\n")
    assert failure(work.root, entry="save.py") is None
    assert failure(work.root, gpus=0)
    assert "weights_only" not in fix(work, "print(torch.load('x.pt'))\n")
    assert failure(work.root, gpus=0) is None


def test_a_saved_wrapper_has_no_fix_because_whatever_loads_it_would_break(work):
    work.write("main.py", OPENING + "torch.save(nn.DataParallel(nn.Linear(3, 1)).to(device), 'm.pt')\n")
    assert [(finding["code"], finding["fix"]) for finding in work.findings()] == [("DVL003", None)]


@pytest.mark.parametrize(
    ("text", "applicability"),
    [
        ("LOAD", "safe"),
        ("import contextlib\nwith contextlib.suppress(RuntimeError):\n    LOAD", "unsafe"),
        ("def load():\n    LOAD\ndef start():\n    load()\ntry:\n    start()\nexcept Exception:\n    pass", "unsafe"),
    ],
)
def test_a_fix_is_not_safe_where_the_failure_may_be_caught(work, text, applicability):
    work.write("main.py", OPENING + text.replace("LOAD", "nn.Linear(3, 1).load_state_dict(torch.load('w.pt'))"))
    assert [finding["fix"]["applicability"] for finding in work.findings()] == [applicability]


def test_no_buffer_is_registered_where_an_importer_distributes_the_model(work):
    work.write("nets.py", OPENING + PROGRAMS["buffer"][1])
    work.write("train.py", "from nets import Net\nfrom torch.nn.parallel import DistributedDataParallel\n")
    assert [(finding["code"], finding["fix"]) for finding in work.findings()] == [("DVL013", None)]


def test_a_registered_buffer_leaves_the_state_dict_as_it_was(work):
    fix(work, PROGRAMS["buffer"][1])
    assert failure(work.root, then="assert list(model.state_dict()) == ['linear.weight', 'linear.bias']") is None
