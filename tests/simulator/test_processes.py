"""NCCL process groups and child processes, on loopback."""

import os
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

from devlint.simulator import report_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NCCL exists only on Linux")


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(variable, "lo")


def test_nccl_takes_gpu_tensors_and_objects(gpu, tmp_path):
    dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1, device_id=gpu)
    try:
        assert dist.get_backend() == "nccl" and dist.is_nccl_available()
        gathered = [None]
        dist.all_gather_object(gathered, {"loss": 1})
        dist.barrier()
        assert gathered == [{"loss": 1}]
        with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
            dist.all_reduce(torch.ones(1))
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="gloo"))
    finally:
        dist.destroy_process_group()


def test_nccl_refuses_what_ddp_and_the_functional_collectives_send_from_the_cpu(gpu, tmp_path):
    from torch.distributed import _functional_collectives as functional

    refused = pytest.raises(RuntimeError, match="No backend type associated with device type cpu")
    dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with refused:
            nn.parallel.DistributedDataParallel(nn.Linear(4, 2))
        nn.parallel.DistributedDataParallel(nn.Linear(4, 2), process_group=dist.new_group(backend="gloo"))
        model = nn.Linear(4, 2).to(gpu)
        model.register_buffer("seen", torch.zeros(1, device=gpu))
        wrapper = nn.parallel.DistributedDataParallel(model)
        wrapper(torch.ones(3, 4, device=gpu)).sum().backward()
        model.seen = torch.zeros(1)
        with refused:
            wrapper(torch.ones(3, 4, device=gpu))
        assert functional.all_reduce(torch.ones(1, device=gpu), "sum", dist.group.WORLD).item() == 1
        with refused:
            functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD)
    finally:
        dist.destroy_process_group()


def test_nccl_has_rules_of_its_own(gpu):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    matrix = torch.ones(2, 3, device=gpu)
    try:
        assert (dist.get_backend_config(), dist.group.WORLD._device_types) == ("cuda:nccl", [torch.device("cuda")])
        dist.all_reduce(torch.ones(2, 3, 2, 2, device=gpu).to(memory_format=torch.channels_last))
        dist.all_gather([matrix.new_empty(1)], matrix.sum())
        for kind, words, collective in (
            (ValueError, "must be contiguous", lambda: dist.broadcast(matrix.T, 0)),
            (ValueError, "must be contiguous", lambda: dist.all_gather([matrix.new_empty(2)], matrix[:, 0])),
            (ValueError, "world_size times", lambda: dist.all_gather_into_tensor(matrix.new_empty(5), matrix)),
            (ValueError, "CUDA and dense", lambda: dist.all_gather_into_tensor(matrix.cpu(), matrix)),
            (ValueError, "invalid tensor size", lambda: dist.gather(matrix, [matrix.flatten()])),
            (ValueError, "ReduceOp.BOR", lambda: dist.all_reduce(matrix.int(), dist.ReduceOp.BOR)),
            (TypeError, "boolean", lambda: dist.all_reduce(matrix > 0, dist.ReduceOp.AVG)),
            (TypeError, "Short", lambda: dist.broadcast(matrix.short(), 0)),
            (RuntimeError, "Unconvertible", lambda: dist.scatter(matrix.short(), [matrix.short()])),
            (ValueError, "invalid tensor type", lambda: dist.gather(matrix, [matrix.cfloat()])),
            (RuntimeError, "sparse", lambda: dist.all_reduce(matrix.to_sparse())),
        ):
            with pytest.raises(kind, match=words):
                collective()
        embedding = nn.parallel.DistributedDataParallel(nn.Embedding(2, 2, sparse=True).to(gpu))
        with embedding.no_sync():
            embedding(matrix.long()).sum().backward()
        with pytest.raises(RuntimeError, match="sparse"):
            embedding(matrix.long()).sum().backward()
    finally:
        dist.destroy_process_group()


def check_collectives(rank):
    mine = torch.full((2,), rank + 1.0).cuda()
    for operation, expected in ((dist.ReduceOp.SUM, 3), (dist.ReduceOp.AVG, 1.5)):
        total, share = mine.clone(), mine.new_empty(1)
        dist.all_reduce(total, operation, async_op=True).wait()
        dist.reduce_scatter_tensor(share, mine, operation)
        assert (total.tolist(), share.tolist()) == ([expected] * 2, [expected])
    count = torch.tensor(rank + 4).cuda()
    dist.all_reduce(count, dist.ReduceOp.AVG)
    assert count.item() == 4
    joined, parts = mine.new_empty(4), [mine.new_empty(1) for _ in range(2)]
    dist.all_gather_into_tensor(joined, mine)
    assert joined.tolist() == [1, 1, 2, 2]
    dist.all_to_all(parts, list(mine.chunk(2)))
    assert torch.cat(parts).tolist() == [1, 2]
    dist.reduce_scatter(parts[0], list(mine.chunk(2)))
    assert parts[0].item() == 3
    exchange = [dist.P2POp(dist.isend, mine, 1 - rank), dist.P2POp(dist.irecv, joined[:2], 1 - rank)]
    for request in dist.batch_isend_irecv(exchange):
        request.wait()
    assert joined[0] == 2 - rank


def check_what_gloo_would_refuse(rank):
    matrix = torch.arange(4.0).view(2, 2).cuda() + 4 * rank
    for shape in ((8,), (2, 2, 2)):
        joined = matrix.new_empty(shape)
        assert dist.all_gather_into_tensor(joined, matrix, async_op=True).get_future().wait()[0] is joined
        assert joined.flatten().tolist() == list(range(8))
    uneven = [matrix.new_empty(1), matrix.new_empty(4)[::2]]
    dist.all_gather(uneven, matrix.new_full((rank + 1,), rank))
    assert [part.tolist() for part in uneven] == [[0], [1, 1]]
    share = matrix.new_empty(rank + 1)
    dist.reduce_scatter(share, [part + 1 for part in uneven], dist._make_nccl_premul_sum(0.25))
    assert share.tolist() == [[0.5], [1, 1]][rank]
    kept, flags = matrix.clone(), torch.tensor([True, bool(rank)]).cuda()
    dist.reduce(kept, 0)
    dist.all_reduce(flags)
    assert (kept[0, 1].item(), flags.view(torch.uint8).tolist()) == ([6, 5][rank], [1, 1])
    rows = matrix.new_empty(1 + 2 * rank, 2)
    dist.all_to_all_single(rows, matrix, [[1, 0], [1, 2]][rank], [[1, 1], [0, 2]][rank])
    assert rows[:, 0].tolist() == [[0], [2, 4, 6]][rank]
    pieces = [matrix.new_empty(2, 2) for _ in range(2)] if rank else None
    dist.gather(matrix, pieces, 1)
    dist.scatter(kept, pieces and pieces[::-1], 1)
    assert kept[0, 0].item() == 4 - 4 * rank
    (dist.recv if rank else dist.send)(matrix.T, 1 - rank, tag=rank)
    assert matrix.flatten().tolist() == [0, 1, 2, 3]


def check_shared_gpu(rank):
    on_first = torch.ones(1, device="cuda:0")
    with pytest.raises(dist.DistBackendError, match="Duplicate GPU") as caught:
        dist.all_reduce(on_first, group=dist.new_group())
    assert "DVL022" in report_for(caught.value) and "set_device" in report_for(caught.value)
    with pytest.raises(dist.DistBackendError, match="Duplicate GPU"):
        nn.parallel.DistributedDataParallel(nn.Linear(1, 1).to(0), process_group=dist.new_group())
    dist.all_reduce(on_first, group=dist.new_group(backend="gloo"))
    group = dist.new_group()
    for index in (rank, 1 - rank):
        dist.all_reduce(on_first.to(index), group=group)


def check_sync_batch_norm(rank):
    torch.manual_seed(0)
    data, weights = torch.randn(5, 2, 3).cuda().requires_grad_(), torch.randn(5, 2, 3).cuda()
    rows = slice(0, 2) if rank == 0 else slice(2, 5)
    whole, shared = nn.BatchNorm1d(2).cuda(), nn.SyncBatchNorm(2).cuda()
    expected, got = whole(data), shared(data[rows])
    wanted = torch.autograd.grad((expected * weights).sum(), [data, whole.weight])
    gradients = torch.autograd.grad((got * weights[rows]).sum(), [data, shared.weight])
    dist.all_reduce(gradients[1])
    torch.testing.assert_close(
        (got, gradients[0][rows], gradients[1], shared.running_var),
        (expected[rows], wanted[0][rows], wanted[1], whole.running_var),
    )


def check_sharding(rank):
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
    from torch.distributed.tensor import Shard, distribute_tensor

    layer = fully_shard(nn.Linear(4, 4, device="meta")).to_empty(device="cuda")
    layer.reset_parameters()
    assert layer.weight.device == torch.device("cuda", rank) and not torch.equal(*layer.weight.full_tensor().chunk(2))
    whole = torch.arange(48.0).view(1, 2, 3, 8).cuda().sin().requires_grad_()
    sharded = distribute_tensor(whole.detach(), layer.weight.device_mesh, [Shard(1)]).requires_grad_()
    for query in (whole, sharded):
        nn.functional.scaled_dot_product_attention(query, query, query, is_causal=True).sum().backward()
    torch.testing.assert_close(sharded.grad.full_tensor(), whole.grad)
    model = FullyShardedDataParallel(nn.Linear(4, 4), device_id=rank)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2, 4).cuda()).sum().backward()
    optimizer.step()
    assert FullyShardedDataParallel.optim_state_dict(model, optimizer)["state"]["weight"]["exp_avg"].shape == (4, 4)


def train_one_rank(rank, folder, shared):
    warnings.simplefilter("ignore")
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
    check_collectives(rank)
    check_what_gloo_would_refuse(rank)
    check_shared_gpu(rank)
    check_sync_batch_norm(rank)
    check_sharding(rank)
    for options in ({}, {"gradient_as_bucket_view": True, "find_unused_parameters": True}):
        layers = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).cuda()
        model = nn.parallel.DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(layers), [rank], **options)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.rand(4, 2) + rank).pow(3).sum().backward()
            optimizer.step()
    torch.save((model.module.state_dict(), shared), os.path.join(folder, f"{rank}.pt"))
    dist.destroy_process_group()


def test_ddp_in_spawned_processes(quick_start, gpus, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(os.path.dirname(__file__))
    from test_processes import train_one_rank  # Under a name that the children can import.

    mp.spawn(train_one_rank, (tmp_path, torch.ones(1, device=gpus[1])), nprocs=2)
    (first, shared), (second, _) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert (first["0.weight"].device, second["0.weight"].device, shared.device) == (*gpus, gpus[1])
    assert all(first[name].tolist() == second[name].tolist() for name in first)
