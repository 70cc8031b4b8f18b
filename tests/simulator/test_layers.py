"""Layers see all that the simulated GPUs do, and the options decide what those GPUs are."""

import dataclasses
import json

import pytest

torch = pytest.importorskip("torch")

from devlint.simulator import Simulation, simulate  # noqa: E402
from devlint.simulator.core.layers import Layer  # noqa: E402
from devlint.simulator.core.machine import machines  # noqa: E402
from devlint.simulator.core.options import GpuModel, Options  # noqa: E402

aten = torch.ops.aten
GPU = torch.device("cuda:1")


class Log(Layer):
    def __init__(self):
        self.steps, self.storages = [], []

    def execute(self, step, proceed):
        self.steps.append(step)
        return proceed(step)

    def tagged(self, storage, tag):
        self.storages.append((storage.data_ptr(), tag.device))


class Witness(torch.utils._python_dispatch.TorchDispatchMode):
    """A mode above the simulator's, which torch itself shows every operator."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.append(operator)
        return operator(*args, **(kwargs or {}))


@pytest.fixture
def layers():
    with simulate(gpus=2):
        yield machines[-1].layers


def training_step():
    """It has a call for each shortcut: a layer, a loss, a plain backward pass, a foreach update and `item`."""
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).to(GPU)
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    loss = torch.nn.functional.mse_loss(model(torch.ones(2, 4, device=GPU)), torch.ones(2, 4, device=GPU))
    loss.backward()
    optimizer.step()
    loss.item()


def test_a_layer_sees_every_operator_forward_and_backward(layers):
    with Witness() as witness:
        training_step()
    layers.append(log := Log())
    training_step()

    def computing(operators):  # Autograd detaches what it hands to a mode, so each mode adds some.
        return [operator for operator in operators if operator is not aten.detach.default]

    seen = computing(step.operator for step in log.steps)
    assert seen == computing(witness.operators)
    assert {aten.addmm.default, aten.t.default, aten.threshold_backward.default, aten._foreach_sqrt.default} < set(seen)
    assert {step.tag.device for step in log.steps if step.operator is aten.mm.default} == {GPU}


def test_a_layer_sees_lists_on_several_devices(layers):
    tensors = [torch.ones(2, device="cuda:0"), torch.ones(2, device=GPU)]
    layers.append(log := Log())
    results = torch._foreach_neg(tensors)
    assert [(step.operator, step.tag) for step in log.steps] == [(aten._foreach_neg.default, None)]
    assert log.storages == [(result.data_ptr(), result.device) for result in results]


def test_a_layer_hears_of_storages_that_no_operator_makes(layers, tmp_path):
    torch.save(torch.ones(2, device=GPU), tmp_path / "ones.pt")
    layers.append(log := Log())
    loaded = torch.load(tmp_path / "ones.pt")
    assert (loaded.data_ptr(), GPU) in log.storages


def test_layers_run_in_order_and_can_replace_an_operator(layers):
    class Negating(Layer):
        def execute(self, step, proceed):
            return proceed(step._replace(operator=aten.neg.default) if step.operator is aten.abs.default else step)

    one = torch.ones((), device=GPU)
    layers += [before := Log(), Negating(), after := Log()]
    result = one.abs()
    assert (before.steps[0].operator, after.steps[0].operator) == (aten.abs.default, aten.neg.default)
    assert (result.item(), result.device) == (-1, GPU)


def test_a_refused_operator_reaches_no_layer(layers):
    on_gpu, on_cpu = torch.ones(2, device=GPU), torch.ones(2)
    layers.append(log := Log())
    with pytest.raises(RuntimeError, match="same device"):
        on_gpu + on_cpu
    assert log.steps == []


def test_a_nested_simulation_has_its_own_layers(layers):
    layers.append(log := Log())
    with simulate(gpus=2):
        torch.ones(2, device=GPU)
    assert (log.steps, log.storages) == ([], [])


def test_the_gpus_are_of_the_model_in_the_options():
    with Simulation(Options(1, model=GpuModel(name="small", major=7, minor=5, total_memory=2**34))):
        assert (torch.cuda.get_device_name(), torch.cuda.get_device_capability()) == ("small", (7, 5))
        assert torch.cuda.mem_get_info() == (2**34, 2**34)
        assert torch.cuda.get_arch_list() == ["sm_75"]


def test_options_survive_the_way_to_a_child_process():
    options = Options(2, True, ((0, 1),), GpuModel(major=9))
    assert Options.from_json(json.loads(json.dumps(dataclasses.asdict(options)))) == options
