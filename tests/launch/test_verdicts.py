"""A run passes only if it checked something, and says what it left out."""

import os
import re
import sys

import pytest

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs fork and a shell"),
    pytest.mark.usefixtures("quick_start"),
]

TRAINING = """
import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters())
def step():
    model(torch.ones(2)).backward()
    optimizer.step()
"""
FILES = {"training.py": TRAINING}


def closing(result):
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("source", "status", "expected"),
    [
        ("torch.cuda.CUDAGraph()", 3, "Inconclusive: part of the program could not be simulated (CUDA graphs)"),
        ("try: torch.cuda.CUDAGraph()\nexcept RuntimeError: pass", 3, "could not be simulated"),
        ("try: torch.cuda.CUDAGraph()\nexcept RuntimeError: {}['own']", 1, "did not end successfully"),
    ],
)
@pytest.mark.preloaded
def test_a_limit_of_the_simulator(run, source, status, expected):
    result = run("--simulate 1", f"import torch\ntorch.ones(1).cuda()\n{source}")
    assert (result.returncode, expected in closing(result)) == (status, True), result.stderr


@pytest.mark.parametrize(("gpus", "status"), [(1, 3), (0, 0)])
def test_nothing_touched_a_gpu(run, gpus, status):
    result = run(f"--simulate {gpus}", "pass")
    assert (result.returncode, "nothing touched a GPU" in closing(result)) == (status, bool(gpus))


@pytest.mark.preloaded
def test_backward_passes_without_steps_are_enough(run):
    source = "import torch\nlog = open('log', 'w')\nwhile True: print(torch.nn.Linear(1, 1).bias.backward(), file=log)"
    result = run("--max-seconds 3", source)
    assert (result.returncode, "Stopped by --max-seconds 3" in closing(result)) == (0, True)
    assert "incomplete" not in closing(result)


@pytest.mark.preloaded
def test_a_deadlock_is_inconclusive_and_each_ranks_line_is_named(run):
    source = """
        import os, torch, torch.distributed as dist
        def work(rank):
            dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            from training import step
            step()
            if rank == 0:
                try: step(); step()
                finally: dist.recv(torch.ones(1), 1)
            dist.barrier()
        import torch._dynamo
        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """
    result = run("--max-steps 2", source, files=FILES)
    assert re.search(r"rank 1 +main.py:9 +dist.barrier\(\)", result.stderr), result.stderr
    assert (result.returncode, "Inconclusive: the job was stuck" in closing(result)) == (3, True)


@pytest.mark.parametrize("context", ["fork", "thread"])
def test_a_workers_own_exception_fails_the_run_though_its_parent_ignores_it(run, context):
    source = f"""
        import multiprocessing, threading; threading.excepthook = print
        kind = threading.Thread if {context!r} == "thread" else multiprocessing.get_context("fork").Process
        worker = kind(target=lambda: {{}}["\\x1b[2Jloss"])
        worker.start(); worker.join()
    """
    result = run("", source)
    assert "devlint: a worker raised KeyError: '\\x1b[2Jloss' at main.py:3" in result.stderr
    assert result.returncode == 1


@pytest.mark.parametrize("ending", ["{}['best_loss']", "os._exit(4)"])
@pytest.mark.preloaded
def test_a_worker_that_fails_after_the_stop_fails_the_run(run, ending):
    source = f"""
        import os
        from training import *
        def work(rank):
            try:
                while True: step()
            finally:
                {ending}
        torch.multiprocessing.start_processes(work, nprocs=1, start_method="fork")
    """
    result = run("--max-steps 2", source, files=FILES)
    assert (result.returncode, "Traceback" in result.stderr) == (1, True)


@pytest.mark.preloaded
def test_a_finding_that_cannot_be_recorded_counts_and_a_guard_that_is_off_is_named(run):
    source = """
        import resource, torch
        x = torch.ones(2).cuda()
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        x + torch.ones(2)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    """
    result = run("--simulate 1 --keep-going", source, env={"DEVLINT_DISABLE": "1"})
    assert (result.returncode, "found 1 device error" in closing(result)) == (1, True), result.stderr
    assert "The guard was turned off by DEVLINT_DISABLE" in closing(result)


def test_children_stay_in_the_run_whatever_their_environment(run, tmp_path):
    source = """
        import multiprocessing, os, subprocess, sys
        command = [sys.executable, "-c", "open('kept', 'a').write('+')"]
        if __name__ == "__main__":
            subprocess.run(command, env={b"ONLY": b"this"})
            os.waitpid(os.posix_spawn(sys.executable, command, {}), 0)
            os.spawnve(os.P_WAIT, sys.executable, command, {"PYTHONPATH": "."})
            os.environ["PYTHONPATH"] = "."
            worker = multiprocessing.get_context("spawn").Process(target=exec, args=command[2:])
            worker.start(); worker.join()
            os.environ.clear()
            subprocess.run(command)
            print(open("kept").read())
    """
    result = run("--simulate 0", source, files={"kept": "-"})
    assert (result.stdout, (tmp_path / "kept").read_text()) == ("-+++++\n", "-")
    assert "Python child" not in result.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ([sys.executable, "-u", "-I", "child.py", "--token=secret"], "started with -I"),
        (f"PYTHONPATH=. {sys.executable} child.py", "its PYTHONPATH was replaced"),
        (["sh", "-c", f"env -i {sys.executable} child.py"], "its environment was emptied"),
        (f"PYTHONPATH=.:$PYTHONPATH {sys.executable} child.py -I", None),
    ],
)
def test_a_python_child_that_leaves_the_run_is_named(run, command, cause):
    source = f"import subprocess; subprocess.run({command!r}, shell={isinstance(command, str)}, check=True)"
    result = run("--simulate 0", source, files={"child.py": "import sys; print('devlint' in sys.modules)"})
    assert result.stdout == f"{cause is None}\n"
    assert f"child.py ({cause})" in closing(result) if cause else "Python child" not in closing(result)
    assert "secret" not in result.stderr
