"""Real ranks, on loopback."""

import re
import sys
import textwrap

import pytest

pytestmark = [pytest.mark.preloaded, pytest.mark.skipif(sys.platform != "linux", reason="NCCL exists only on Linux")]

JOB = """\
import os, sys, threading, time, torch, torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.nn.parallel import DistributedDataParallel as DDP
def work(rank):
    dist.init_process_group("nccl", f"file://{{os.getcwd()}}/store", rank=rank, world_size={ranks})
    torch.cuda.set_device(rank)
    x, net = torch.ones(2, 2).cuda(), torch.nn.Linear(2, 2).cuda()
{body}
torch.multiprocessing.start_processes(work, nprocs={ranks}, start_method="fork")
"""


@pytest.fixture
def job(python):
    """The body starts at line 8."""

    def job(body, ranks=2, options=()):
        source = JOB.format(body=textwrap.indent(textwrap.dedent(body).strip(), "    "), ranks=ranks)
        return python("-m", "devlint", "run", "--simulate", str(ranks), *options, "main.py", files={"main.py": source})

    return job


HANGS = {
    "uneven batches": (
        """
        model = DDP(net)
        for _ in range(3 - rank):
            model(x).sum().backward()
        dist.barrier()
        """,
        r"ranks 0 and 1 are in different collectives",
        r"rank 0 calls all_reduce\(6 float32\) +main.py:10 .*\n +in the loop +main.py:9",
        r"rank 1 calls barrier\(\) +main.py:11",
    ),
    "a rank exits": (
        """
        dist.barrier()
        if rank:
            sys.exit()
        dist.all_reduce(x, group=None)
        """,
        r"rank 1 left without joining all_reduce",
        r"rank 0 waits for rank 1 in all_reduce\(4 float32\) +main.py:11",
        r"rank 1 exited +main.py:10 .*\n +in a branch of +main.py:9",
    ),
    "a barrier too many": (
        """
        if rank == 0:
            dist.barrier()
        dist.barrier()
        dist.destroy_process_group()
        """,
        r"rank 1 left the group +main.py:11",
        r"rank 0 earlier paired barrier here +main.py:9",
    ),
    "sizes that would abort Gloo": (
        "dist.all_gather([torch.ones(1 + rank) for _ in 'ab'], torch.ones(1 + rank), dist.new_group(backend='gloo'))",
        r"disagree on all_gather",
        r"rank 0 calls all_gather\(1 \+ 1 float32\)",
        r"rank 1 calls all_gather\(2 \+ 2 float32\)",
    ),
    "splits": (
        "dist.all_to_all_single(x.new_empty(2 + rank, 2), x, [1 + rank, 1], [1, 1])",
        r"rank 1 calls all_to_all_single\(sends \[8, 8\] bytes, expects \[16, 8\]\)",
    ),
    "DDP against another group": (
        """
        model, group = DDP(net), dist.new_group(backend="gloo")
        dist.barrier(group) if rank else model(x).sum().backward()
        """,
        r"the job may hang: ranks 0 and 1 wait for each other",
        r"rank 0 waits for rank 1 in all_reduce\(6 float32\) +main.py:9",
    ),
    "a functional collective against a receive": (
        """
        dist.all_reduce(x)
        dist.recv(x, 0) if rank else print(functional.all_reduce(x, "sum", dist.group.WORLD) + 1)
        """,
        r"the job hangs: ranks 0 and 1 wait for each other",
        r"rank 0 waits for rank 1 in all_reduce",
        r"rank 1 waits for rank 0 in recv\(4 float32, from rank 0\)",
    ),
    "both send first": ("dist.send(x, 1 - rank); dist.recv(x, 1 - rank)", r"the job may hang"),
    "a barrier hides an error": (
        """
        try:
            dist.all_reduce([x][rank])
        finally:
            dist.barrier()
        """,
        r"Rank 1 got there while handling IndexError",
    ),
}


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_is_named_and_ends_the_job(job, name):
    body, *patterns = HANGS[name]
    result = job(body)
    assert (result.returncode, result.stderr.count("DVL039"), "Traceback" in result.stderr) == (1, 1, False), (
        result.stderr
    )
    for pattern in patterns:
        assert re.search(pattern, result.stderr), result.stderr


def test_a_rank_that_runs_on_is_ended_too(job):
    result = job("time.sleep(1000) if rank == 2 else dist.broadcast(x, rank)", ranks=3)
    assert (result.returncode, "ranks 0 and 1 disagree on broadcast" in result.stderr) == (1, True), result.stderr


def test_sound_ranks_are_left_alone(job):
    result = job("""
        time.sleep(rank / 2)
        dist.barrier() if rank else dist.barrier()
        model = DDP(torch.nn.Sequential(net, torch.nn.BatchNorm1d(2).cuda()), find_unused_parameters=True)
        with model.join():
            for _ in range(1 + 2 * rank):
                model(x).sum().backward()
        groups = [dist.new_group(), dist.new_group(backend="gloo"), dist.new_group([1])]
        dist.all_reduce(x, group=groups[0])
        for work in [dist.all_reduce(x.clone(), group=groups[at], async_op=True) for at in (rank, 1 - rank)]:
            work.wait()
        pending = [functional.all_reduce(x, "sum", groups[at]) for at in (rank, 1 - rank)]
        assert torch.equal(*pending)
        for work in dist.batch_isend_irecv([dist.P2POp(op, x.clone(), 1 - rank) for op in (dist.isend, dist.irecv)]):
            work.wait()
        dist.all_gather([x.new_empty(1), x.new_empty(2)], x.new_ones(1 + rank))
        dist.all_gather_object([None, None], "a" * 100 * rank)
        dist.scatter_object_list([None], ["a", "bb"], 0)
        dist.gather_object(rank, None if rank else [None, None])
        dist.monitored_barrier(groups[1])
        dist.send(x.cpu(), 0, groups[1]) if rank else dist.recv(x.cpu(), group=groups[1])
        side = dist.new_group(backend="gloo")
        saver = threading.Timer(rank / 4, dist.barrier, [side])
        saver.start()
        dist.barrier(), saver.join()
        both, total = dist.new_group(backend="cpu:gloo,cuda:nccl"), torch.ones(9)
        saver = threading.Timer(rank / 4, dist.all_reduce, [total], {"group": both})
        saver.start()
        time.sleep((1 - rank) / 4), dist.all_reduce(x, group=both), saver.join()
        assert total.sum() == 18
        dist.scatter(x.clone().requires_grad_(rank == 1), None if rank else [x, x])
        dist.destroy_process_group()
        dist.init_process_group("nccl", f"file://{os.getcwd()}/again", rank=rank, world_size=2)
        dist.barrier()
    """)
    assert (result.returncode, "DVL" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize("failure", ["open('missing')", "sys.exit('no data')"])
def test_a_rank_that_fails_is_no_hang(job, failure):
    result = job(f"dist.barrier()\ndist.barrier() if rank else {failure}")
    assert (result.returncode, "DVL039" in result.stderr) == (1, False), result.stderr


def test_a_rank_that_loses_its_peer_to_a_device_error_has_no_fault_of_its_own(job):
    result = job("""
        import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)
        dist.barrier() if rank else x + x.cpu()
    """)
    assert (result.returncode, "DVL011" in result.stderr, "a worker raised" in result.stderr) == (1, True, False)


def test_the_rule_can_be_turned_off(job):
    result = job("dist.all_reduce(x, [dist.ReduceOp.MIN, dist.ReduceOp.MAX][rank])", options=["--ignore", "ranks-hang"])
    assert (result.returncode, "DVL039" in result.stderr) == (0, False), result.stderr
