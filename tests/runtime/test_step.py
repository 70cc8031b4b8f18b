"""What the guard checks on entry and before a step."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

import devlint
from devlint.live.findings import attached_to
from tests.runtime.support import (
    CPU,
    backward,
    blamed,
    every_optimizer,
    names,
    network,
    pair_for,
    skip_if_torch_refuses,
    train,
    trained,
)


def test_stranded_state_is_named_on_entry(gpu):
    model, opt = trained()
    model.to(gpu)
    with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004 Adam") as caught, devlint.guard(model, opt):
        pytest.fail("the block must not run")
    first = caught.value.mismatches[0]
    assert (first.name, first.device, first.expected) == ("state['encoder.weight']['exp_avg']", CPU, gpu)
    assert len(caught.value.mismatches) == 8
    assert f"is on cpu, expected {gpu}" in str(caught.value)


def test_the_error_is_a_picklable_runtime_error(gpu):
    model, opt = trained()
    with pytest.raises(RuntimeError) as caught:
        devlint.guard(model.to(gpu), opt).start()
    clone = pickle.loads(pickle.dumps(caught.value))
    assert type(clone) is devlint.DeviceMismatchError
    assert (str(clone), clone.mismatches, clone.code) == (str(caught.value), caught.value.mismatches, "DVL004")


def test_the_load_and_the_move_are_named_and_nothing_changes(gpu, guard):
    saved = trained()[1].state_dict()
    model = network()
    opt = torch.optim.Adam(model.parameters())
    with guard(model, opt):
        opt.load_state_dict(saved)
        model.to(gpu)
        backward(model)
        before = devlint.cpu_state_dict({"model": model, "opt": opt})
        for _ in range(2):
            with pytest.raises(devlint.DeviceMismatchError) as caught:
                opt.step()
        after = devlint.cpu_state_dict({"model": model, "opt": opt})
        torch.testing.assert_close([after["model"], after["opt"]["state"]], [before["model"], before["opt"]["state"]])
        devlint.move_optimizer(opt)
        opt.step()
    assert blamed(caught.value, "state loaded") == "opt.load_state_dict(saved)"
    assert blamed(caught.value, "model moved") == "model.to(gpu)"
    assert "state['head.bias']['exp_avg_sq']" in names(caught.value)


@every_optimizer
def test_every_optimizer_trains_resumes_and_strands(gpu, kind, options):
    skip_if_torch_refuses(kind, options, gpu)
    plain = train(*pair_for(kind, options, gpu), steps=4)
    model, opt = pair_for(kind, options, gpu)
    with devlint.guard(model, opt):
        losses = train(model, opt, 2)
        opt.load_state_dict(devlint.cpu_state_dict(opt))
        losses += train(model, opt, 2)
        model.cpu()
        with pytest.raises(devlint.DeviceMismatchError, match="DVL004"):
            train(model, opt)
    assert losses == plain


def test_state_edited_after_many_sound_steps(gpu, guard):
    model, opt = trained(gpu)
    with guard(model, opt):
        train(model, opt, 10)
        state = opt.state[model.head.bias]
        state["exp_avg"].data = state["exp_avg"].cpu()
        with pytest.raises(devlint.DeviceMismatchError) as caught:
            opt.step()
    assert names(caught.value) == ["state['head.bias']['exp_avg']"]


def test_one_mistake_has_one_cause_on_the_rank_that_saves_and_on_the_others(gpu, guard):
    causes = set()
    for saves in (True, False):
        model, opt = trained(gpu)
        with guard(model, opt), pytest.raises(devlint.DeviceMismatchError) as caught:
            saved = saves and opt.state_dict()
            state = opt.state[model.head.bias]
            state["exp_avg"].data = state["exp_avg"].cpu()
            opt.step()
        assert ("state_dict() taken" in str(caught.value)) == bool(saved)
        causes |= {(finding.code, finding.cause) for finding in attached_to(caught.value)}
    assert len(causes) == len({code for code, _ in causes})


def test_editing_the_live_state_dict_names_the_store(gpu, guard):
    def to_host(slots):
        for key, value in slots.items():
            slots[key] = value.cpu()

    model, opt = trained(gpu)
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError, match=r"^DVL005") as caught:
        snapshot = opt.state_dict()
        for slots in snapshot["state"].values():
            to_host(slots)
        torch.save(opt.state_dict(), io.BytesIO())
        opt.step()
    assert blamed(caught.value, "state_dict() taken") == "snapshot = opt.state_dict()"
    assert blamed(caught.value, "state overwritten") == "slots[key] = value.cpu()"


def test_a_move_after_saving_is_blamed_on_the_move(gpu, guard):
    model, opt = trained(gpu)
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004") as caught:
        opt.state_dict()
        model.cpu()
        opt.step()
    assert blamed(caught.value, "model moved") == "model.cpu()"


def test_offloaded_state_that_never_came_back(gpu, guard):
    model, opt = trained(gpu)
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError) as caught:
        devlint.move_optimizer(opt, "cpu")
        opt.step()
    assert blamed(caught.value, "state moved") == 'devlint.move_optimizer(opt, "cpu")'


def test_adagrad_is_stranded_before_its_first_step(gpu, guard):
    model = network()
    opt = torch.optim.Adagrad(model.parameters())
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError, match=r"(?s)^DVL001.*when it is built"):
        train(model.to(gpu), opt)


def test_a_scalar_parameters_moments_are_no_exception(gpu):
    scale = nn.Parameter(torch.tensor(1.0))
    opt = torch.optim.Adam([scale])
    scale.backward()
    opt.step()
    scale.grad, scale.data = None, scale.data.to(gpu)
    assert names(devlint.audit(opt)) == ["state['group0.param0']['exp_avg']", "state['group0.param0']['exp_avg_sq']"]


def test_an_optimizer_alone_still_gets_its_parameters_names(gpu):
    model, opt = trained()
    model.to(gpu)
    assert devlint.audit(opt)[0].name == "state['encoder.weight']['exp_avg']"


def test_a_gradient_left_behind(gpu, guard):
    model, opt = trained(kind=torch.optim.SGD)
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError) as caught:
        model.head.bias.data = model.head.bias.data.to(gpu)
        opt.step()
    assert [(m.name, m.device, m.expected) for m in caught.value.mismatches] == [("head.bias.grad", CPU, gpu)]


@pytest.mark.parametrize("mode", ["fused", "capturable"])
def test_a_fused_or_capturable_counter_must_be_on_the_gpu(gpu, mode):
    model, opt = trained(gpu, **{mode: True})
    state = opt.state[model.head.bias]
    state["step"] = state["step"].cpu()
    assert [(m.name, m.severity) for m in devlint.audit(model, opt)] == [("state['head.bias']['step']", "error")]


def test_the_mode_is_read_from_the_loaded_groups(gpu, guard):
    model, opt = trained(gpu, fused=True)
    with guard(model, opt):
        opt.load_state_dict(devlint.cpu_state_dict(trained(gpu)[1]))
        train(model, opt)
    assert opt.defaults["fused"] and opt.state[model.head.bias]["step"].device == CPU


def test_a_counter_on_the_gpu_is_a_warning_given_once(gpu, guard):
    model, opt = trained(gpu)
    with guard(model, opt), pytest.warns(devlint.DeviceWarning, match=r"^DVL026") as caught:
        opt.load_state_dict(devlint.cpu_state_dict(opt))
        for state in opt.state.values():
            for key, value in state.items():
                state[key] = value.to(gpu)
        train(model, opt, 3)
    assert len(caught) == 1
    assert blamed(caught[0].message, "state overwritten") == "state[key] = value.to(gpu)"


def test_a_counter_on_another_gpu_is_an_error(gpus):
    model, opt = trained(gpus[0])
    state = opt.state[model.head.bias]
    state["step"] = state["step"].to(gpus[1])
    assert [(m.code, m.device) for m in devlint.audit(model, opt)] == [("DVL004", gpus[1])]


def test_a_default_device_puts_counters_on_the_gpu_by_itself(gpu, guard):
    with torch.device(gpu):
        model, opt = trained(gpu, torch.optim.RMSprop)
        with guard(model, opt):
            train(model, opt, 2)
    assert opt.state[model.head.bias]["step"].device == gpu


def test_a_buffer_apart_warns_at_the_step_only(gpu, guard):
    model, opt = trained(gpu)
    model.head.register_buffer("scalar", torch.tensor(1.0))
    with guard(model, opt):
        train(model, opt, 6)
        model.head.register_buffer("mask", torch.ones(2))
        model.load_state_dict(model.state_dict())
        with pytest.warns(devlint.DeviceWarning, match="buffer") as caught:
            train(model, opt, 3)
    assert [names(each.message) for each in caught] == [["head.mask"]]
    assert caught[0].filename.endswith("support.py")


def test_a_model_split_over_devices_is_silent(gpus, guard):
    model = nn.ModuleList([nn.BatchNorm1d(4).to(device) for device in (CPU, *gpus)])
    opt = torch.optim.Adam(model.parameters())
    with guard(model, opt):
        for _ in range(2):
            for part in model:
                backward(part)
            opt.step()
            opt.load_state_dict(devlint.cpu_state_dict(opt))
    assert {state["exp_avg"].device for state in opt.state.values()} == {CPU, *gpus}


def test_moving_away_and_back_and_moving_before_any_state_are_silent(gpu, guard):
    model = network()
    opt = torch.optim.Adam(model.parameters())
    with guard(model, opt):
        first = train(model.to(gpu), opt)
        model.cpu().to(gpu)
        assert train(model, opt) < first
        model.cpu()


def test_a_frozen_part_may_leave_its_state_behind(gpu, guard):
    model, opt = trained(gpu)
    with guard(model, opt):
        opt.zero_grad()
        model.encoder.requires_grad_(False).cpu()
        backward(model.head)
        opt.step()
    assert opt.state[model.head.bias]["step"] == 2


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("scheduler_first", [True, False])
def test_schedulers_and_the_scaler_work_as_without_it(gpu, guard, scheduler_first):
    model = network(gpu)
    opt = torch.optim.Adam(model.parameters(), lr=1.0)
    scaler = torch.amp.GradScaler(gpu.type)
    early = scheduler_first and torch.optim.lr_scheduler.ExponentialLR(opt, 0.5)
    with guard(model, opt):
        scheduler = early or torch.optim.lr_scheduler.ExponentialLR(opt, 0.5)
        for _ in range(2):
            scaler.scale(model(torch.ones(1, 4, device=gpu)).sum()).backward()
            scaler.step(opt)
            scaler.update()
            scheduler.step()
        model.cpu()
        with pytest.raises(devlint.DeviceMismatchError):
            opt.step()
    assert scheduler.get_last_lr() == [0.25]


def test_the_stated_device_is_enforced(gpus, guard):
    model, opt = trained(gpus[1], torch.optim.SGD)
    for device in ("cuda", gpus[1], str(gpus[1]), gpus[1].index):
        with guard(model, opt, device=device):
            opt.step()
    with pytest.raises(devlint.DeviceMismatchError) as caught, guard(model, opt, device=gpus[0]):
        opt.step()
    assert names(caught.value) == ["encoder.weight", "encoder.bias", "head.weight", "head.bias"]
    assert {(m.device, m.expected) for m in caught.value.mismatches} == {(gpus[1], gpus[0])}


@pytest.mark.parametrize(
    ("actual", "stated", "matches"),
    [("mps:0", "mps", True), ("xpu:1", "xpu", True), ("cpu", "cpu:0", True), ("xpu:0", "cuda:0", False)],
)
def test_all_accelerators_match_alike(actual, stated, matches):
    from devlint.runtime.objects import is_at

    assert is_at(torch.device(actual), torch.device(stated)) is matches


def test_any_device_but_the_cpu_counts_as_an_accelerator():
    model, opt = trained()
    saved = copy.deepcopy(opt.state_dict())
    saved["state"][0]["exp_avg"] = saved["state"][0]["exp_avg"].to("meta")
    with devlint.guard(model, opt), pytest.raises(devlint.DeviceMismatchError, match="is on meta, expected cpu"):
        opt.load_state_dict(saved)
