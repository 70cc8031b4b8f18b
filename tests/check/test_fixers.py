"""Each fixer on its own, given a hint: what it writes, and where it declines."""

import textwrap

import pytest

from devlint.static.diagnostic import FixHint, FixKind, Site
from devlint.static.fixes import plan
from devlint.static.fixes.structure import walk
from devlint.static.source.decode import read_source
from devlint.static.source.edits import apply_edits
from devlint.static.source.lower import lower
from devlint.static.source.parse import parse
from devlint.static.source.positions import Locator
from tests.check.samples import notebook


def apply(kind, data, at, text="", anchor=None, name="a.py"):
    """The file after the fix at the last expression that is written `at`, or None if the fixer declines."""
    source = read_source(name, data)
    module, locator = lower(parse(source)), Locator(source)
    ids = sorted(node.id for node in walk(module) if hasattr(node, "id"))
    sites = {source.text[slice(*locator.span(node_id))]: Site(name, node_id) for node_id in ids}
    fix = plan(FixHint(kind, sites[at], text, anchor and sites[anchor]), locator, module)
    if fix is None:
        return None
    result = apply_edits(name, data, fix.edits)
    parse(read_source(name, result))
    return result


def fixed(kind, marked, text="", anchor=None):
    """The hint's node stands between « and »."""
    before, at, after = textwrap.dedent(marked).replace("»", "«").split("«")
    result = apply(kind, (before + at + after).encode(), at, text, anchor)
    return result and result.decode()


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
        ("«load(p for p in q)»", None),
        ('f"{«load(p)»}"', None),
    ],
)
def test_map_location(before, after):
    assert fixed(FixKind.ADD_MAP_LOCATION, before) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«torch.zeros(*shape)» + x", "torch.zeros(*shape, device=x.device) + x"),
        ("«torch.Generator()»", "torch.Generator(device=x.device)"),
        ("«torch.from_numpy(a)».float()", "torch.from_numpy(a).to(x.device).float()"),
        ("«torch.LongTensor([1])»", "torch.LongTensor([1]).to(x.device)"),
        ("«torch.zeros(3, device='cpu')»", None),
        ("«torch.zeros(3, **options)»", None),
    ],
)
def test_device(before, after):
    assert fixed(FixKind.ADD_DEVICE, before, "x.device") == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«x.detach()».numpy()", "x.detach().cpu().numpy()"),
        ("(«a + b»).numpy()", "(a + b).cpu().numpy()"),
        ("np.mean(«a > b», 0)", "np.mean((a > b).cpu(), 0)"),
        ("np.mean(await «f()»)", "np.mean((await f()).cpu())"),
        ("«x» += 1", None),
    ],
)
def test_cpu(before, after):
    assert fixed(FixKind.ADD_CPU, before) == after


@pytest.mark.parametrize(
    ("before", "wrapped", "after"),
    [
        ("save({'m': «self.net»}, p)", "always", "save({'m': self.net.module.state_dict()}, p)"),
        ("save(«net», p)", "sometimes", 'save(getattr(net, "module", net).state_dict(), p)'),
        ("save(«net».state_dict(), p)", "always", "save(net.module.state_dict(), p)"),
        ("save(«build()», p)", "sometimes", None),
        ("save(«net», p)\nm = load(p)\nm(x)", "always", "save(net.module, p)\nm = load(p)\nm(x)"),
        ("save(«net», p)\ndef f(): return torch.load(p).module", "always", None),
    ],
)
def test_unwrapping(before, wrapped, after):
    assert fixed(FixKind.SAVE_UNWRAPPED, before, wrapped) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«x.to(d)»  # why", "x = x.to(d)  # why"),
        ("if gpu: «b['x'].float().cuda()»", "if gpu: b['x'] = b['x'].float().cuda()"),
        ("def f(x):\n  «x.to(d)»\n  return x", "def f(x):\n  x = x.to(d)\n  return x"),
        ("for x in xs:\n  if a: «x.to(d)»\n  net(x)", "for x in xs:\n  if a: x = x.to(d)\n  net(x)"),
        ("for x in xs:\n  «x.to(d)»\nnet(xs)", None),
        ("def f(x):\n  «x.to(d)»", None),
        ("def f():\n  «outer.to(d)»\n  return outer", None),
        ("«x.sum().to(d)»", None),
        ("«next(xs).to(d)»", None),
        ("«x[1:].to(d)»", None),
    ],
)
def test_assigning_a_dropped_result(before, after):
    assert fixed(FixKind.ASSIGN_RESULT, before) == after


def module(body, imports="from torch import nn"):
    return f"{imports}\nclass Net(Base):\n  def __init__(self):\n" + textwrap.indent(body, "    ")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("«self.m» = ones(\n  3)  # why", 'self.register_buffer("m", ones(\n  3), persistent=False)  # why'),
        ("«self.m»: Tensor = (a)", 'self.m: Tensor\nself.register_buffer("m", (a), persistent=False)'),
        (
            "if a: self.m = 0\nelse: «self.m» = a",
            'if a: self.m = 0\nelse: self.register_buffer("m", a, persistent=False)',
        ),
        ("self.m = None\nif a:\n  «self.m» = a", None),
        ("«self.m» = a\nsuper().__init__()", None),
        ("«self.m» = b = a", None),
        ("«self.m», b = a", None),
        ("«self.__m» = a", None),
    ],
)
def test_registering_a_buffer(before, after):
    assert fixed(FixKind.REGISTER_BUFFER, module(before)) == (after and module(after))


def test_a_buffer_cannot_take_a_name_that_the_class_already_uses():
    assert fixed(FixKind.REGISTER_BUFFER, module("«self.m» = a") + "\n  m = None") is None
    assert fixed(FixKind.REGISTER_BUFFER, module("self.m = None") + "\n  def reset(self): «self.m» = a") is None


@pytest.mark.parametrize(
    ("imports", "value", "after"),
    [
        ("from torch import nn", "[L() for _ in r]", "nn.ModuleList([L() for _ in r])"),
        ("import torch as T", "[]", "T.nn.ModuleList()"),
        ("import torch.nn", "a, b", "torch.nn.ModuleList([a, b])"),
        ("import torch\nfrom torch.nn import ModuleList", "[a]", "ModuleList([a])"),
        ("from torch.nn import Module", "[a]", None),
        ("from flax import nn", "[a]", None),
        ("from torch import nn\nnn = 3", "[a]", None),
        ("if TYPE_CHECKING:\n  from torch import nn", "[a]", None),
        ("from torch import nn", "[a]; nn = 3", None),
        ("from torch import nn", "[a, lambda x: x]", None),
    ],
)
def test_module_list(imports, value, after):
    result = fixed(FixKind.USE_CONTAINER, module(f"«self.layers» = {value}", imports), "ModuleList")
    assert result == (after and module(f"self.layers = {after}", imports))


def test_module_dict_needs_string_keys():
    assert "nn.ModuleDict({'a': b})" in fixed(FixKind.USE_CONTAINER, module("«self.h» = {'a': b}"), "ModuleDict")
    assert fixed(FixKind.USE_CONTAINER, module("«self.h» = {1: b}"), "ModuleDict") is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Train.\no = SGD(m)\n# Move.\n«m.to(d)»  # why\n", "# Move.\nm.to(d)  # why\n# Train.\no = SGD(m)\n"),
        ("o = SGD(m)\n\nm = «m.to(\n  d)».eval()\n\ngo()", "m = m.to(\n  d).eval()\no = SGD(m)\n\ngo()"),
        ("o = SGD(m)\nif gpu:\n  «m.cuda()»", "if gpu:\n  m.cuda()\no = SGD(m)"),
        ("if resume:\n  o = SGD(m)\n«m.cuda()»\n", "m.cuda()\nif resume:\n  o = SGD(m)\n"),
        ("o = SGD(m)\nd = torch.device(n)\n«m.to(d)»\n", "d = torch.device(n)\nm.to(d)\no = SGD(m)\n"),
        ("self.o = SGD(m)\n«self.m.to(self.d)»\n", "self.m.to(self.d)\nself.o = SGD(m)\n"),
        ("o = SGD(m)\nm = DDP(m)\n«m.cuda()»\n", "m.cuda()\no = SGD(m)\nm = DDP(m)\n"),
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
    top = "import torch\n"
    assert fixed(FixKind.MOVE_BEFORE, top + before, anchor="SGD(m)") == (after and top + after)


def test_a_move_keeps_crlf_and_goes_between_cells():
    moved = apply(FixKind.MOVE_BEFORE, b"def f():\r\n\to = SGD(m)\r\n\tm.cuda()\r\n", "m.cuda()", anchor="SGD(m)")
    assert moved == b"def f():\r\n\tm.cuda()\r\n\to = SGD(m)\r\n"
    cells = notebook("x = 1", "o = SGD(m)", "y = 2\nm.cuda()", "go()")
    moved = apply(FixKind.MOVE_BEFORE, cells, "m.cuda()", anchor="SGD(m)", name="n.ipynb")
    assert moved == notebook("x = 1", "m.cuda()\no = SGD(m)", "y = 2", "go()")
