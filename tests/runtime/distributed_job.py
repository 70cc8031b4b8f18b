"""Run on two ranks by test_distributed.py. Prints each scenario's name once it has held on this rank."""

import datetime
import io
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import devlint
from tests.runtime.support import backward, blamed, network, train


def both_guards(model, opt):
    yield devlint.guard(model, opt)
    yield devlint.guard()


def trains_and_resumes(model, opt, saved_state=None):
    for guard in both_guards(model, opt):
        with guard:
            first = train(model, opt, 5)[0]
            with torch.no_grad():
                model(torch.ones(1, 4, device=DEVICE))
            model.load_state_dict(model.state_dict())
            opt.load_state_dict((saved_state or opt.state_dict)())
            assert train(model, opt, 5)[-1] < first
            assert not devlint.audit(model, opt)


def ddp():
    model = DistributedDataParallel(network(DEVICE))
    opt = torch.optim.Adam(model.parameters())
    trains_and_resumes(model, opt)
    with devlint.guard(model, opt):
        if RANK == 0:
            assert list(devlint.cpu_state_dict(model)) == list(network().state_dict())
            with pytest.warns(devlint.DeviceWarning, match=r"^DVL003 \[rank 0\] a DistributedDataParallel"):
                torch.save({"model": model}, io.BytesIO())
        train(model.to(DEVICE).float(), opt)
        model.double().cpu()  # The last thing before exit.


def ddp_cast_and_back():
    for outside in (False, True):
        model = network(DEVICE)
        wrapper = DistributedDataParallel(model)
        with devlint.guard(*([] if outside else [model])):
            model.head.double()
            model.float()
            with torch.no_grad():
                wrapper(torch.ones(1, 4, device=DEVICE))
            wrapper.eval()(torch.ones(1, 4, device=DEVICE))
            for called in (wrapper.train(), torch.compile(wrapper, backend="eager")):
                with pytest.raises(devlint.DeviceMismatchError, match=rf"^DVL008 \[rank {RANK}\] 2 param") as caught:
                    backward(called)
                assert blamed(caught.value, "model moved") == "model.head.double()"
            backward(DistributedDataParallel(model))  # Wrapping it anew is the cure.

    wrapper = DistributedDataParallel(network(DEVICE))
    with torch.inference_mode():
        assert not devlint.audit(wrapper)
    wrapper.double().float()
    with devlint.guard(wrapper), pytest.raises(devlint.DeviceMismatchError, match="before the guard started"):
        backward(wrapper)

    model = network(DEVICE)
    model.encoder.requires_grad_(False)
    assert not devlint.audit(DistributedDataParallel(model).requires_grad_())


def zero():
    model = DistributedDataParallel(network(DEVICE))
    opt = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)

    def consolidated():
        for rank in range(2):
            opt.consolidate_state_dict(to=rank)
            if rank == RANK:
                saved = devlint.cpu_state_dict(opt)
        return saved

    trains_and_resumes(model, opt, consolidated)
    next(iter(opt.optim.state.values()))["exp_avg"] = torch.ones(1, device="meta")
    with pytest.raises(devlint.DeviceMismatchError, match=rf"^DVL004 \[rank {RANK}\]"):
        devlint.guard(model, opt).start()


def fsdp2():
    mesh = init_device_mesh(DEVICE.type, (2,))
    for options in ({}, {"reshard_after_forward": False, "offload_policy": fsdp.CPUOffloadPolicy(pin_memory=False)}):
        with devlint.guard():
            model = nn.Sequential(network(DEVICE), nn.BatchNorm1d(2, device=DEVICE).eval())
            too_early = torch.optim.Adam(model.parameters())
            fsdp.fully_shard(model[0], mesh=mesh, **options)
            fsdp.fully_shard(model, mesh=mesh, **options)
            opt = torch.optim.Adam(model.parameters())
            for _ in range(6):
                opt.zero_grad()
                model(torch.ones(3, 4, device=DEVICE)).square().mean().backward()
                opt.step()
        if not options:
            trains_and_resumes(model, opt)
        with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL001"):
            devlint.guard(model, too_early).start()
    layers = fsdp.fully_shard(network(DEVICE), mesh=mesh)
    with torch.no_grad():
        its_opt = torch.optim.Adam(layers.parameters())
        layers(torch.ones(1, 4, device=DEVICE))  # With no backward pass to follow, the root stays unsharded.
    with devlint.guard(layers, its_opt):
        its_opt.load_state_dict(its_opt.state_dict())
    for sharded in (model, opt, {"model": model.state_dict()}):
        with pytest.raises(TypeError, match="is sharded"):
            devlint.cpu_state_dict(sharded)


if __name__ == "__main__":
    warnings.filterwarnings("error", category=devlint.DeviceWarning)
    warnings.filterwarnings("always", "devlint failed internally")
    has_gpus = torch.cuda.device_count() >= 2
    dist.init_process_group("nccl" if has_gpus else "gloo", timeout=datetime.timedelta(seconds=120))
    RANK = dist.get_rank()
    DEVICE = torch.device("cuda", RANK) if has_gpus else torch.device("cpu")
    if has_gpus:
        torch.cuda.set_device(DEVICE)
    for scenario in (ddp, ddp_cast_and_back, zero, fsdp2):
        torch.manual_seed(0)
        scenario()
        print(f"{scenario.__name__} on rank {RANK}\n", end="", flush=True)
    dist.barrier()
    dist.destroy_process_group()
