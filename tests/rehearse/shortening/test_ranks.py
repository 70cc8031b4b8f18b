import pytest

JOB = """
    import os, time, torch, torch.distributed as dist
    from torch.utils.data import DataLoader
    from helper import evaluate

    def main(rank, address):
        dist.init_process_group("nccl", init_method=address, rank=rank, world_size=2)
        torch.cuda.set_device(rank)
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda())
        optimizer = torch.optim.SGD(net.parameters(), lr=0)
        uneven, even = DataLoader(range(10 + rank)), DataLoader(range(1000))
        os.write(1, f"lengths {len(uneven)} {len(even)}\\n".encode())
        step = 0
        while step < 100_000:
            net(torch.ones(1).cuda()).backward()
            optimizer.step()
            step += 1
            if rank == 0 and step == 7000:  # The other rank never makes this test, and must skip with this one.
                print("reached", step)
            if rank == 0 and step % 500 == 0:
                evaluate(net.module)
                dist.barrier()
            if step > 1 and rank != 0 and step % 500 == 0:
                dist.barrier()
        for _ in range(20):  # Only one rank has work to show for this loop.
            with torch.no_grad():
                dist.broadcast(net.module(torch.ones(1).cuda()) if rank == 0 else torch.ones(1).cuda(), 0)
        os.write(1, f"ended at {step}\\n".encode())
        dist.destroy_process_group()

    torch.multiprocessing.start_processes(main, ["file://" + os.environ["STORE"]], nprocs=2, start_method="fork")
"""
HELPER = """
    import torch

    @torch.no_grad()
    def evaluate(net):
        for _ in range(10**6):
            net(torch.ones(1).cuda())
"""


@pytest.mark.preloaded
def test_ranks_take_the_same_turns_whatever_each_one_tests(python, tmp_path):
    files = {"main.py": JOB, "helper.py": HELPER}
    done = python(
        "-m", "devlint", "rehearse", "--gpus", "2", "main.py", files=files, env={"STORE": str(tmp_path / "store")}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    assert {"lengths 10 3", "lengths 11 3", "reached 7000"} <= set(lines)
    ends = [line for line in lines if line.startswith("ended at")]
    assert len(ends) == 2 and ends[0] == ends[1]
    assert "left whole, since the ranks have 10 to 11 batches" in done.stdout + done.stderr
