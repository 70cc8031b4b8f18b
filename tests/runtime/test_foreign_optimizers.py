"""Optimizers that are not torch's own: wrappers, and those that keep state on the CPU on purpose."""

from types import SimpleNamespace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import devlint
from tests.runtime.support import network, train, trained


class Signum(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    @torch.no_grad()
    def step(self):
        self.state["calls"] = self.state.get("calls", 0) + 1
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state.setdefault("seed", torch.zeros(16))
            state.setdefault("step", torch.ones((), device=parameter.device))
            self.update(parameter, state)

    def update(self, parameter, state):
        parameter.sub_(state.setdefault("velocity", torch.zeros_like(parameter)).add_(parameter.grad).sign())


class OffloadedSignum(Signum):
    def update(self, parameter, state):
        average = state.setdefault("exp_avg", torch.zeros(parameter.shape)).add_(parameter.grad.cpu())
        parameter.sub_(average.sign().to(parameter.device))


class OffloadedAdam(torch.optim.Adam):
    def step(self):
        devlint.move_optimizer(self)
        super().step()
        devlint.move_optimizer(self, "cpu")


class Forwarder(torch.optim.Optimizer):
    """Like Accelerate's and Lightning's: no `Optimizer.__init__`, and so no hooks."""

    def __init__(self, inner):
        self.inner = inner

    def step(self):
        self.inner.step()

    def zero_grad(self):
        self.inner.zero_grad()


def test_an_unknown_optimizer_is_checked_too(gpu, guard):
    model, opt = trained(kind=Signum)
    with guard(model, opt), pytest.raises(devlint.DeviceMismatchError) as caught:
        train(model.to(gpu), opt)
    assert {m.name.rpartition("[")[2] for m in caught.value.mismatches} == {"'velocity']"}
    assert caught.value.__cause__ is None


@pytest.mark.parametrize("kind", [Signum, OffloadedSignum, OffloadedAdam])
def test_deliberate_layouts_are_silent(gpu, guard, kind):
    model, opt = trained(gpu, kind)
    with guard(model, opt):
        assert len(set(train(model, opt, 2))) == 2


def test_offloading_through_step_hooks_is_silent(gpu, guard):
    model, opt = trained(gpu)
    opt.register_step_pre_hook(lambda opt, *_: devlint.move_optimizer(opt) and None)
    opt.register_step_post_hook(lambda opt, *_: devlint.move_optimizer(opt, "cpu"))
    with guard(model, opt):
        train(model, opt, 3)
    assert opt.state[model.head.bias]["exp_avg"].is_cpu


class Shuttle:
    def fetch(self, opt):
        for parameter, state in opt.state.items():
            state.update({key: value.to(parameter.device) for key, value in state.items() if key != "step"})


def test_offloading_through_an_object_that_a_global_hook_calls_is_silent(gpu, guard):
    (model, opt), job = trained(), SimpleNamespace(shuttle=Shuttle())
    with guard(model, opt), register_optimizer_step_pre_hook(lambda opt, *_: job.shuttle.fetch(opt)):
        train(model.to(gpu), opt)
    assert opt.state[model.head.bias]["step"] == 2


class OffloadingForwarder(Forwarder):
    def step(self):
        devlint.move_optimizer(self.inner).step()
        devlint.move_optimizer(self.inner, "cpu")


def test_offloading_by_a_wrapper_is_silent(gpu, guard):
    model, opt = trained(gpu, lambda parameters: OffloadingForwarder(torch.optim.Adam(parameters)))
    with guard(model, opt):
        model.load_state_dict(model.state_dict())
        train(model, opt)
    assert not devlint.audit(model, opt)


class CastingSignum(Signum):
    def update(self, parameter, state):
        velocity = state.setdefault("velocity", torch.zeros_like(parameter)).add_(parameter.grad.to(torch.float32))
        parameter.copy_(parameter - velocity.sign())


class MovableAdam(torch.optim.Adam):
    def cuda(self):
        devlint.move_optimizer(self, "cuda")


class LoggingAdam(torch.optim.Adam):
    """Its attribute `train` has nothing to do with this module's function of that name."""

    train = True

    def step(self):
        if self.train and torch.cuda.is_available():
            self.norm = self.param_groups[0]["params"][0].grad.norm().cpu()
        super().step()


def test_an_offloading_optimizers_model_may_move_away_and_back(gpu, guard):
    model, opt = trained(gpu, OffloadedAdam)
    with guard(model, opt):
        train(model, opt)
        train(model.cpu().to(gpu), opt)
    assert opt.state[model.head.bias]["step"] == 3


def test_a_scheduler_does_not_put_off_the_check_on_entry(gpu):
    model, opt = trained(kind=MovableAdam)
    torch.optim.lr_scheduler.StepLR(opt, 1)
    with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004"), devlint.guard(model.to(gpu), opt):
        pass


def looks_like_offloading(opt, args, kwargs):
    offload = torch.ones(1).to("cpu")
    opt.param_groups[0]["hooked"] = offload.item()


@pytest.mark.parametrize("kind", [torch.optim.Adam, CastingSignum, MovableAdam, LoggingAdam])
@pytest.mark.parametrize("globally", [False, True])
def test_a_step_is_stopped_after_hooks_that_fetch_nothing(gpu, guard, kind, globally):
    model, opt = trained(kind=kind)
    register = register_optimizer_step_pre_hook if globally else opt.register_step_pre_hook
    with guard(model, opt), register(looks_like_offloading), pytest.raises(devlint.DeviceMismatchError, match="DVL004"):
        train(model.to(gpu), opt)
    assert opt.param_groups[0]["hooked"] and opt.state[model.head.bias]["step"] == 1
    assert not opt._optimizer_step_pre_hooks


def test_a_step_is_stopped_after_a_hook_that_strands_the_state(gpu, guard):
    model, opt = trained(gpu)
    with guard(model, opt):
        train(model, opt, 5)
        opt.register_step_pre_hook(lambda opt, *_: devlint.move_optimizer(opt, "cpu") and None)
        with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004"):
            train(model, opt)
    assert opt.state[model.head.bias]["step"] == 6


def test_steps_go_on_after_a_hook_has_raised(guard):
    model, opt = trained()
    with guard(model, opt):
        with register_optimizer_step_pre_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
            train(model, opt)
        opt.register_step_pre_hook(looks_like_offloading)
        train(model, opt, 2)
    assert list(opt._optimizer_step_pre_hooks.values()) == [looks_like_offloading]


def test_a_hook_may_remove_itself_and_replace_the_arguments(guard):
    def once(opt, args, kwargs):
        handle.remove()
        return args, {"closure": lambda: "replaced"}

    model, opt = trained()
    handle = opt.register_step_pre_hook(once)
    with guard(model, opt):
        assert [opt.step(), opt.step()] == ["replaced", None]


def test_a_hook_may_fetch_state_that_is_apart_on_entry(gpu):
    model, opt = trained()
    opt.register_step_pre_hook(lambda opt, *_: Shuttle().fetch(opt))
    assert "not judged: Adam has state apart" in str(devlint.audit(model.to(gpu), opt))
    with devlint.guard(model, opt):
        train(model, opt)
    assert opt.state[model.head.bias]["step"] == 2


def test_state_that_was_given_the_benefit_of_the_doubt_is_explained_when_the_step_fails(gpu, guard):
    model, opt = trained(kind=Signum)
    model.to(gpu)
    with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004") as caught, guard(model, opt):
        train(model, opt)
    assert type(caught.value.__cause__) is RuntimeError


def test_paged_state_is_left_alone(gpu):
    model, opt = trained(gpu)
    state = opt.state[model.head.bias]
    paged = state["exp_avg"] = state["exp_avg"].cpu()
    paged.is_paged = True
    assert not devlint.audit(model, opt)
    assert devlint.move_optimizer(opt).state[model.head.bias]["exp_avg"] is paged


def test_a_wrapper_is_checked_and_moved_through_its_inner_optimizer(gpu):
    model = network()
    opt = Forwarder(torch.optim.Adam(model.parameters()))
    with devlint.guard(model, opt):
        train(model, opt)
        with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004 Adam"):
            train(model.to(gpu), opt)
        train(model, devlint.move_optimizer(opt))
