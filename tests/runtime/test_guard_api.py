"""The ways to use a guard, its options, and its manners."""

import asyncio
import copy
import gc
import inspect
import io
import itertools
import pickle
import subprocess
import sys
import threading
import tracemalloc
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn.modules import module as module_hooks
from torch.optim.optimizer import _global_optimizer_pre_hooks

import devlint
from devlint.runtime import hooks
from tests.runtime.support import names, network, train, trained


def is_guarded(model, opt, gpu):
    """Whether a step on stranded state is stopped by devlint rather than by torch."""
    model.to(gpu)
    with pytest.raises(RuntimeError) as caught:
        opt.step()
    model.cpu()
    return isinstance(caught.value, devlint.DeviceMismatchError)


def torchs_state():
    owners = (torch, torch.serialization, nn.Module, torch.optim.Optimizer, nn.DataParallel)
    tables = (_global_optimizer_pre_hooks, *(v for k, v in vars(module_hooks).items() if k.endswith("_hooks")))
    return [*(dict(vars(owner)) for owner in owners), [len(table) for table in tables], sys.excepthook]


def test_lists_and_dicts_and_their_keys_as_names(gpu):
    (first, first_opt), (second, second_opt) = trained(), trained()
    second.to(gpu)
    with pytest.raises(devlint.DeviceMismatchError) as caught:
        devlint.guard({"actor": first, "critic": second}, [first_opt, (second_opt,)]).start()
    assert names(caught.value)[0] == "state['critic.encoder.weight']['exp_avg']"
    assert devlint.audit(first, second, second_opt)[0].name == "state['Sequential#2.encoder.weight']['exp_avg']"


def test_only_what_was_given_is_checked(gpu):
    mine, other = trained(), trained()
    with devlint.guard(*mine):
        assert is_guarded(*mine, gpu) and not is_guarded(*other, gpu)


def test_as_a_decorator(gpu, guard):
    pair = trained()

    @guard(*pair)
    def recurse(depth):
        """Documented."""
        return (depth == 0 or recurse(depth - 1)) and is_guarded(*pair, gpu)

    @guard(*pair)
    def generate():
        yield is_guarded(*pair, gpu)

    @guard(*pair)
    async def wait():
        return is_guarded(*pair, gpu)

    assert not is_guarded(*pair, gpu)
    assert recurse(2) and recurse(0) and list(generate()) == [True] and asyncio.run(wait())
    assert recurse.__doc__ == "Documented."


def test_start_and_stop_in_any_order(gpu):
    first, second = trained(), trained()
    before = torchs_state()
    one, two = devlint.guard(*first).start().start(), devlint.guard(*second).start()
    one.stop()
    one.stop()
    assert not is_guarded(*first, gpu) and is_guarded(*second, gpu)
    two.stop()
    assert torchs_state() == before


def test_torch_is_restored_after_an_exception(guard):
    pair = trained()
    before = torchs_state()
    with pytest.raises(ZeroDivisionError), guard(*pair):
        assert torchs_state() != before
        raise ZeroDivisionError
    assert torchs_state() == before


def test_a_wrapper_put_on_top_of_the_guards_is_kept(gpu, monkeypatch):
    monkeypatch.setattr(torch, "load", torch.load)
    file = io.BytesIO()
    torch.save(torch.ones(1, device=gpu), file)
    with devlint.guard():
        beneath = torch.load
        torch.load = theirs = lambda file: beneath(file)
    assert torch.load is theirs
    assert torch.load(io.BytesIO(file.getvalue())).device == gpu


@pytest.mark.parametrize(("starts", "stops"), list(itertools.product([(0, 1), (1, 0)], repeat=2)))
def test_stacked_with_the_simulator_in_any_order(starts, stops):
    pair = trained()
    with devlint.simulate(gpus=1):
        pass  # Its first start imports parts of torch.
    before = torchs_state()
    both = devlint.guard(), devlint.simulate(gpus=1)
    for index in starts:
        both[index].start()
    guarded = is_guarded(*pair, "cuda")
    for index in stops:
        both[index].stop()
    # Stopped out of turn, a wrapper may stay beneath the other's, where it only passes calls on.
    assert guarded and torchs_state()[:-1] == before[:-1]
    assert inspect.unwrap(sys.excepthook) is inspect.unwrap(before[-1])


def test_an_uncaught_error_is_explained_after_start(gpu, monkeypatch):
    shown = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, traceback: shown.append(error))
    guard = devlint.guard().start()
    with pytest.raises(RuntimeError) as caught:
        network(gpu)(torch.ones(4))
    sys.excepthook(caught.type, caught.value, caught.tb)
    guard.stop()
    assert names(shown[0]) == ["input of encoder"] and shown[0].__cause__ is caught.value


def test_other_threads_are_guarded(gpu, guard):
    pair, results = trained(), []
    with guard(*pair):
        thread = threading.Thread(target=lambda: results.append(is_guarded(*pair, gpu)))
        thread.start()
        thread.join()
    assert results == [True]


def test_the_inner_guard_decides(gpu):
    model, opt = trained(kind=torch.optim.SGD)
    with devlint.guard(device=gpu):
        with devlint.guard(model, opt, on_mismatch="warn"), pytest.warns(devlint.DeviceWarning):
            opt.step()
        with devlint.guard(model, opt, ignore="*"):
            opt.step()
        with pytest.raises(devlint.DeviceMismatchError):
            opt.step()


def test_warn_mode_warns_once_for_each_cause(gpu, guard):
    model, opt = trained(kind=torch.optim.SGD)
    with pytest.warns(devlint.DeviceWarning) as caught, guard(model, opt, device=gpu, on_mismatch="warn"):
        train(model, opt, 3)
        model.head.register_buffer("mask", torch.ones(2, device=gpu))
        train(model, opt, 3)
    assert [(each.message.code, each.message.severity) for each in caught] == [
        ("DVL011", "error"),
        ("DVL011", "warning"),
    ]


def test_a_handler_takes_the_warnings(gpu):
    model, received = network(), []
    guard = devlint.guard(model, device=gpu, on_mismatch="warn")
    guard.on_warning = received.append
    with guard:
        assert [each.code for each in received] == ["DVL011"]


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        ("DVL004", 0),
        (["dvl004"], 0),
        (["stranded-optimizer-state"], 0),
        (["DVL001"], 8),
        (["encoder.*"], 4),
        ("encoder", 4),
        ("enc", 8),
        (["*.bias", "exp_avg"], 2),
        (["state['module.head.bias']['exp_avg']"], 7),
    ],
)
def test_ignore(gpu, ignore, left):
    model, opt = trained()
    assert len(devlint.audit(nn.DataParallel(model.to(gpu)), opt, ignore=ignore)) == left


def test_devlint_disable(gpu, guard, monkeypatch):
    pair = trained()
    monkeypatch.setenv("DEVLINT_DISABLE", "1")
    before = torchs_state()
    with guard(*pair, device=gpu):
        assert torchs_state() == before and not is_guarded(*pair, gpu)
    monkeypatch.setenv("DEVLINT_DISABLE", "0")
    with guard(*pair):
        assert is_guarded(*pair, gpu)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda model, opt: devlint.guard(model, None), TypeError, "not NoneType"),
        (lambda model, opt: devlint.guard(model, "cuda"), TypeError, "device="),
        (lambda model, opt: devlint.guard(model.parameters()), TypeError, "not its parameters"),
        (lambda model, opt: devlint.guard(model.state_dict()), TypeError, "under 'encoder.weight'"),
        (lambda model, opt: devlint.guard(torch.optim.Adam), TypeError, "an instance of Adam"),
        (lambda model, opt: devlint.guard(torch.optim.lr_scheduler.StepLR(opt, 1)), TypeError, "its optimizer"),
        (lambda model, opt: devlint.guard(train), TypeError, "parentheses"),
        (lambda model, opt: devlint.guard([]), TypeError, "no module or optimizer"),
        (lambda model, opt: devlint.guard()(model), TypeError, "decorates functions"),
        (lambda model, opt: devlint.guard(device=1.5), TypeError, "not float"),
        (lambda model, opt: devlint.guard(device="gpu"), TypeError, "'gpu' is not a device"),
        (lambda model, opt: devlint.guard(on_mismatch="fix"), TypeError, '"raise" or "warn"'),
        (lambda model, opt: devlint.guard(on_mismatch=True), TypeError, '"raise" or "warn"'),
        (lambda model, opt: devlint.guard(ignore=[4]), TypeError, "not int"),
        (lambda model, opt: devlint.guard(ignore="DVL777"), ValueError, "no rule DVL777"),
        (lambda model, opt: devlint.guard(ignore="DVL002,DVL004"), ValueError, "no rule DVL002,DVL004"),
        (lambda model, opt: devlint.audit(3), TypeError, r"devlint\.audit"),
        (lambda model, opt: devlint.move_optimizer(model), TypeError, "takes an optimizer"),
        (lambda model, opt: devlint.cpu_state_dict("model.pt"), TypeError, "not str"),
    ],
)
def test_wrong_arguments(call, kind, words):
    with pytest.raises(kind, match=words):
        call(*trained())


def test_nothing_of_devlint_travels(guard):
    model, opt = trained()
    with guard(model, opt):
        train(model.double().float(), opt)
        inside = pickle.dumps((model, opt, opt.state_dict(), torch.save))
        clone = copy.deepcopy(model)
    assert b"devlint" not in inside + pickle.dumps(clone)
    assert vars(clone).keys() == vars(network()).keys()


def test_nothing_is_kept_alive(gpu, guard):
    model, opt = trained()
    with guard(model, opt):
        opt.load_state_dict(opt.state_dict())
        train(model.to(gpu), devlint.move_optimizer(opt), 2)
        references = [weakref.ref(each) for each in (model, model.head, opt, model.head.weight)]
        del model, opt
        gc.collect()
        assert [reference() for reference in references] == [None] * 4


def test_what_the_guard_remembers_does_not_grow(guard):
    def held_by_devlint():
        gc.collect()
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/devlint/runtime/*")])
        return sum(trace.size for trace in snapshot.traces)

    def epochs(count):
        for _ in range(count):
            train(*trained())
            model.extra = nn.Linear(1, 1).requires_grad_(False)
            opt.load_state_dict(opt.state_dict())
            train(model[:3].double().float(), opt)

    model, opt = trained()
    tracemalloc.start()
    try:
        with guard(model, opt):
            epochs(8)
            before = held_by_devlint()
            epochs(24)
            assert held_by_devlint() - before < 4096
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "part", ["checks.state.layout", "checks.state.check", "hooks.look", "session.user_place", "checks.weights.copies"]
)
def test_a_fault_warns_once_and_the_job_goes_on(guard, monkeypatch, part):
    model, opt = trained()
    with guard(model, opt), pytest.warns(RuntimeWarning, match="devlint failed internally") as caught:
        train(model, opt)
        monkeypatch.setattr(f"devlint.runtime.{part}", lambda *args, **kwargs: 1 / 0)
        for _ in range(2):
            model.float().load_state_dict(model.state_dict())
            opt.load_state_dict(opt.state_dict())
            train(model, opt)
    assert len(caught) == 1 and opt.state[model.head.bias]["step"] == 4


def test_a_fault_never_hides_the_users_exception(gpu, monkeypatch, capsys):
    warnings.simplefilter("error")
    monkeypatch.setattr("devlint.runtime.explain.Scene", lambda error: 1 / 0)
    with pytest.raises(RuntimeError, match="same device") as caught, devlint.guard():
        network(gpu)(torch.ones(4))
    assert type(caught.value) is RuntimeError and "ZeroDivisionError" in capsys.readouterr().err


def test_a_settled_step_walks_no_model(guard, monkeypatch):
    model, opt = trained()
    model.register_buffer("average", torch.zeros(2))
    with guard(model, opt):
        train(model, opt, 2)
        monkeypatch.setattr(hooks.installed().session, "step", lambda *args: pytest.fail("examined again"))
        for _ in range(3):
            model.to("cpu").average = torch.ones(2)
            nn.Sequential(nn.Linear(1, 1)).double()
            train(model, opt)


def test_the_package_without_torch():
    program = """if True:
        import sys
        import devlint
        assert not {"torch", "libcst"} & set(sys.modules)
        assert "guard" in dir(devlint) and not hasattr(devlint, "gaurd")
        sys.modules["torch"] = None
        assert issubclass(devlint.DeviceMismatchError, RuntimeError) and issubclass(devlint.DeviceWarning, Warning)
        for name in ("guard", "audit", "move_optimizer", "cpu_state_dict", "simulate"):
            try:
                getattr(devlint, name)()
            except ImportError as error:
                print(error)
    """
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert lines.splitlines()[0] == "devlint.guard needs PyTorch, which is not installed: run `pip install torch`"
    assert lines.count("pip install torch") == 5
