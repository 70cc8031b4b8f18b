"""The tables of layers, losses and optimizers against torch itself, on simulated GPUs."""

import inspect
import re

import pytest

from devlint.knowledge.torch_api import layers

torch = pytest.importorskip("torch")

from tests.torch_api.samples import index, placed, real, works  # noqa: E402

nn = torch.nn
GPU = torch.device("cuda:1")
ARGUMENTS = {
    "Transformer": (4, 2, 1, 1, 4),
    "TransformerEncoderLayer": (4, 2, 4),
    "TransformerDecoderLayer": (4, 2, 4),
    "Unflatten": (1, (2, 2)),
}


def build(name, **options):
    cls = getattr(nn, name)
    lists = [ARGUMENTS.get(name, ()), (4,), (4, 4), (4, 4, 1)]
    return cls(*next(args for args in lists if works(cls, args)), **options)


def has_state(module):
    return bool([*module.parameters(), *module.buffers()])


def inputs_for(module):
    m, v = real(4, 4), real(4)
    lists = [(m,), (m, m), (m, m, m), (m, index(4)), (v, v, v), (m, m, v), (index(4, 4),)]
    return next(args for args in [*lists, *((real(2, *[4] * rank),) for rank in (2, 3, 4))] if works(module, args))


def test_every_known_class_is_a_module():
    found = {name: getattr(nn, name, None) or getattr(nn.parallel, name) for name in layers.KNOWN}
    assert [name for name, cls in found.items() if not issubclass(cls, nn.Module)] == []


@pytest.mark.parametrize("name", sorted(layers.WEIGHTED))
def test_a_weighted_layer_needs_its_input_on_its_device(name):
    layer = build(name)
    args = inputs_for(layer)
    assert not works(layer, placed(args, GPU))
    assert not works(layer.to(GPU), args)
    result = layer(*placed(args, GPU))
    assert isinstance(result, tuple) == (name in layers.RETURNS_PAIR)
    assert (result[0] if name in layers.RETURNS_PAIR else result).device == GPU


@pytest.mark.parametrize(("name", "switches"), layers.SWITCHED.items())
def test_switches_decide_whether_a_layer_has_state(name, switches):
    parameters = inspect.signature(getattr(nn, name)).parameters
    off = {keyword: False for keyword, _, _ in switches}
    assert not has_state(build(name, **off))
    for keyword, position, default in switches:
        assert (list(parameters).index(keyword), parameters[keyword].default) == (position, default)
        assert has_state(build(name, **{**off, keyword: True}))


def test_stateless_layers_and_plain_losses_have_nothing_to_move():
    assert [name for name in sorted(layers.STATELESS | layers.LOSSES) if has_state(build(name))] == []


@pytest.mark.parametrize("name", sorted(layers.LOSSES))
def test_a_loss_compares_its_arguments(name):
    loss = build(name)
    args = inputs_for(loss)
    assert loss(*placed(args, GPU)).device == GPU
    assert not works(loss, [args[0].to(GPU), *args[1:]])


@pytest.mark.parametrize("name", sorted(layers.WEIGHT_FIRST_LOSSES))
def test_a_loss_keeps_its_weight_as_a_buffer(name):
    loss = getattr(nn, name)(real(4))
    args = placed(inputs_for(loss), GPU)
    assert not works(loss, args)
    assert works(loss.to(GPU), args)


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
    built = [build(name) for name in (*layers.WEIGHTED, *layers.SWITCHED)]
    assert {key for layer in built for key in layer.state_dict(keep_vars=True)} >= layers.WEIGHT_ATTRIBUTES


def test_the_table_has_every_optimizer():
    classes = {name for name, value in vars(torch.optim).items() if inspect.isclass(value)}
    assert classes - {"Optimizer"} <= layers.OPTIMIZERS


@pytest.mark.parametrize("name", sorted(layers.OPTIMIZERS))
def test_where_an_optimizer_keeps_its_step(name):
    if not hasattr(torch.optim, name):
        pytest.skip(f"torch {torch.__version__} has no {name}")
    table = nn.Embedding(4, 4, sparse=name == "SparseAdam").to(GPU)
    optimizer = getattr(torch.optim, name)(table.parameters())
    assert bool(optimizer.state) == (name == "Adagrad")

    def closure():
        loss = table(index(2).to(GPU)).square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    step = optimizer.state[table.weight].get("step")
    assert (torch.is_tensor(step) and step.device.type == "cpu") == (name in layers.CPU_STEP)


@pytest.mark.parametrize("name", sorted(layers.STACKS))
def test_a_stack_is_where_its_layer_was(name):
    stack = getattr(nn, name)(build(f"{name}Layer").to(GPU), 2)
    assert {p.device for p in stack.parameters()} == {GPU}


@pytest.mark.parametrize("name", sorted(layers.STRICT_LOSSES))
def test_a_strict_loss_excuses_no_cpu_scalar(name):
    loss = build(name)
    scores, target = next(args for args in [(real(4), index()), (real(), real())] if works(loss, args))
    assert not works(loss, [scores.to(GPU), target])


def test_the_table_has_every_public_attribute_of_data_parallel():
    own = set(dir(nn.DataParallel(nn.Identity()))) - set(dir(nn.Module()))
    assert {name for name in own if not name.startswith("_")} <= layers.PARALLEL_ATTRIBUTES
