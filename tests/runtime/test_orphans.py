"""Parameters that an optimizer holds but the model no longer uses, and their innocent look-alikes."""

import copy

import pytest
import torch
from torch import nn

import devlint
from tests.runtime.support import backward, blamed, names, network, train, trained


def assign(model):
    model.load_state_dict(network().state_dict(), assign=True)
    return model


def through_meta(model):
    model.to("meta").to_empty(device="cpu").load_state_dict(network().state_dict())
    return model


def new_head(model):
    model.head = nn.Linear(4, 7)
    return model


def new_weight(model):
    model.head.weight = nn.Parameter(torch.ones(2, 4))
    return model


@pytest.mark.parametrize("replace", [assign, through_meta, copy.deepcopy, lambda model: model.to("meta")])
def test_a_whole_model_replaced_beforehand_raises_on_entry(replace):
    model, opt = trained()
    model = replace(model)
    with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL001") as caught:
        devlint.guard(model, opt).start()
    assert names(caught.value) == ["encoder.weight", "encoder.bias", "head.weight", "head.bias"]


@pytest.mark.parametrize("replace", [assign, through_meta, new_head, new_weight])
def test_a_replacement_under_the_guard_names_its_line(guard, replace):
    model, opt = trained()
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError, match=r"^DVL001") as caught:
        train(model, opt, 10)
        train(replace(model), opt)
    assert "head.weight" in names(caught.value)
    assert blamed(caught.value, "replaced").startswith("model.")


def test_a_part_replaced_beforehand_shows_in_the_gradients(guard):
    model, opt = trained()
    model.head.bias = nn.Parameter(torch.ones(2))
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError) as caught:
        train(model, opt)
    assert names(caught.value) == ["head.bias"]


def test_a_layer_replaced_beforehand_by_one_of_another_size_raises_on_entry():
    model, opt = trained()
    with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL001") as caught:
        devlint.guard(new_head(model), opt).start()
    assert names(caught.value) == ["head.weight", "head.bias"]


def test_a_layer_of_a_model_that_the_guard_was_not_given_is_in_order():
    model, probe = network(), nn.Linear(2, 3)
    opt = torch.optim.Adam([*model.head.parameters(), *probe.parameters()])
    with devlint.guard(model, opt):
        train(nn.Sequential(model, probe), opt)
    assert len(opt.state) == 4


def test_training_a_deep_copy_while_the_original_lives():
    original, opt = trained()
    with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL001") as caught, devlint.guard():
        model = copy.deepcopy(original)
        train(model, opt)
    assert blamed(caught.value, "replaced") == "model = copy.deepcopy(original)"


def test_an_idle_step_beside_an_unrelated_look_alike_is_in_order(guard):
    model, other = network(), network()
    opt = torch.optim.Adam(model.parameters())
    with guard(model, opt):
        backward(other)
        opt.step()
    assert not opt.state


def test_a_step_with_a_closure(guard):
    model = network()
    opt = torch.optim.LBFGS(model.parameters(), max_iter=1)
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError, match=r"^DVL001"):
        train(new_head(model), opt)


def test_a_new_head_that_is_trained_is_in_order(guard):
    model, opt = trained()
    with guard(model, opt):
        new_head(model).load_state_dict(model.state_dict())
        opt.add_param_group({"params": model.head.parameters()})
        train(model, opt)
        second = torch.optim.SGD(new_head(model).head.parameters())
        train(model, opt)
        second.step()
    assert model.head.weight.grad is not None


def test_parameters_outside_the_model_are_in_order(guard):
    model = network()
    used, unused = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(5))
    opt = torch.optim.Adam([*model.encoder.parameters(), used, unused])
    with guard(model, opt):
        (model(torch.ones(4)) * used).sum().backward()
        opt.step()
    assert used in opt.state


def test_a_target_network_is_in_order(guard):
    model, opt = trained()
    target = copy.deepcopy(model)
    with guard(model, target, opt):
        backward(target)
        train(model, opt, 2)
    assert opt.state[model.head.bias]["step"] == 3


def test_tying_and_parametrizing_keep_the_parameters(guard):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    opt = torch.optim.Adam(model.parameters())
    with guard(model, opt):
        model[1].bias = model[0].bias
        nn.utils.parametrize.register_parametrization(model[0], "weight", nn.Tanh())
        train(model, opt, 2)
    assert len(opt.state) == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_master_copies_on_the_cpu_are_in_order(gpu, guard, dtype):
    model = network(gpu)
    masters = [nn.Parameter(parameter.detach().to("cpu", dtype)) for parameter in model.parameters()]
    opt = torch.optim.Adam(masters)
    with guard(model, opt):
        for _ in range(2):
            backward(model)
            for master, parameter in zip(masters, model.parameters(), strict=True):
                master.grad = parameter.grad.to(master)
            opt.step()
            opt.zero_grad()
    assert len(opt.state) == 4


def test_swapping_keeps_the_parameters(guard):
    model, opt = trained()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        with guard(model, opt):
            opt.state_dict()
            train(assign(model).double().float(), opt)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert opt.state[model.head.bias]["step"] == 2


def test_lazy_modules_are_in_order(gpu, guard):
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d())
    opt = torch.optim.Adam(model.parameters())
    with guard(model, opt):
        assert not devlint.audit(model, opt)
        train(model.to(gpu), opt)
    assert len(opt.state) == 4
