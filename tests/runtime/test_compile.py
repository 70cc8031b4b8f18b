"""`torch.compile` and torch's other program transforms, for real and so on the CPU."""

import contextlib
import copy

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters
from torch.nn.utils import prune

import devlint
from tests.runtime.support import backward, network, train, trained


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch._dynamo.reset()


class Descent(torch.optim.Optimizer):
    """Compiles whole, unlike Adam."""

    def __init__(self, params):
        super().__init__(params, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad)


class Busy(nn.Module):
    """Does in its forward pass what the guard has hooks on."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total = self.total + 1
        return self.layer.to(x.device)(x) + self.total


def compiled_run(context, kind):
    torch._dynamo.reset()
    counters.clear()
    torch.manual_seed(0)
    model, backend = Busy(), CompileCounter()
    opt = kind(model.parameters())
    forward = torch.compile(model, backend=backend)
    step = torch.compile(lambda: opt.step(), backend=backend, fullgraph=kind is Descent)
    with context(model, opt):
        for _ in range(3):
            backward(forward)
            step()
    return sum(counters["graph_break"].values()), (backend.frame_count, backend.op_count, model.layer.bias.tolist())


@pytest.mark.parametrize("kind", [torch.optim.Adam, Descent])
def test_no_more_graph_breaks_and_the_same_graphs(kind):
    plain_breaks, plain = compiled_run(lambda *_: contextlib.nullcontext(), kind)
    breaks, guarded = compiled_run(devlint.guard, kind)
    assert breaks <= plain_breaks and guarded == plain


def test_a_call_that_breaks_the_graph_anyway_breaks_it_once():
    def breaks(context):
        torch._dynamo.reset()
        counters.clear()
        with context:
            torch.compile(lambda x: model.double().float()(x), backend="eager")(torch.ones(4))
        return sum(counters["graph_break"].values())

    model = nn.Linear(4, 4)
    assert breaks(devlint.guard()) == breaks(contextlib.nullcontext())


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.Adam, Descent])
def test_a_compiled_step_is_still_checked(kind, hooked):
    model = nn.Linear(4, 1, bias=False)
    opt = kind(model.parameters())
    if hooked:
        opt.register_step_pre_hook(lambda *_: None)
    step = torch.compile(lambda: opt.step(), backend="eager")
    with devlint.guard(model, opt):
        if kind is not Descent:  # That one is checked only while it is traced.
            backward(model)
            step()
        model.weight = nn.Parameter(torch.ones(1, 4))
        with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL001"):
            step()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "transform",
    [
        torch.jit.script,
        lambda model: torch.jit.trace(model, torch.ones(3, 4)),
        torch.fx.symbolic_trace,
        lambda model: torch.export.export(model, (torch.ones(3, 4),)).module(),
        lambda model: prune.l1_unstructured(model.head, "weight", 0.5) and model,
        lambda model: nn.utils.parametrizations.weight_norm(model.head) and model,
        lambda model: (torch.func.functional_call(model, network().state_dict(), torch.ones(4)), model)[1],
        lambda model: copy.deepcopy(model).share_memory(),
    ],
    ids=["script", "trace", "fx", "export", "prune", "weight_norm", "functional_call", "share_memory"],
)
def test_other_transforms_are_silent(transform):
    with devlint.guard():
        model = transform(trained()[0])
        opt = torch.optim.Adam(model.parameters())
        model.double().float().load_state_dict(devlint.cpu_state_dict(model))
        with devlint.guard(model, opt):
            first, second = train(model, opt, 2)
        assert second < first and not devlint.audit(model, opt)
