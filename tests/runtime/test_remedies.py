"""`move_optimizer`, `cpu_state_dict` and `audit`."""

import argparse
import collections
import functools
import io
import threading
import weakref

import numpy
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import devlint
from tests.runtime.support import CPU, every_optimizer, network, pair_for, skip_if_torch_refuses, train, trained


def devices(opt, key):
    return {state[key].device for state in opt.state.values()}


@every_optimizer
def test_save_load_and_resume_equal_an_unbroken_run(gpu, kind, options):
    skip_if_torch_refuses(kind, options, gpu)
    unbroken = train(*pair_for(kind, options, gpu), steps=6)

    model, opt = pair_for(kind, options, gpu)
    losses = train(model, opt, 2)
    snapshot = devlint.cpu_state_dict({"model": model, "opt": opt})
    assert train(model, opt, 1) == unbroken[2:3]
    file = io.BytesIO()
    torch.save(snapshot, file)
    saved = torch.load(io.BytesIO(file.getvalue()))

    # In the wrong order, which move_optimizer puts right.
    model, opt = pair_for(kind, options, CPU)
    model.load_state_dict(saved["model"])
    opt.load_state_dict(saved["opt"])
    losses += train(model.to(gpu), devlint.move_optimizer(opt), 2)
    devlint.move_optimizer(opt, "cpu")
    assert {row.device for row in devlint.audit(opt).holdings if row.kind != "parameters"} == {CPU}
    losses += train(model, devlint.move_optimizer(opt), 2)
    assert losses == unbroken
    assert not devlint.audit(model, opt)


class TestMoveOptimizer:
    def test_state_follows_each_parameter(self, gpus):
        model, opt = trained()
        model.encoder.to(gpus[0])
        model.head.to(gpus[1])
        assert devlint.move_optimizer(opt) is opt
        assert [opt.state[p]["exp_avg"].device for p in model.parameters()] == [gpus[0]] * 2 + [gpus[1]] * 2
        assert all(a is b for a, b in zip(opt.param_groups[0]["params"], model.parameters(), strict=True))

    def test_the_counter_stays_on_the_cpu_or_goes_back_there(self, gpu):
        model, opt = trained()
        opt.state[model.head.bias]["step"] = torch.ones((), device=gpu)
        devlint.move_optimizer(opt, gpu)
        assert (devices(opt, "step"), devices(opt, "exp_avg")) == ({CPU}, {gpu})
        assert model.head.bias.device == CPU

    def test_a_fused_counter_goes_along(self, gpu):
        _, opt = trained(gpu, fused=True)
        assert devices(devlint.move_optimizer(opt, "cpu"), "step") == {CPU}
        assert devices(devlint.move_optimizer(opt), "step") == {gpu}

    def test_each_tensor_is_released_before_the_next_is_copied(self, gpu):
        _, opt = trained()
        old = [weakref.ref(state[key]) for state in opt.state.values() for key in ("exp_avg", "exp_avg_sq")]
        alive = []

        class Counting(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                if function.__name__ == "to" and args[0].dim():
                    alive.append(sum(reference() is not None for reference in old))
                return function(*args, **(kwargs or {}))

        with Counting():
            devlint.move_optimizer(opt, gpu)
        assert alive == [8, 7, 6, 5, 4, 3, 2, 1]

    def test_state_moved_during_inference_can_still_be_trained(self, gpu):
        model, opt = trained()
        model.to(gpu)
        with torch.inference_mode():
            devlint.move_optimizer(opt)
        assert len(train(model, opt)) == 1

    def test_no_state_is_invented(self):
        assert not devlint.move_optimizer(torch.optim.Adam(network().parameters())).state


class TestCpuStateDict:
    @pytest.mark.parametrize("on_gpu", [True, False])
    def test_it_is_independent_and_leaves_the_live_objects_alone(self, gpu, on_gpu):
        device = gpu if on_gpu else CPU
        model, opt = trained(device)
        snapshot = devlint.cpu_state_dict({"model": model.state_dict(), "opt": opt.state_dict()})
        bias, average = model.head.bias.tolist(), opt.state[model.head.bias]["exp_avg"].tolist()
        train(model, opt)
        opt.param_groups[0]["lr"] = 5
        state = snapshot["opt"]["state"][3]
        assert (snapshot["model"]["head.bias"].tolist(), state["exp_avg"].tolist(), state["step"]) == (bias, average, 1)
        assert snapshot["opt"]["param_groups"][0]["lr"] == 1e-3
        assert (state["exp_avg"].device, devices(opt, "exp_avg")) == (CPU, {device})

    def test_tied_weights_stay_tied(self, gpu):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).to(gpu)
        model[1].weight = model[0].weight
        for source in (model, model.state_dict()):
            snapshot = devlint.cpu_state_dict(source)
            assert snapshot["0.weight"] is snapshot["1.weight"] and snapshot["0.bias"] is not snapshot["1.bias"]

    def test_real_wrappers_lose_their_prefixes_in_keys_and_metadata(self, gpu):
        bare = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2)).to(gpu)
        inner = nn.Sequential(torch.compile(bare[0], backend="eager"), bare[1])
        snapshot = devlint.cpu_state_dict(nn.DataParallel(inner))
        assert list(snapshot) == list(bare.state_dict())
        assert snapshot._metadata == bare.state_dict()._metadata

    def test_other_prefixes_stay(self, gpu):
        averaged = torch.optim.swa_utils.AveragedModel(network())
        assert list(devlint.cpu_state_dict(averaged)) == list(averaged.state_dict())
        saved = nn.DataParallel(network(gpu)).state_dict()
        snapshot = devlint.cpu_state_dict({"model": saved})["model"]
        assert list(snapshot) == list(saved)
        assert snapshot._metadata == saved._metadata and snapshot._metadata is not saved._metadata

    def test_a_whole_checkpoint(self, gpu):
        model, opt = trained(gpu)
        scheduler = torch.optim.lr_scheduler.StepLR(opt, 3)
        best = collections.namedtuple("Best", "loss")(torch.ones((), device=gpu, requires_grad=True) * 2)
        args = argparse.Namespace(weights=torch.ones(2, device=gpu))
        sparse = torch.eye(2).to_sparse().to(gpu)
        snapshot = devlint.cpu_state_dict({"all": [model, scheduler], "best": best, "args": args, "s": sparse, 7: None})
        assert snapshot["all"][1] == scheduler.state_dict() and snapshot[7] is None
        tensors = [snapshot["all"][0]["head.bias"], snapshot["best"].loss, snapshot["args"].weights, snapshot["s"]]
        assert {(tensor.device, tensor.requires_grad) for tensor in tensors} == {(CPU, False)}
        assert args.weights.device == gpu

    def test_what_a_state_dict_holds_keeps_its_type(self, gpu):
        model, opt = trained(gpu)
        outer, inner = (torch.optim.lr_scheduler.StepLR(opt, 3) for _ in range(2))
        outer.after, outer.teacher = inner, model
        snapshot = devlint.cpu_state_dict({"inner": inner, "outer": outer})
        after, teacher = snapshot["outer"]["after"], snapshot["outer"]["teacher"]
        assert snapshot["inner"] == inner.state_dict() == after.state_dict() and after is not inner
        assert type(teacher.head.bias) is nn.Parameter and teacher.head.bias.is_cpu
        assert after.optimizer.state[teacher.head.bias]["exp_avg"].is_cpu

    def test_tensors_in_any_holder_come_to_the_cpu(self, gpu):
        class Slotted:
            __slots__ = ("total",)

        slotted, array, tagged = Slotted(), numpy.empty(1, dtype=object), collections.OrderedDict()
        slotted.total, array[0], tagged.extra, key, argument, queued = (torch.ones(1, device=gpu) for _ in range(6))
        holders = [slotted, array, tagged, {key: 1}, functools.partial(print, argument), collections.deque([queued])]
        slotted, array, tagged, keyed, bound, queue = devlint.cpu_state_dict({"all": holders})["all"]
        assert {each.device for each in (slotted.total, array[0], tagged.extra, *keyed, *bound.args, *queue)} == {CPU}

    def test_what_cannot_be_copied_to_the_cpu_is_refused_by_name(self, gpu):
        class Cloning:
            def __deepcopy__(self, memo):
                return argparse.Namespace(total=torch.ones(1, device=gpu))

        with pytest.raises(TypeError, match=rf"\['meter'\]\.total stays on {gpu}"):
            devlint.cpu_state_dict({"meter": Cloning()})
        with pytest.raises(TypeError, match=r"\['args'\]\.lock cannot be copied"):
            devlint.cpu_state_dict({"args": argparse.Namespace(lock=threading.Lock())})

    def test_views_are_copied_without_making_anything_on_the_gpu(self, gpu):
        grid = torch.arange(24.0, device=gpu).view(4, 6)
        views = {"gaps": grid[1:, ::2], "turned": grid.t(), "repeats": grid[1].expand(3, 6), "row": grid[2]}
        made = []

        class Recording(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                result = function(*args, **(kwargs or {}))
                if isinstance(result, torch.Tensor) and result.device == gpu:
                    made.append(result.untyped_storage().data_ptr())
                return result

        with Recording():
            snapshot = devlint.cpu_state_dict(views)
        assert {key: view.tolist() for key, view in snapshot.items()} == {k: v.tolist() for k, v in views.items()}
        assert set(made) == {grid.untyped_storage().data_ptr()}

    def test_a_snapshot_taken_in_inference_mode_can_be_trained_on(self):
        model, opt = trained()
        with torch.inference_mode():
            saved = devlint.cpu_state_dict(opt)
        opt.load_state_dict(saved)
        train(model, opt)
        assert opt.state[model.head.bias]["step"] == 2

    @pytest.mark.parametrize(("model", "reason"), [(network("meta"), "meta device"), (nn.LazyLinear(2), "lazy")])
    def test_tensors_without_data_are_refused(self, model, reason):
        with pytest.raises(ValueError, match=f"weight.*{reason}"):
            devlint.cpu_state_dict(model)


class TestAudit:
    def test_it_finds_what_the_guard_raises(self, gpu):
        model, opt = trained()
        assert devlint.audit(model, opt) == []
        model.to(gpu)
        with pytest.raises(devlint.DeviceMismatchError) as caught:
            devlint.guard(model, opt).start()
        audit = devlint.audit(model, opt)
        assert list(audit) == audit.mismatches == caught.value.mismatches
        assert str(audit).endswith(str(caught.value))
        assert set(audit) <= set(devlint.audit())

    def test_the_table(self, gpu):
        model, opt = trained(gpu)
        model.head.table = torch.ones(512)
        assert [line.split() for line in str(devlint.audit(model, opt)).splitlines()] == [
            ["object", "holds", "device", "tensors", "size"],
            ["Sequential", "parameters", str(gpu), "4", "120", "B"],
            ["Sequential", "gradients", str(gpu), "4", "120", "B"],
            ["Sequential", "plain", "attributes", "cpu", "1", "2.0", "KiB"],
            ["Adam", "parameters", str(gpu), "4", "120", "B"],
            ["Adam", "step", "cpu", "4", "16", "B"],
            ["Adam", "exp_avg", str(gpu), "4", "120", "B"],
            ["Adam", "exp_avg_sq", str(gpu), "4", "120", "B"],
            [],
            ["no", "mismatches"],
        ]
