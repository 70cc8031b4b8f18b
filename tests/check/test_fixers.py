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
        ("«torch.load(p, None)»", 'torch.load(p, "cpu")'),
        ("«torch.load(p, where)»", None),
        ("«hub.load_url(u, None)»", 'hub.load_url(u, None, map_location="cpu")'),
        ("«hub.load_url(u, d, None)»", 'hub.load_url(u, d, "cpu")'),
        (
            "from a import load_url as load\n«load(u, None)»",
            'from a import load_url as load\nload(u, None, map_location="cpu")',
        ),
        ("«unknown(p, None)»", None),
        ("if cached: b = «load(p)»\nelse:\n  b = embed()\n  save(b, p)", None),
        ("save(a, p)\nb = «load(p)»\nassert_close(a.x, b.x)", None),
        ("save(a, p)\nb = «load(p)»\nprint(b)", 'save(a, p)\nb = load(p, map_location="cpu")\nprint(b)'),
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
        ("«torch.zeros(3, out=y)»", None),
        ("«torch.from_numpy(x)»", None),
        ("«torch.zeros(x.shape)»", "torch.zeros(x.shape, device=x.device)"),
        ("«torch.zeros(3, pin_memory=True)»", "torch.zeros(3, pin_memory=True).to(x.device)"),
        ("«torch.rand(3, generator=g, requires_grad=True)»", None),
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
        ("«x».numpy()[0] = 1", None),
        ("a[«x».numpy()] = 1", "a[x.cpu().numpy()] = 1"),
    ],
)
def test_cpu(before, after):
    assert fixed(FixKind.ADD_CPU, before) == after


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
        ("a.to(d), «b.cuda()»", "a, b = a.to(d), b.cuda()"),
        ("«a.to(d)»,", "a, = a.to(d),"),
        ("«a.to(d)», go()", None),
        ("b = [x, y]\n«b[0].to(d)»", "b = [x, y]\nb[0] = b[0].to(d)"),
        ("for k in b: «b[k].to(d)»", "for k in b: b[k] = b[k].to(d)"),
        ("b = x, y\n«b[0].to(d)»", None),
        ("b = torch.ones(2)\n«b[0].to(d)»", None),
        ("b.x = 1\n«b.x.to(d)»", "b.x = 1\nb.x = b.x.to(d)"),
        ("«x.T.to(d)»", None),
        ("class A:\n  def f(s): «s.x.to(d)»", "class A:\n  def f(s): s.x = s.x.to(d)"),
        ("class A:\n  def f(s): «s.x.to(d)»\n  @property\n  def x(s): pass", None),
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
        ("«self.m» = a\nif b: self.m = [a]", None),
    ],
)
def test_registering_a_buffer(before, after):
    assert fixed(FixKind.REGISTER_BUFFER, module(before)) == (after and module(after))


@pytest.mark.parametrize(
    ("body", "rest", "is_fixed"),
    [
        ("«self.m» = a", "  m = None", False),
        ("self.m = None", "  def reset(self): «self.m» = a", False),
        ("self.go()\n«self.m» = a", "  def go(self): self.reset()\n  def reset(self): self.m = None", False),
        ("«self.m» = a\nself.reset()", "  def reset(self): self.m = None", True),
        ("super().__init__()\n«self.m» = a", "class Base:\n  def __init__(this): this.m = None", False),
        ("«self.m» = a", "class Base:\n  def m(self): pass", False),
        ("«self.m» = a", "  def reset(self): self.m = 0", False),
        ("«self.m» = a", "class Heir(Net):\n  def reset(self): self.m = []", False),
        ("«self.m» = a", "import numpy as np\nnet.m = np.ones(3)", False),
        ("«self.m» = a", "class Other:\n  def __init__(self): self.m = 0", True),
        ("self.m = None", "«net.m» = a", False),
        ("pass", "«net.m» = a", True),
    ],
)
def test_a_buffer_needs_a_free_name_that_only_ever_holds_a_tensor(body, rest, is_fixed):
    assert bool(fixed(FixKind.REGISTER_BUFFER, f"{module(body)}\n{rest}")) == is_fixed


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


def test_a_container_corrects_its_annotation():
    after = module("self.h: nn.ModuleList = nn.ModuleList([a])")
    assert fixed(FixKind.USE_CONTAINER, module("«self.h»: list[L] = [a]"), "ModuleList") == after


@pytest.mark.parametrize(
    ("container", "body", "is_fixed"),
    [
        ("ModuleList", "«self.h» = [L(), None, act, *more] * 2", True),
        ("ModuleList", "«self.h» = [L(), nn.functional.relu]", False),
        ("ModuleList", "«self.h» = [(L(), L()) for _ in r]", False),
        ("ModuleList", "«self.h» = []\nself.h.append(L())\nself.h += [L()]\nself.h[0] = L()", True),
        ("ModuleList", "«self.h» = []\nself.h.append([L(), L()])", False),
        ("ModuleList", "«self.h» = []\nself.h += [L(), nn.functional.relu]", False),
        ("ModuleList", "«self.h» = [L()]\nself.h.reverse()", False),
        ("ModuleList", "«self.h» = [L()]\nevery = [a] + self.h", False),
        ("ModuleList", "«self.h» = [L()]\nif a: self.h = []", False),
        ("ModuleList", "if a: self.h = []\nelse: «self.h» = [L()]", True),
        ("ModuleList", "h = []\nh.append(L())\n«self.h» = h", True),
        ("ModuleList", "h = []\n«self.h» = h\nh.append(L())", False),
        ("ModuleList", "h = [L(), lambda x: x]\n«self.h» = h", False),
        ("ModuleDict", "«self.h» = {'a': b, f'h{i}': c, str(i): d}", True),
        ("ModuleDict", "«self.h» = {task: L() for task in tasks}", True),
        ("ModuleDict", "«self.h» = {1: b}", False),
        ("ModuleDict", "«self.h» = {'train': b}", False),
        ("ModuleDict", "«self.h» = dict(type=b)", False),
        ("ModuleDict", "«self.h» = {i: L() for i in range(2)}", False),
        ("ModuleDict", "«self.h» = {}\nfor i, n in enumerate(ns): self.h[i] = L(n)", False),
        ("ModuleDict", "«self.h» = {}\nfor k in (2, 4): self.h[k] = L()", False),
        ("ModuleDict", "«self.h» = {}\nself.h[f'a.{i}'] = L()", False),
        ("ModuleDict", "«self.h» = {'a': b}\nself.h.get('a')", False),
    ],
)
def test_a_container_must_take_all_that_goes_in_and_do_all_that_is_asked(container, body, is_fixed):
    assert bool(fixed(FixKind.USE_CONTAINER, module(body), container)) == is_fixed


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
    top = "import torch\n"
    assert fixed(FixKind.MOVE_BEFORE, top + before, anchor="SGD(m)") == (after and top + after)


def test_a_move_keeps_crlf_and_goes_between_cells():
    moved = apply(FixKind.MOVE_BEFORE, b"def f():\r\n\to = SGD(m)\r\n\tm.cuda()\r\n", "m.cuda()", anchor="SGD(m)")
    assert moved == b"def f():\r\n\tm.cuda()\r\n\to = SGD(m)\r\n"
    cells = notebook("x = 1", "o = SGD(m)", "y = 2\nm.cuda()", "go()")
    moved = apply(FixKind.MOVE_BEFORE, cells, "m.cuda()", anchor="SGD(m)", name="n.ipynb")
    assert moved == notebook("x = 1", "m.cuda()\no = SGD(m)", "y = 2", "go()")
