"""Generate small PyTorch scripts from a seed.

Every matrix is 4x4 and detached, so any operation fits any operands, and only devices can make a program fail.
Statements keep everything on `device`, except for an occasional slip. A slip may be harmless, or be repaired later,
or matter under only some options: the simulator decides that, not the generator.
"""

import itertools
import random
import re
import textwrap

OPTIONS = {
    "first": ('action="store_true"', [[], ["--first"]]),
    "second": ('action="store_true"', [[], ["--second"]]),
    "cuda": ('action="store_true"', [[], ["--cuda"]]),
    "device": ('default="cpu"', [[], ["--device", "cuda"], ["--device", "cuda:1"]]),
}

_DEVICE_CHOICES = [
    'device = torch.device("cuda" if torch.cuda.is_available() else "cpu")',
    'device = "cuda:0" if torch.cuda.is_available() else "cpu"',
    'device = torch.device("cuda" if args.cuda and torch.cuda.is_available() else "cpu")',
    'if args.cuda:\n    device = "cuda"\nelse:\n    device = "cpu"',
    "device = torch.device(args.device)",
    'device = torch.device("cuda")',
]
_SECOND_GPU = 'other = torch.device("cuda:1" if torch.cuda.device_count() > 1 else "cpu")'
_CONDITIONS = [
    "args.first",
    "not args.first",
    "args.second",
    "args.first and args.second",
    "args.first or not args.second",
    "torch.cuda.is_available()",
    'torch.device(device).type == "cuda"',
    "{a}.is_cuda",
    "{a}.device != {b}.device",
]
_FACTORIES = ["torch.zeros(4, 4{})", "torch.rand(4, 4{})", "torch.eye(4{})", "torch.full((4, 4), 0.5{})"]
_HOST_DATA = ['torch.from_numpy(np.ones((4, 4), dtype="float32"))', "torch.FloatTensor(4, 4).zero_()"]
_OPTIMIZERS = ["Adam({})", "SGD({}, lr=0.01)", "SGD({}, lr=0.01, momentum=0.9)", "Adagrad({})", "RMSprop({})"]

# In each table, a row is the right way and then its slips. {a}, {b} and {c} are matrices, and {m} is a model.
_STATEMENTS = [
    ("{a} = {b} + {c}",),
    ("{a} = {b} @ {c}.t()",),
    ("{a} += {b}",),
    ("{a} = torch.cat([{b}, {c}])[:4]",),
    ("{a} = torch.where({b} > 0, {b}, {c})",),
    ("{a} = {b}.masked_fill({c} > 0, 0.0)",),
    ("{a}, {b} = {b}, {a}",),
    ("loss = F.mse_loss({a}, {b})",),
    ("{a} = {m}({b}).detach()",),
    ("{a} = {m}({b}).detach()",),
    ("{a} = {a}.to(device)", "{a} = {a}.cpu()", "{a} = {a}.to(other)", "{a} = {a}.type(torch.FloatTensor)"),
    ("{a} = {a}.to({b}.device)",),
    ("{a} = {a}.type_as({b})",),
    ("{a} = {a}.to(next({m}.parameters()).device)",),
    ("{a} = torch.ones_like({b})", "{a} = torch.ones({b}.shape)"),
    ("{a} = {b}.new_ones(4, 4)", "{a} = torch.tensor({b}.tolist())"),
    ("{a} = {host}\n{a} = {a}.to(device)", "{a} = {host}\n{a}.to(device)"),
    ("{a} = {b} * torch.tensor(0.5)", "{a} = {b} * torch.tensor([0.5])"),
    ("{a} = {b} - {c}.cpu().mean()", "{a} = {b} - {c}.cpu().mean(0)"),
    ("{a} = {b}[torch.arange(4)]", "{a} = {b}.index_select(0, torch.arange(4))"),
    ("{a} = {b}[{c}.argmax(1)]", "{a} = {b}.cpu()[{c}.argmax(1)].to(device)"),
    ("{a}[0] = torch.ones(4)", "{a}[0] += torch.ones(4)"),
    ("{a}.copy_({b}.cpu())", "{a}.add_({b}.cpu())"),
    ("array = {a}.cpu().numpy()", "array = {a}.numpy()", "array = np.asarray({a})"),
    ("mean = np.mean([{a}.sum().item()])", "mean = np.mean([{a}.sum()])"),
    ("{m}.to(device)", "{m}.cpu()", "{m}.to(other)"),
    ("weights = {m}.cpu().state_dict()\n{m}.to(device)", "weights = {m}.cpu().state_dict()"),
    ("aux({a})\naux = copy.deepcopy(net)", "aux({a})\naux = copy.deepcopy(net).cpu()"),
    ("opt.zero_grad()\nnet({a}).sum().backward()\nopt.step()",),
    ("opt.load_state_dict(opt.state_dict())",),
    (
        "net.cpu()\nnet.to(device)\ntrain(net, opt, {a})",
        "train(net, opt, {a})\ntrain(net.to(other), opt, {a}.to(other))\nnet.to(device)",
    ),
    ("{a} = place({host}, device)", '{a} = place({host}, "cpu")'),
    ("{a} = blend({b}, {c})",),
    ("{a} = jitter({b})",),
    ("{a} = predict({m}, {b})",),
    ("relocate({m}, device)", 'relocate({m}, "cpu")'),
    (
        'batch = {{"x": {host}, "y": {b}}}\nbatch = {{k: v.to(device) for k, v in batch.items()}}\n{a} = batch["x"]',
        'batch = {{"x": {host}, "y": {b}}}\n{a} = batch["x"] * batch["y"]',
    ),
    (
        "{a}, {b} = [t.to(device) for t in ({host}, {c})]",
        "parts = [{host}]\nparts.append({b})\n{a} = torch.stack(parts).sum(0)",
    ),
    (
        "for (rows,) in DataLoader(TensorDataset(torch.ones(8, 4)), batch_size=4):\n    {a} = rows.to(device)",
        "for (rows,) in DataLoader(TensorDataset(torch.ones(8, 4)), batch_size=4):\n    {a} = rows",
    ),
]
_HELPERS = {
    "place(t, where)": ("return t.to(where)", "t.to(where)\nreturn t"),
    "blend(p, q)": ("return 0.5 * p + 0.5 * q.to(p.device)", "return 0.5 * p + 0.5 * q"),
    "jitter(t)": ("return t + torch.rand(t.shape, device=t.device)", "return t + torch.rand(t.shape)"),
    "predict(model, t)": ("with torch.no_grad():\n    return model(t)",),
    "relocate(model, where)": ("model.to(where)",),
    "train(model, optimizer, t)": ("optimizer.zero_grad()\nmodel(t).sum().backward()\noptimizer.step()",),
}
# A module's parts: the line in `__init__`, and the line in `forward`.
_PARTS = [
    (
        ('self.register_buffer("shift", torch.ones(4))', "t = t + self.shift"),
        ("self.shift = torch.ones(4)", "t = t + self.shift"),
    ),
    (
        ("self.gain = torch.tensor(0.5)", "t = t * self.gain"),
        ("self.gain = torch.ones(4, device=device)", "t = t * self.gain"),
    ),
    (
        ("self.mask = torch.ones(4)", "t = t * self.mask.to(t.device)"),
        ("self.mask = torch.ones(4)", "t = t * self.mask.to(t.dtype)"),
    ),
    (
        ("self.blocks = nn.ModuleList([nn.Linear(4, 4)])", "for block in self.blocks:\n    t = block(t)"),
        ("self.blocks = [nn.Linear(4, 4)]", "for block in self.blocks:\n    t = block(t)"),
    ),
    (
        ("self.width = 4", "t = t + torch.zeros(self.width, device=t.device)"),
        ("self.width = 4", "t = t + torch.zeros(self.width)"),
        ("self.home = self.linear.weight.device", "t = t + torch.zeros(4, device=self.home)"),
    ),
    (
        ("self.cell = nn.GRUCell(4, 4)", "t = self.cell(t, t.new_zeros(4, 4))"),
        ("self.cell = nn.GRUCell(4, 4)", "t = self.cell(t, torch.zeros(4, 4))"),
    ),
]
_IMPORTS = """\
import argparse
import copy
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
"""
_SLIP_RATE = 0.09


def generate(seed):
    return _Writer(random.Random(seed)).program()


def command_lines(source):
    """Every combination of values of the options that the program reads."""
    values = [values for name, (_, values) in OPTIONS.items() if f"args.{name}" in source]
    return [[word for words in choice for word in words] for choice in itertools.product(*values)]


def _block(header, body):
    return f"{header}:\n{textwrap.indent(body, '    ')}"


class _Writer:
    def __init__(self, rng):
        self.rng = rng

    def program(self):
        setup, statements = self.setup(), self.statements(self.rng.randint(3, 8), depth=0)
        # Everything ends up used, since `check` assumes that what a file leaves unused is used elsewhere.
        body = f"{setup}\n{statements}\naux(y)\nnet(x).sum().backward()\nopt.step()"
        if "jitter(" in body:  # Its other calls may all be in branches that cannot be taken.
            body += "\njitter(x)"
        if self.rng.random() < 0.5:
            body = _block("def main()", body) + '\nif __name__ == "__main__":\n    main()'
        helpers = [
            _block(f"def {signature}", self.pick(bodies))
            for signature, bodies in _HELPERS.items()
            if f"{signature.partition('(')[0]}(" in body
        ]
        classes = [self.module(name) for name in ("Net", "Aux") if f"{name}()" in body]
        devices = [self.rng.choice(_DEVICE_CHOICES), *([_SECOND_GPU] if re.search(r"\bother\b", body) else [])]
        code = "\n".join([*devices, *classes, *helpers, body])
        options = "".join(
            f'parser.add_argument("--{name}", {keywords})\n'
            for name, (keywords, _) in OPTIONS.items()
            if f"args.{name}" in code
        )
        return f"{_IMPORTS}parser = argparse.ArgumentParser()\n{options}args = parser.parse_args()\n{code}\n"

    def pick(self, row):
        return self.rng.choice(row[1:]) if row[1:] and self.rng.random() < _SLIP_RATE else row[0]

    def setup(self):
        lines = [f"{name} = {self.matrix()}" for name in "xyz"]
        optimizer = "opt = torch.optim." + self.rng.choice(_OPTIMIZERS).format("net.parameters()")
        lines.append(self.pick(["aux = {}.to(device)", "aux = {}"]).format(self.model("Aux")))
        lines.append(f"net = {self.model('Net')}")
        warm_up = "if args.first:\n    train(net, opt, torch.ones(4, 4))"
        orders = [["net.to(device)", optimizer], [optimizer, "net.to(device)"], [optimizer, warm_up, "net.to(device)"]]
        return "\n".join([*lines, *self.pick(orders)])

    def matrix(self):
        factory = self.rng.choice(_FACTORIES)
        placed = [factory.format(", device=device"), factory.format("") + ".to(device)"]
        return self.rng.choice(placed) if self.rng.random() > _SLIP_RATE / 2 else factory.format("")

    def model(self, own_class):
        return self.rng.choice([f"{own_class}()", "nn.Linear(4, 4)", "nn.Sequential(nn.Linear(4, 4), nn.Tanh())"])

    def module(self, name):
        inits, forwards = zip(*map(self.pick, self.rng.sample(_PARTS, self.rng.randint(1, 3))), strict=True)
        init = _block("def __init__(self)", "\n".join(["super().__init__()", "self.linear = nn.Linear(4, 4)", *inits]))
        forward = _block("def forward(self, t)", "\n".join([*forwards, "return self.linear(t)"]))
        return _block(f"class {name}(nn.Module)", f"{init}\n{forward}")

    def statements(self, count, depth):
        return "\n".join(self.statement(depth) for _ in range(count))

    def statement(self, depth):
        a, b, c = self.rng.sample("xyz", 3)
        names = {"a": a, "b": b, "c": c, "m": self.rng.choice(["net", "aux"])}
        names["host"] = self.rng.choice([*_HOST_DATA, *(factory.format("") for factory in _FACTORIES)])
        kind = self.rng.random() if depth < 2 else 1.0
        if kind < 0.18:
            branch = _block(f"if {self.rng.choice(_CONDITIONS).format(**names)}", self.nested(depth))
            return branch + ("\n" + _block("else", self.nested(depth)) if self.rng.random() < 0.4 else "")
        if kind < 0.24:
            return _block("for _ in range(3)", self.nested(depth))
        if kind < 0.32:
            return self.excursion(names, depth)
        return self.pick(self.rng.choice(_STATEMENTS)).format(**names)

    def nested(self, depth):
        return self.statements(self.rng.randint(1, 2), depth + 1)

    def excursion(self, names, depth):
        """Leave the device under one option, and come back under the same one or, as a slip, under another."""
        leave, back = self.rng.choice(
            [("{a} = {a}.cpu()", "{a} = {a}.to(device)"), ("{m}.to(other)", "{m}.to(device)")]
        )
        condition, unrelated = self.rng.sample(_CONDITIONS[:5], 2)
        between = self.statement(depth + 1) if self.rng.random() < 0.3 else "loss = None"
        returning = _block(f"if {self.pick([condition, unrelated])}", back.format(**names))
        return "\n".join([_block(f"if {condition}", leave.format(**names)), between, returning])
