"""Programs for testing fixes. Each has mistakes that invite a fix, among code that the fix could break.

A mistake that would stop the program stands under `if BUG:`, an option, so that the program also has a run that works.
"""

import random
import textwrap

OPENING = """\
import copy
import pickle
import sys

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
np.random.seed(0)
BUG = len(sys.argv) > 1
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""
LIBRARY = "library"  # A second file, which `main.py` imports.


def _some(rng, plain, hazards):
    """More often than not, only what a fix should take in its stride."""
    return rng.choice(plain if rng.random() < 0.6 else hazards)


def load(rng):
    loader = _some(
        rng,
        ["read = lambda: None\nstate = torch.load('w.pt')", "with open('w.pt', 'rb') as f:\n    state = torch.load(f)"],
        [
            "reader = torch.load if BUG else pickle.load\n"
            "with open('w.pt' if BUG else 'w.pkl', 'rb') as f:\n    state = reader(f)",
            "state = torch.load('w.pt') if not BUG else saved",
            "options = {'weights_only': True}\nstate = torch.load('w.pt', **options)",
        ],
    )
    use = _some(
        rng,
        [
            "model.load_state_dict(state['model'])",
            "if 'model' in state:\n    model.load_state_dict(state['model'], strict=False)",
            "def restore(net, weights):\n    net.load_state_dict(weights)\nrestore(model, state['model'])",
            "model.load_state_dict(state['model'])\nprint(state['best'])",
            "for epoch in range(state['epoch'] + 1, 4):\n    print(epoch)",
        ],
        [
            "model.load_state_dict(state['model'], assign=True)",
            "model.load_state_dict(state['model'], True, True)",
            "print(x + state['best'])",
            "model.weight.data = state['model']['weight']",
            "for value in state['model'].values():\n    print(value + x[0])",
            "kept = [state]\nprint(kept[0]['best'] * x)",
            "def scaled(v):\n    return v['best'] * x\nprint(scaled(state))",
            "class Average:\n    def load_state_dict(self, given):\n        self.shadow = given\n"
            "average = Average()\naverage.load_state_dict(state['model'])\nprint(average.shadow['bias'] + x)",
            "torch.jit.script(model).save('s.pt')\nprint(torch.jit.load('s.pt')(x))",
            "torch.save(model, 'm.pt')\nprint(torch.load('m.pt', weights_only=False)(x))",
            "print(state['best'].device, state['best'].is_cuda)",
        ],
    )
    return (
        "x = torch.ones(2, 3, device=device)\nmodel = nn.Linear(3, 3).to(device)\n"
        "saved = {'model': model.state_dict(), 'epoch': 1, 'best': x[0]}\ntorch.save(saved, 'w.pt')\n"
        f"with open('w.pkl', 'wb') as f:\n    pickle.dump(saved, f)\n{loader}\n{use}\nprint(model(x).tolist())"
    )


def hoist(rng):
    before = _some(rng, [""], ["", "w = model.weight\n", "alias = model\n"])
    between = _some(
        rng,
        ["", "print('built')\n", "schedule = torch.optim.lr_scheduler.StepLR(opt, 1)\n", "loss = nn.MSELoss()\n"],
        [
            "def init(net):\n    net.weight.data = torch.ones(3, 3)\nmodel.apply(init)\n",
            "model.weight.data = torch.ones(3, 3)\n",
            "other = model\nother.bias = nn.Parameter(torch.ones(3))\n",
            "old = copy.deepcopy(model)\nprint(old(torch.ones(3)))\n",
            "print(model(torch.ones(3)))\n",
            "print(model.weight.detach().numpy())\n",
            "print(next(model.parameters()) + torch.ones(3))\n",
            "for p in model.parameters():\n    p.data = torch.ones(p.shape)\n",
            "model.load_state_dict(nn.Linear(3, 3).state_dict(), assign=True)\n",
            "print(w + torch.ones(3))\n" if before.startswith("w") else "trial()\n",
            "Trainer(model).train()\n",
            "trainer.train()\n",
        ],
    )
    move = rng.choice(
        ["model.to(device)", "model = model.to(device)", "if torch.cuda.is_available():\n    model.cuda()"]
    )
    step = "model(torch.ones(3, device=device)).sum().backward()\nopt.step()"
    optimizer = rng.choice(["SGD", "Adam", "Adagrad"])
    after = _some(rng, [""], ["", "\nmodel.cpu()\nmodel(torch.ones(3)).sum().backward()\nopt.step()"])
    return (
        "class Trainer:\n    def __init__(self, net):\n        self.net = net\n"
        "    def train(self):\n        print(self.net(torch.ones(3)))\n"
        "model = nn.Linear(3, 3)\ntrainer = Trainer(model)\ndef trial():\n    print(model(torch.ones(3)))\n"
        f"{before}opt = torch.optim.{optimizer}(model.parameters(), lr=0.1)\n{between}{move}\n"
        f"{_bug(step) if optimizer == 'Adagrad' else step}{after}"
    )


def factory(rng):
    made = rng.choice(
        ["torch.ones(3)", "torch.arange(3) * 2.0", "torch.FloatTensor([1, 2, 3])", "torch.from_numpy(array)"]
    )
    also = _some(
        rng,
        ["", "print(t.shape)", "print(t.sum().item())"],
        [
            "print(t.numpy())",
            "print(t + torch.ones(3))",
            "print(nn.Linear(3, 1)(t))",
            "u = t\nprint(np.asarray(u))",
            "print(torch.ones(3, device=t.device).numpy())",
            "kept = {'t': t}\nprint(kept['t'].numpy())",
            "u = t if BUG else torch.ones(3)\nprint((u + t).tolist())",
            "print(t[x.argmax()].numpy())",
            "def show(v):\n    print(v.numpy())\nshow(t)",
            "t.normal_(generator=torch.Generator())",
        ],
    )
    opening = "array = np.ones(3, dtype='float32')\nx = torch.ones(3, device=device)\n"
    if rng.random() < 0.15:
        gpu_only = "if torch.cuda.is_available() and BUG:\n    print(torch.ones(3).to(device) + t)"
        return f"{opening}device = 'cuda'\nt = {made}\n{gpu_only}"
    if rng.random() < 0.5:
        write = rng.choice(["", "", "array.fill(5)\n"])
        return f"{opening}t = {made}\n{write}{_bug('print((x + t).tolist())')}\n{also}"
    other_call = _some(
        rng,
        ["", "print(shift(torch.ones(3), torch.ones(3)))"],
        ["print(shift(2.0, 3.0))", "print(shift(x, torch.ones(3)))", "print(shift([1], torch.ones(3)))"],
    )
    body = textwrap.indent(f"t = {made}\n{also}\nreturn b + t", "    ")
    return f"{opening}def shift(a, b):\n{body}\n{_bug('print(shift(x, x).tolist())')}\n{other_call}"


def to_numpy(rng):
    use = _some(
        rng,
        [
            "print(x.numpy())",
            "a = x.numpy()\nprint(a.mean(), a[0])",
            "a = (x + 1).numpy()\na[0] = 5\nprint(a, x.tolist())",
            "print(np.asarray(x).sum())",
        ],
        [
            "np.random.shuffle(x.numpy())",
            "np.copyto(x.numpy(), np.ones(4))",
            "x.numpy().fill(0)",
            "a = x.numpy()\nnp.clip(a, 0, 1, a)",
            "a = x.numpy()[1:].T\nb = a\nb += 1",
            "a = x.numpy()\nx.add_(1)\nprint(a)",
            "def show(v):\n    print(v)\na = x.numpy()\nx.add_(1)\nshow(a)",
            "def wipe(v):\n    v[:] = 0\nwipe(x.numpy())",
            "kept = [x.numpy()]\nkept[0][0] = 7",
            "np.asarray(x)[0] = 7",
            "y = x + 1\ny.numpy()[0] = 7\nprint(y.tolist())",
            "print(f'{x.numpy()=}')",
        ],
    )
    helper = _some(rng, [""], ["", "def mean(v):\n    return np.asarray(v).mean()\nprint(mean([1, 2]))\n"])
    return f"x = torch.arange(4.0).to(device)\n{helper}{_bug('print(mean(x))' if helper else use)}\nprint(x.tolist())"


def dropped(rng):
    made = _some(rng, ["torch.ones(3)"], ["torch.ones(3)", "source[0]", "torch.ones(3, requires_grad=True)"])
    move = _some(rng, ["t.to(device)"], ["t.to(device)", "t.to(device, torch.float64)", "t.double().to(device)"])
    also = _some(
        rng,
        ["", "print(t.shape)"],
        [
            "print(t.detach().numpy())",
            "print(nn.Linear(3, 1)(t))",
            "t.data.add_(1)\nprint(source)",
            "source.add_(1)",
            "def later():\n    print(t + torch.ones(3))\nlater()",
            "print(t @ torch.ones(3))",
        ],
    )
    meeting = rng.choice(["print((x + t).tolist())", "print(model(t).tolist())"])
    return (
        "source = torch.ones(2, 3)\nx = torch.ones(3, device=device)\nmodel = nn.Linear(3, 1).to(device)\n"
        f"t = {made}\n{move}\n{also}\n{_bug(meeting)}"
    )


_NET = """\
class Net({base}):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        {held}

    def forward(self, x):
        return {result}

{member}
"""
_BASE = "class Base(nn.Module):\n    def __init__(self):\n        super().__init__()\n        self.extra = None\n"


def _net(rng, held, result, members, outside):
    """The class, and the code that uses it."""
    base = _some(rng, ["nn.Module"], ["nn.Module", "nn.Module", "Base"])
    member, use = _some(rng, [("", "")], [*members, *(("", code) for code in outside)])
    net = _BASE + _NET.format(base=base, held=held, result=result, member=textwrap.indent(member, "    "))
    run = _bug("print(model(torch.ones(2, 3, device=device)).tolist())")
    return net, f"model = Net().to(device)\n{run}\n{use}"


def buffer(rng):
    members = [
        ("def show(self):\n    return self.extra.numpy()", "print(model.show())"),
        ("def prepare(self, v):\n    return v - self.extra", "print(model.prepare(torch.ones(3)))"),
        ("def reset(self):\n    self.extra = 0", "model.reset()"),
        ("extra = None", ""),
    ]
    outside = [
        "model.extra = [1]",
        "print(model.extra.numpy())",
        "print(getattr(model, 'extra') + torch.ones(3))",
        "model.double()\nprint(model.extra @ torch.ones(3))",
        "() = model.buffers()",
        "class Heir(Net):\n    def __init__(self):\n        super().__init__()\n        self.extra = 2\nHeir()",
        "def wipe(net):\n    net.extra = 0\nwipe(model)",
    ]
    return _net(rng, "self.extra = torch.ones(3)", "self.linear(x) * self.extra", members, outside)


def container(rng):
    held, result = _some(
        rng,
        [
            ("[nn.Linear(3, 3) for _ in range(2)]", "self.extra[1](self.extra[0](x))"),
            ("[]\n        self.extra.append(nn.Linear(3, 3))", "self.extra[0](self.linear(x))"),
            ("{'a': nn.Linear(3, 1)}", "self.extra['a'](self.linear(x))"),
        ],
        [
            ("{k: nn.Linear(3, k) for k in (3, 4)}", "self.extra[3](x)"),
            ("{'train': nn.Linear(3, 1)}", "self.extra['train'](x)"),
            ("{'a': nn.Linear(3, 1)}", "self.extra.get('a')(x)"),
            ("[nn.Linear(3, 3), torch.relu]", "self.extra[1](self.extra[0](x))"),
            ("[nn.Linear(3, 3)]", "([self.linear] + self.extra)[1](x)"),
            ("[nn.Linear(3, 3)]", "self.extra[0](x if BUG else x.cpu())"),
        ],
    )
    members = [
        ("def forget(self):\n    self.extra = []", "model.forget()"),
        ("def forget(self):\n    self.extra.clear()", "model.forget()"),
    ]
    outside = [
        "model.load_state_dict({'linear.weight': torch.ones(3, 3), 'linear.bias': torch.ones(3)})",
        "weight, bias = model.parameters()",
        "(only,) = model.children()",
        "assert isinstance(model.extra, list | dict)",
        "if not BUG and 'linear' not in Net.forward.__code__.co_names:\n    print(model(torch.ones(3)))",
    ]
    return _net(rng, f"self.extra = {held}", result, members, outside)


def _bug(code):
    return "if BUG:\n" + textwrap.indent(code, "    ")


SCRIPTS = (load, hoist, factory, to_numpy, dropped)
CLASSES = (buffer, container)


def generate(seed):
    """The program's files, by name."""
    rng = random.Random(seed)
    scene = (SCRIPTS + CLASSES)[seed % len(SCRIPTS + CLASSES)]
    definitions, body = scene(rng) if scene in CLASSES else ("", scene(rng))
    if rng.random() < 0.4 and "device = " not in body:
        body = f"def main():\n{textwrap.indent(body, '    ')}\n\nmain()"
    if definitions and rng.random() < 0.3:
        library = f"import sys\nimport torch\nfrom torch import nn\nBUG = len(sys.argv) > 1\n{definitions}"
        return {f"{LIBRARY}.py": library, "main.py": f"{OPENING}from {LIBRARY} import Net\n{body}\n"}
    if scene is load and not body.startswith("def main") and rng.random() < 0.2:
        user = f"from {LIBRARY} import state, x\nprint(state['best'] + x)\n"
        return {f"{LIBRARY}.py": f"{OPENING}{body}\n", "main.py": user}
    return {"main.py": f"{OPENING}{definitions}{body}\n"}
