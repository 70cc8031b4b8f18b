"""Each fixer on its own, given a hint: what it writes, and where it declines."""

import re
import textwrap

import pytest

from devlint.static.diagnostic import FixHint, FixKind, Site
from devlint.static.fixes import plan
from devlint.static.fixes.nodes import walk
from devlint.static.source.decode import read_source
from devlint.static.source.edits import apply_edits
from devlint.static.source.lower import lower
from devlint.static.source.parse import parse
from devlint.static.source.positions import Locator
from tests.check.samples import notebook


def apply(kind, data, at, text="", anchor=None, name="a.py", offset=None):
    """The file after the fix at the expression that is written `at`, or None if the fixer declines."""
    source = read_source(name, data)
    module, locator = lower(parse(source)), Locator(source)
    ids = sorted(node.id for node in walk(module) if hasattr(node, "id"))
    sites = {source.text[slice(*locator.span(node_id))]: Site(name, node_id) for node_id in ids}
    spans = {locator.span(node_id): Site(name, node_id) for node_id in ids}
    site = sites[at] if offset is None else spans[offset, offset + len(at)]
    fix = plan(FixHint(kind, site, text, anchor and sites[anchor]), locator, module)
    if fix is None:
        return None
    result = apply_edits(name, data, fix.edits)
    parse(read_source(name, result))
    return result


def fixed(kind, marked, text="", anchor=None):
    """The hint's node stands between « and »."""
    before, at, after = textwrap.dedent(marked).replace("»", "«").split("«")
    result = apply(kind, (before + at + after).encode(), at, text, anchor, offset=len(before))
    return result and result.decode()


TOP = "import numpy as np, torch\nfrom torch import nn\n"
# `d` is a device that this machine has, and `x` a tensor there.
ON_DEVICE = TOP + 'd = "cuda" if torch.cuda.is_available() else "cpu"\nx = torch.ones(3, device=d)\n'


def change(kind, marked, text="", top=ON_DEVICE):
    """The code after the fix, without the opening lines."""
    result = fixed(kind, top + marked, text)
    return result and result.removeprefix(top)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«load(p)»", 'load(p, map_location="cpu")'),
        ("«load(('a'), weights_only=True)»  # why", "load(('a'), weights_only=True, map_location='cpu')  # why"),
        ("«load(\n    p,  # why\n)»", 'load(\n    p,  # why\n    map_location="cpu",\n)'),
        ("«load(\n    p  # why, or not\n)»", 'load(\n    p, map_location="cpu"  # why, or not\n)'),
        ("«load(p,)»", 'load(p, map_location="cpu",)'),
        ("«load(p, map_location=None)»", 'load(p, map_location="cpu")'),
        ("«load(p, map_location=where)»", None),
        ("«load(p, None)»", 'load(p, "cpu")'),
        ("«load(p, where)»", None),
        ("«load(p, **options)»", None),
        ("«load_url(u, None)»", 'load_url(u, None, map_location="cpu")'),
        ("«load_url(u, d, None)»", 'load_url(u, d, "cpu")'),
        ("«unknown(p)»", None),
        ("if old: from pickle import load\n«load(p)»", None),
        ("def f(load): «load(p)»", None),
        ("«load(p for p in q)»", None),
        ('f"{«load(p)»}"', None),
    ],
)
def test_where_map_location_is_written(before, after):
    top = "from torch import load\nfrom torch.utils.model_zoo import load_url\n"
    assert change(FixKind.ADD_MAP_LOCATION, before, top=top) == after


@pytest.mark.parametrize(
    ("use", "is_fixed"),
    [
        ("net.load_state_dict(c['net'], strict=False)", True),
        ("torch.optim.Adam(w).load_state_dict(c['adam'])", True),
        ("def f(m, state):\n  m.parameters()\n  m.load_state_dict(state)\nf(other, c)", True),
        ("for epoch in range(c['epoch'] + 1, 9): print(f'{c[0]:.2f}')", True),
        ("c = torch.ones(3, device=d)\nx + c", True),
        ("if fresh: c = torch.ones(3, device=d)\nx + c", False),
        ("for _ in r:\n  x + c\n  c = x", False),
        ("net.load_state_dict(c, assign=True)", False),
        ("average.load_state_dict(c)", False),
        ("class Net(nn.Module):\n  def load_state_dict(self, c): self.c = c\nNet().load_state_dict(c)", False),
        ("def f(): return c", False),
        ("self.c = c", False),
        ("unknown(c)", False),
        ("c.to(d)", False),
        ("0 < c['best'] < x", False),
        ("globals()", False),
    ],
)
def test_what_is_loaded_must_not_be_needed_on_a_gpu(use, is_fixed):
    assert bool(change(FixKind.ADD_MAP_LOCATION, f"net = nn.Linear(1, 1)\nc = «torch.load(p)»\n{use}")) == is_fixed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«torch.zeros(*shape)» + x", "torch.zeros(*shape, device=d) + x"),
        ("«torch.from_numpy(a)».float() + x", "torch.from_numpy(a).to(d).float() + x"),
        ("x[«torch.LongTensor([1])»]", "x[torch.LongTensor([1]).to(d)]"),
        ("torch.cat([x, «torch.ones(1)» * 2])", "torch.cat([x, torch.ones(1, device=d) * 2])"),
        ("«torch.zeros(3, device='cpu')» + x", None),
        ("«torch.zeros(3, **options)» + x", None),
        ("«torch.zeros(3, out=y)» + x", None),
        ("«torch.zeros(3, pin_memory=True)» + x", None),
        ("«torch.rand(3, generator=g, requires_grad=True)» + x", None),
        ("«torch.distributions.Normal(0, 1)».sample() + x", None),
        ("x.type(«torch.FloatTensor»)", None),
        ("print(«torch.zeros(3)»)", None),
    ],
)
def test_where_a_device_is_written(before, after):
    assert change(FixKind.ADD_DEVICE, before, "d") == after


@pytest.mark.parametrize(
    ("body", "device"),
    [
        ("return a + «torch.ones(a.size(0))»", "a.device"),
        ("return b * «torch.ones(a.size(0), b.size(1))»", "b.device"),
        ("t = «torch.ones(3)»\nh = a.permute(1, 0)\nreturn h @ t", "a.device"),
        ("t = «torch.ones(3)»\nt[0] = 2\nreturn torch.where(a.detach() > 0, a, t)", "a.device"),
        ("return a + «torch.randn(a.shape)»", "a.device"),
        ("t = «torch.randn(a.shape)»\nreturn a - 0.1 * t", "a.device"),
        ("return «torch.randn(a.shape)» + a", None),
        ("return a + «torch.ones(3)»", None),
        ("if b: a.dim()\nreturn a + «torch.ones(3)»", None),
        ("t = «torch.ones(a.size(0))»\nreturn a + t, b + t", None),
        ("t = «torch.ones(a.size(0))»\nreturn a + t, t", None),
        ("t = «torch.ones(a.size(0))»\nreturn a.cpu() + t", None),
        ("t = «torch.ones(a.size(0))»\nif b: a = a.cpu()\nreturn a + t", None),
        ("t = «torch.ones(a.size(0))»\nt.numpy()\nreturn a + t", None),
        ("t = «torch.from_numpy(b)»\nt.add_(1)\nreturn a.detach() + t", None),
        ("t = «torch.from_numpy(b)»\nb.fill(0)\nreturn a.detach() + t", None),
        ("t = «torch.ones(3)»\na = b.detach()\nreturn a + t", None),
        ("t = «torch.from_numpy(b)»\nb.fill(0)\ndef g(u, v): u.detach() + v\ng(a, t)", None),
        ("hits = torch.where(b)\nreturn hits[0] + «torch.ones(3)»", None),
        ("hits = torch.nonzero(b, as_tuple=True)\nreturn hits[0] + «torch.ones(3)»", None),
        ("h = torch.ones(3)\nreturn torch.cat([b, h, «torch.ones(3)»])", None),
        ("if b: a2 = b.detach()\nt = «torch.ones(3)»\nif b: return a2 + t", None),
    ],
)
def test_a_new_tensor_goes_only_where_all_that_it_meets_is(body, device):
    result = change(FixKind.ADD_DEVICE, "def f(a, b):\n" + textwrap.indent(body, "  "), "a.device")
    assert (result and re.search(r"device=([\w.]+)", result)[1]) == device


def test_a_device_that_the_machine_may_lack_is_not_used_earlier_than_before():
    assert change(FixKind.ADD_DEVICE, "g = 'cuda'\nt = «torch.ones(3)»\nif gpu: x.to(g) + t", "g") is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("print(«x.detach()».numpy())", "print(x.detach().cpu().numpy())"),
        ("keep((«x + b»).numpy())", "keep((x + b).cpu().numpy())"),
        ("np.mean(«x > b», 0)", "np.mean((x > b).cpu(), 0)"),
        ("b = a[«x».numpy()]", "b = a[x.cpu().numpy()]"),
        ("«x».numpy()[0] = 1", None),
        ("np.add(a, b, «x».numpy())", None),
        ("np.exp(a, out=«x».numpy())", None),
        ("keep(«x».numpy())", None),
        ("a = «x».numpy()\nopt.step()\nprint(a)", None),
        ("a = «x».numpy()\nclass A:\n  def f(self): print(a)", None),
        ("def f(v): print(v)\na = «x».numpy()\nx.add_(1)\nf(a)", None),
        ("def f():\n  y = x + 1\n  a = «y».numpy()\n  y[0] = 5\n  return a", None),
        ("def f(v): np.mean(«v»)", None),
        ("def f(v): np.mean(«v»)\nf(x)\nf([1])", None),
        ("def f(v): np.mean(«v»)\nf(x)", "def f(v): np.mean(v.cpu())\nf(x)"),
        ("«x» - other", None),
        ("f'{«x».numpy().mean():.2f}'", "f'{x.cpu().numpy().mean():.2f}'"),
        ("f'{«x».numpy().mean() = :.2f}'", None),
    ],
)
def test_cpu(before, after):
    assert change(FixKind.ADD_CPU, before) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«a.to(d)»  # why\nx + a", "a = a.to(d)  # why\nx + a"),
        ("«a.cuda()»\nnn.Linear(3, 1).cuda()(a)", "a = a.cuda()\nnn.Linear(3, 1).cuda()(a)"),
        ("a.to(d), «b.to(d)»\nx + a + b", "a, b = a.to(d), b.to(d)\nx + a + b"),
        ("«a.to(d)»,\nx + a", "a, = a.to(d),\nx + a"),
        ("for t in ts:\n  «t.to(d)»\n  x + t", "for t in ts:\n  t = t.to(d)\n  x + t"),
        ("for t in ts:\n  «t.to(d)»\nnet(ts)", None),
        ("«a.to(d)», go()\nx + a", None),
        ("«a.to(d)»\nx + a\nb + a", None),
        ("«a.to(d)»\nunknown(a)", None),
        ("«a.to(d)»\nm = nn.Linear(3, 1).to(d)\nif c: m.cpu()\nm(a)", None),
        ("«a.to(d, torch.half)»\nx + a", None),
        ("«a.half().to(d)»\nx + a", None),
        ("torch.optim.SGD([a])\n«a.to(d)»\nx + a", None),
        ("def f(t):\n  «t.to(d)»\n  t.add_(x)", None),
        ("def f(t):\n  «t.to(d)»\n  opt.step()\n  x + t", None),
        ("def f():\n  «a.to(d)»\n  x + a", None),
        ("«a[0].to(d)»\nx + a[0]", None),
    ],
)
def test_assigning_a_dropped_result(before, after):
    assert change(FixKind.ASSIGN_RESULT, before, top=ON_DEVICE + "a, b = torch.ones(3), torch.ones(3)\n") == after


def module(body, forward, rest="", top=ON_DEVICE):
    return (
        f"{top}class Net(nn.Module):\n  def __init__(self):\n    super().__init__()\n    self.fc = nn.Linear(3, 3)\n"
        f"{textwrap.indent(body, '    ')}\n  def forward(self, v):\n{textwrap.indent(forward, '    ')}\n{rest}"
    )


SCALED = "return self.fc(v) * self.m"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "«self.m» = torch.ones(\n  3)  # why",
            'self.register_buffer("m", torch.ones(\n  3), persistent=False)  # why',
        ),
        ("«self.m» = (x * 2)", 'self.register_buffer("m", (x * 2), persistent=False)'),
        ("«self.m»: Tensor = x * 2", None),
        ("self.m = None\nif a:\n  «self.m» = x * 2", None),
        ("for _ in r: «self.m» = x * 2", None),
        ("«self.m» = x * 2\nsuper().__init__()", None),
        ("«self.m» = b = x * 2", None),
        ("«self.m», b = x * 2, 1", None),
        ("«self.m» = unknown()", None),
        ("«self.m» = x", None),
        (
            "t = torch.ones(3)\nt[0] = 2\n«self.m» = t.view(3)\nself.m[1] = 2",
            't = torch.ones(3)\nt[0] = 2\nself.register_buffer("m", t.view(3), persistent=False)\nself.m[1] = 2',
        ),
        ("t = torch.ones(3)\nself.all = [t]\n«self.m» = t", None),
        ("«self.m» = torch.ones(3)\nself.first = self.m[:1]", None),
    ],
)
def test_registering_a_buffer(before, after):
    assert fixed(FixKind.REGISTER_BUFFER, module(before, SCALED)) == (after and module(after, SCALED))


@pytest.mark.parametrize(
    ("forward", "rest", "is_fixed"),
    [
        (SCALED, "class Other:\n  def __init__(self): self.m = 0", True),
        ("return v - self.m", "Net().to(d)(x)", True),
        ("return v - self.m", "net = Net().to(d)\nnet(x)\nnet(torch.ones(3))", False),
        ("return v - self.m", "train(Net().to(d))", False),
        ("return self.fc(v.cuda()).cpu() - self.m", "", False),
        (SCALED, "net = Net().to(d)\nnet.fc.cpu()", False),
        (SCALED, "  m = None", False),
        (SCALED, "  def reset(self): self.m = 0", False),
        (SCALED, "  def show(self): print(self.m.numpy())", False),
        (SCALED, "  def _apply(self, fn): pass", False),
        (SCALED, "  _apply = keep", False),
        (SCALED, "exec(code)", False),
        (SCALED, "class Heir(Net):\n  def reset(self): self.m = []", False),
        (SCALED, "net.m = np.ones(3)", False),
        (SCALED, "setattr(net, 'm', 0)", False),
        (SCALED, "net.half()", False),
        (SCALED, "net.to(d, dtype)", False),
        (SCALED, "x.to(d, dtype)", True),
        (SCALED, "nn.parallel.DistributedDataParallel(net)", False),
        (SCALED, "from torch.nn.parallel import DistributedDataParallel as DDP", False),
        (SCALED, "from accelerate import Accelerator", False),
        (SCALED, "net.to_empty(device=d)", False),
    ],
)
def test_a_buffer_must_suit_every_use_of_its_name(forward, rest, is_fixed):
    assert bool(fixed(FixKind.REGISTER_BUFFER, module("«self.m» = torch.ones(3)", forward, rest))) == is_fixed


def test_a_base_in_another_file_may_use_the_name():
    text = module("«self.m» = torch.ones(3)", SCALED).replace("(nn.Module)", "(Base)")
    assert fixed(FixKind.REGISTER_BUFFER, "from base import Base\n" + text) is None


IN_TURN = "for layer in self.h:\n  v = torch.relu(layer(v))\nreturn v"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«self.h» = [nn.ReLU() for _ in r]", "self.h = nn.ModuleList([nn.ReLU() for _ in r])"),
        ("«self.h» = []\nself.h.append(nn.ReLU())", "self.h = nn.ModuleList()\nself.h.append(nn.ReLU())"),
        ("«self.h» = nn.ReLU(), nn.ReLU()", "self.h = nn.ModuleList([nn.ReLU(), nn.ReLU()])"),
        ("«self.h»: list = [nn.ReLU()]", None),
        ("«self.h» = [nn.ReLU(), act]", None),
        ("«self.h» = [unknown()]", None),
        ("«self.h» = [teacher]", None),
        ("«self.h» = []\nself.h.append(torch.relu)", None),
        ("«self.h» = [nn.ReLU()]\nself.h.reverse()", None),
        ("«self.h» = [nn.ReLU()]\nevery = [a] + self.h", None),
        ("«self.h» = [nn.ReLU()]\nif a: self.h = []", None),
        ("«self.h» = [nn.ReLU()]\nself.adam = Adam(self.h[0].parameters())", None),
    ],
)
def test_module_list(before, after):
    assert fixed(FixKind.USE_CONTAINER, module(before, IN_TURN), "ModuleList") == (after and module(after, IN_TURN))


@pytest.mark.parametrize(
    ("value", "rest", "is_fixed"),
    [
        ("{'a': nn.ReLU()}", "torch.optim.Adam(Net().parameters())", True),
        ("{1: nn.ReLU()}", "", False),
        ("{'train': nn.ReLU()}", "", False),
        ("{'a.b': nn.ReLU()}", "", False),
        ("{k: nn.ReLU() for k in sizes}", "", False),
        ("{'a': nn.ReLU()}", "net.load_state_dict(old)", False),
        ("{'a': nn.ReLU()}", "nn.Sequential(*net.children())", False),
        ("{'a': nn.ReLU()}", "nn.parallel.DistributedDataParallel(net)", False),
        ("{'a': nn.ReLU()}", "zip(net.parameters(), other)", False),
    ],
)
def test_module_dict(value, rest, is_fixed):
    text = module(f"«self.h» = {value}", "return self.h[k](self.fc(v))", rest)
    assert bool(fixed(FixKind.USE_CONTAINER, text, "ModuleDict")) == is_fixed


@pytest.mark.parametrize(
    ("imports", "written"),
    [
        ("import torch as T", "T.nn.ModuleList()"),
        ("import torch.nn", "torch.nn.ModuleList()"),
        ("import torch\nfrom torch.nn import ModuleList", "ModuleList()"),
        ("from flax import nn", None),
        ("from torch import nn\nnn = 3", None),
        ("if TYPE_CHECKING:\n  from torch import nn", None),
    ],
)
def test_a_container_is_spelt_with_the_imports_that_are_there(imports, written):
    opening = f"from torch.nn import Module\n{imports}\nclass N(Module):\n def __init__(s):\n  super().__init__()\n  "
    assert change(FixKind.USE_CONTAINER, "«s.h» = []", "ModuleList", opening) == (written and f"s.h = {written}")


OPTIMIZER = "import torch\nfrom torch.optim import SGD\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Train.\no = SGD(m)\n# Move.\n«m.to(d)»  # why\n", "# Move.\nm.to(d)  # why\n# Train.\no = SGD(m)\n"),
        ("o = SGD(m)\n\nm = «m.to(\n  d)»\n\ngo()", "m = m.to(\n  d)\no = SGD(m)\n\ngo()"),
        ("o = SGD(m)\n\nd = 'cuda'\n«m.to(d)»\n\ngo()", "d = 'cuda'\nm.to(d)\no = SGD(m)\n\ngo()"),
        ("o = SGD(m)\nif gpu:\n  «m.cuda()»", "if gpu:\n  m.cuda()\no = SGD(m)"),
        ("if resume:\n  o = SGD(m)\n«m.cuda()»\n", "m.cuda()\nif resume:\n  o = SGD(m)\n"),
        ("o = SGD(m)\nd = torch.device(n)\n«m.to(d)»\n", "d = torch.device(n)\nm.to(d)\no = SGD(m)\n"),
        (
            "class T:\n def f(self):\n  self.o = SGD(m)\n  «self.m.to(self.d)»\n",
            "class T:\n def f(self):\n  self.m.to(self.d)\n  self.o = SGD(m)\n",
        ),
        ("o = SGD(m)\nm = DDP(m)\n«m.cuda()»\n", None),
        ("o = SGD(m)\nm.apply(init)\n«m.cuda()»", None),
        ("o = SGD(m)\nprepare()\n«m.cuda()»", None),
        ("o = SGD(m)\ntrainer.train()\n«m.cuda()»", None),
        ("o = SGD(m)\nalias.head = head\n«m.cuda()»", None),
        ("o = SGD(m)\nold = w.data\n«m.cuda()»", None),
        ("o = SGD(m)\nm.load_state_dict(c, assign=True)\n«m.cuda()»", None),
        ("o = SGD(m)\n«m.cuda()»\nexport(m.cpu())", None),
        ("o = SGD(m)\n# !nvidia-smi\n«m.cuda()»", None),
        ("o = SGD(m)\nif gpu:\n  «m.cuda()»\n  n.cuda()", "if gpu:\n  m.cuda()\n  n.cuda()\no = SGD(m)"),
        ("o = SGD(m)\nn = Loss()\nif gpu:\n  «m.cuda()»\n  n.cuda()", None),
        ("o = SGD(m)\nshow(x)\nif gpu:\n  «m.cuda()»\n  x = x.cuda()", None),
        ("def f():\n  o = SGD(m)\n  global d\n  d = 'cuda'\n  «m.to(d)»", None),
        ("o = SGD(m)\nassert torch.cuda.is_available()\n«m.cuda()»", None),
        ("o = SGD(m)\nif not gpu:\n  sys.exit(1)\n«m.cuda()»", None),
        ("o = SGD(m)\nd = choose()\n«m.to(d)»", None),
        ("o = SGD(m)\nprint(d)\nd = 'cuda'\n«m.to(d)»", None),
        ("o = SGD(m)\nm.head = Linear()\n«m.cuda()»", None),
        ("o = SGD(m)\nm(x).backward()\n«m.cuda()»", None),
        ("o = SGD(m)\ntorch.cuda.set_device(1)\n«m.cuda()»", None),
        ("o = SGD(m)\nif not gpu:\n  raise Error\n«m.cuda()»", None),
        ("o = SGD(m)\nif gpu:\n  «m.cuda()»\n  go()", None),
        ("o = SGD(m)\nfor d in ds:\n  «m.to(d)»", None),
        ("o = SGD(m)\n«m.cuda()»; go()", None),
        ("o = SGD(m)\nm = Wrap(«m.cuda()»)", None),
        ("def build():\n  o = SGD(m)\n«m.cuda()»", None),
        ("«m.cuda()»\no = SGD(m)", None),
    ],
)
def test_moving_the_model_first(before, after):
    assert fixed(FixKind.MOVE_BEFORE, OPTIMIZER + before, anchor="SGD(m)") == (after and OPTIMIZER + after)


def hoisted(data, name="n.ipynb"):
    return apply(FixKind.MOVE_BEFORE, data, "m.cuda()", anchor="SGD(m)", name=name)


def test_a_move_keeps_crlf_and_stays_in_its_cell():
    top = OPTIMIZER.encode() + b"def f():\r\n"
    assert hoisted(top + b"\to = SGD(m)\r\n\tm.cuda()\r\n", "a.py") == top + b"\tm.cuda()\r\n\to = SGD(m)\r\n"
    moved = hoisted(notebook(OPTIMIZER, "o = SGD(m)\ny = 2\nm.cuda()", "go()"))
    assert moved == notebook(OPTIMIZER, "m.cuda()\no = SGD(m)\ny = 2", "go()")
    assert hoisted(notebook(OPTIMIZER, "o = SGD(m)", "y = 2\nm.cuda()")) is None


@pytest.mark.parametrize(
    "cells",
    [
        ["o = SGD(m)", "!cp /content/data.zip .\nm.cuda()"],
        ["o = SGD(m)", "%%time\nm.cuda()"],
        ["%%timeit\no = SGD(m)", "m.cuda()"],
        ["o = SGD(m)", "%%bash\nls", "m.cuda()"],
        ["o = SGD(m)\n%env CUDA_VISIBLE_DEVICES=1\nm.cuda()"],
        ["o = SGD(m)\nfiles = !ls\nm.cuda()"],
        ["o = SGD(m)\n%time m.cuda()"],
    ],
)
def test_nothing_is_moved_across_a_magic(cells):
    assert hoisted(notebook(OPTIMIZER, *cells)) is None


def test_the_magics_around_a_move_stay_as_they_are():
    moved = hoisted(notebook(OPTIMIZER, "%%time\n!ls -l\no = SGD(m)\nm.cuda()\n!cp a b"))
    assert moved == notebook(OPTIMIZER, "%%time\n!ls -l\nm.cuda()\no = SGD(m)\n!cp a b")


def test_a_value_that_a_magic_names_is_out_of_sight():
    cells = notebook("import torch\nstate = torch.load(p)", "%timeit net(state)")
    assert apply(FixKind.ADD_MAP_LOCATION, cells, "torch.load(p)", name="n.ipynb") is None
