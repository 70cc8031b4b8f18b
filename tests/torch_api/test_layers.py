"""The hand-written tables of layers against torch itself, on simulated GPUs."""

import inspect
import re

import pytest

from devlint.knowledge.torch_api import layers

torch = pytest.importorskip("torch")

from tests.torch_api.samples import real  # noqa: E402

pytestmark = pytest.mark.usefixtures("simulated_gpus")
nn = torch.nn
GPU = torch.device("cuda:1")


def test_every_known_class_is_a_module():
    found = {name: getattr(nn, name, None) or getattr(nn.parallel, name) for name in layers.KNOWN}
    assert [name for name, cls in found.items() if not issubclass(cls, nn.Module)] == []


def test_only_these_classes_are_unknown():
    classes = {name for name, cls in vars(nn).items() if inspect.isclass(cls) and issubclass(cls, nn.Module)}
    abstract = {"Container", "RNNBase", "RNNCellBase"}
    # Each gives a scalar without comparing all its inputs, or has weights as well: no table describes that.
    unlike_any_table = {"AdaptiveLogSoftmaxWithLoss", "CTCLoss", "LinearCrossEntropyLoss"}
    assert classes - layers.KNOWN <= abstract | unlike_any_table


@pytest.mark.parametrize("name", sorted(layers.LISTS | layers.DICTS))
def test_containers_move_what_they_hold(name):
    item = nn.Parameter(real(4)) if name.startswith("Parameter") else nn.Linear(4, 4)
    container = getattr(nn, name)()
    container.update({"item": item}) if name in layers.DICTS else container.append(item)
    assert {p.device for p in container.to(GPU).parameters()} == {GPU}


def test_wrappers_prefix_their_keys():
    for wrapper in (nn.DataParallel(nn.Linear(4, 4)), torch.compile(nn.Linear(4, 4))):
        assert next(iter(wrapper.state_dict())) == layers.WRAPPERS[type(wrapper).__name__] + "weight"


@pytest.mark.parametrize("wrapper", [nn.DataParallel, nn.parallel.DistributedDataParallel])
def test_the_wrappers_own_attributes_are_all_listed(wrapper):
    assigned = re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(wrapper))
    own = {name for name in {*dir(wrapper), *assigned} - set(dir(nn.Module)) if not name.startswith("_")}
    assert own - {"module"} <= layers.PARALLEL_ATTRIBUTES


def test_module_methods_exist_and_tensors_lack_the_telling_ones():
    assert [name for name in layers.MODULE_METHODS | layers.MODULE_ONLY_METHODS if not hasattr(nn.Module, name)] == []
    assert [name for name in layers.MODULE_ONLY_METHODS if hasattr(torch.Tensor, name)] == []


def test_weight_attributes_are_tensors_of_some_layer():
    built = [nn.BatchNorm1d(4), nn.MultiheadAttention(4, 2), nn.RNN(4, 4), nn.RNNCell(4, 4)]
    assert {key for layer in built for key in layer.state_dict(keep_vars=True)} >= layers.WEIGHT_ATTRIBUTES


def test_the_table_has_every_optimizer():
    classes = {name for name, value in vars(torch.optim).items() if inspect.isclass(value)}
    assert classes - {"Optimizer"} <= layers.OPTIMIZERS


@pytest.mark.parametrize("name", sorted(layers.STACKS))
def test_a_stack_is_where_its_layer_was(name):
    stack = getattr(nn, name)(getattr(nn, f"{name}Layer")(4, 2, 4).to(GPU), 2)
    assert {p.device for p in stack.parameters()} == {GPU}


def test_the_table_has_every_public_attribute_of_data_parallel():
    own = set(dir(nn.DataParallel(nn.Identity()))) - set(dir(nn.Module()))
    assert {name for name in own if not name.startswith("_")} <= layers.PARALLEL_ATTRIBUTES
