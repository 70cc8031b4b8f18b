"""Whole runs. Importing torch takes seconds, so each checks several things or is `preloaded`."""

import re

import pytest

pytestmark = pytest.mark.usefixtures("quick_start")

TRAINER = """
import torch
def trainer(device="cuda"):
    model = torch.nn.Linear(2, 1).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    def step():
        model(torch.ones(2, device=device)).backward()
        optimizer.step()
    return model, optimizer, step
"""
FILES = {"trainer.py": TRAINER}


def closing(result):
    return result.stderr.splitlines()[-1]


def test_keep_going_lists_each_bug_once_and_max_steps_ends_cleanly(run):
    source = """
        import os, warnings
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        import torch
        warnings.filterwarnings("ignore")
        assert torch.cuda.device_count() == 1
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.Adagrad(model.parameters())
        model.cuda()
        torch.save(model.state_dict(), "model.pt")
        torch.load("model.pt")
        torch.ones(1).cuda().numpy()
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        try:
            while True:
                loss = model(torch.ones(2))
                (loss + torch.ones(1)).backward()
                optimizer.step()
                print("stepped")
        finally:
            print("cleaned up")
    """
    result = run("--simulate 2 --keep-going --max-steps 3 --ignore gpu-tensor-on-host", source)
    assert result.stdout.splitlines() == ["stepped"] * 3 + ["cleaned up"]
    assert result.stderr.startswith("devlint: simulating 2 GPUs on the CPU. Existing files are left as they are.\n")
    assert re.findall(r"fails at +(main.py:\d+)", result.stderr, re.M) == ["main.py:15", "main.py:16"]
    assert re.findall(r"^devlint\.[\w.]+: (DVL\d+)", result.stderr, re.M) == ["DVL002", "DVL010", "DVL001"]
    assert closing(result) == (
        "devlint: found 3 device errors and 2 warnings in 3 steps, 1 save and 1 load. Stopped by --max-steps 3."
    )
    assert result.returncode == 1


@pytest.mark.preloaded
def test_errors_in_threads_and_workers_are_reported_and_fail_the_run(run):
    source = """
        import multiprocessing, threading, torch
        from trainer import trainer
        def in_fork():
            trainer()[2]()
            torch.ones(2).cuda() - torch.ones(2)
        def in_thread():
            torch.ones(2).cuda() + torch.ones(2)
        def collate(batch):
            return torch.ones(2).cuda()
        for worker in multiprocessing.get_context("fork").Process(target=in_fork), threading.Thread(target=in_thread):
            worker.start()
            worker.join()
        trainer()[2]()
        try:
            torch.ones(2).cuda() * torch.ones(2)
        except RuntimeError:
            print("caught")
        next(iter(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=collate, multiprocessing_context="fork")))
    """
    result = run("--simulate 1", source, files=FILES)
    assert re.findall(r"^ +-->[a-z ]+main.py:(\d+)", result.stderr, re.M) == ["5", "7", "9", "15"]
    assert closing(result) == (
        "devlint: found 4 device errors in 2 steps, 0 saves and 0 loads across 2 processes. "
        "The program caught 1 device error."
    )
    assert (result.returncode, result.stdout) == (1, "caught\n")


def test_a_subprocess_inherits_the_options_and_its_findings_reach_the_closing_line(run):
    child = "from trainer import trainer; trainer('cuda:1')[2](); print('went on')"
    source = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    result = run("--simulate 2 --device cuda:0 --on-mismatch warn --ignore bias", source, files=FILES)
    assert "weight" in result.stderr and "is on cuda:1, expected cuda:0" in result.stderr
    assert "bias" not in result.stderr
    assert closing(result) == "devlint: found 1 warning in 1 step, 0 saves and 0 loads."
    assert (result.returncode, result.stdout) == (0, "went on\n")


@pytest.mark.preloaded
def test_only_the_programs_own_steps_and_saves_count(run):
    source = """
        import pickle, torch
        class Passing(torch.optim.SGD):
            def step(self):
                super().step()
        weight = torch.ones(1, requires_grad=True)
        torch.optim.SGD([weight])
        pickle.loads(pickle.dumps(weight))
        optimizer, taken = Passing([weight]), 0
        try:
            while True:
                optimizer.step()
                taken += 1
        finally:
            print(taken)
    """
    result = run("--max-steps 5", source)
    assert closing(result).startswith("devlint: no findings in 5 steps, 0 saves and 0 loads. Stopped by --max-steps 5.")
    assert (result.returncode, result.stdout) == (0, "5\n")


def test_max_seconds_interrupts_a_program_that_never_steps(run):
    result = run("--max-seconds 1", "import time\ntry: time.sleep(600)\nfinally: print('cleaned up')")
    assert (result.returncode, result.stdout) == (3, "cleaned up\n")
    assert "--max-seconds 1. Inconclusive: the stop came before any step or backward pass." in closing(result)


def test_max_seconds_outlasts_a_program_that_swallows_it(run):
    result = run("--max-seconds 0.5", "import time\nwhile True:\n    try: time.sleep(600)\n    except: pass")
    assert result.returncode == 3
    assert "Stopped by --max-seconds 0.5." in closing(result)


@pytest.mark.preloaded
def test_max_seconds_waits_for_a_save(run, tmp_path):
    source = """
        import time, torch
        class Slow:
            def __reduce__(self):
                time.sleep(4)
                return int, ()
        torch.save(Slow(), "slow.pt")
        time.sleep(600)
    """
    assert "1 save and" in closing(run("--max-seconds 2", source))
    assert (tmp_path / "slow.pt").stat().st_size


@pytest.mark.parametrize(
    ("options", "source", "status", "expected"),
    [
        ("--simulate 2", "trainer('cpu')[2]()", 3, "nothing touched a GPU"),
        ("--simulate 0", "trainer()", 1, "found 1 device error"),
        ("--simulate 1", "try: trainer()[0](torch.ones(2))\nexcept RuntimeError: pass", 1, "caught 1 device error"),
        ("--simulate 1", "try: trainer()[0](torch.ones(2))\nexcept RuntimeError: exit(3)", 3, "error[DVL"),
        ("--simulate 1", "try: trainer()[0](torch.ones(2))\nexcept RuntimeError: pass\nexit(3)", 3, "error[DVL"),
        ("--device cdua", "", 2, "devlint: error: "),
        ("", "1 / 0", 1, "no findings in 0 steps, 0 saves and 0 loads. The program did not end successfully"),
        ("", "torch.nn.MSELoss()(torch.ones(2, device='meta'), torch.ones(2))", 1, "found 1 device error"),
    ],
)
@pytest.mark.preloaded
def test_endings(run, options, source, status, expected):
    result = run(options, f"from trainer import *\n{source}", files=FILES)
    assert expected in result.stderr
    assert result.returncode == status


def test_a_parent_that_misses_what_its_stopped_worker_would_have_written(run):
    child = "from trainer import *\nstep = trainer('cpu')[2]\nwhile True: step()"
    source = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}]); open('final.pt')"
    result = run("--max-steps 2", source, files=FILES)
    assert "in 2 steps, 0 saves and 0 loads. Stopped by --max-steps 2." in closing(result)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False)


@pytest.mark.parametrize("line", ["torch.ones(1).cuda(5)", "model.load_state_dict(model)"])
@pytest.mark.preloaded
def test_what_keep_going_cannot_pass_is_reported_once(run, line):
    result = run("--simulate 1 --keep-going", f"import torch\nmodel = torch.nn.Linear(1, 1)\n{line}")
    assert len(re.findall(r"DVL\d{3}", result.stderr)) == 1
    assert (result.returncode, closing(result)) == (1, "devlint: found 1 device error in 0 steps, 0 saves and 0 loads.")


@pytest.mark.preloaded
def test_what_both_the_guard_and_the_simulator_recognise_is_reported_once(run):
    result = run("--simulate 1", "from trainer import *\ntrainer()[0].load_state_dict(trainer()[0])", files=FILES)
    assert (result.returncode, result.stderr.count("DVL006")) == (1, 1)


RANKS = """
    import os, sys, torch, torch.distributed as dist
    def work(rank):
        dist.init_process_group("nccl", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        torch.cuda.set_device(rank)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda(), device_ids=[rank])
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            (model(torch.ones(2)) + torch.ones(1, device=os.environ["OFFSET_ON"])).backward()
            optimizer.step()
    if __name__ == "__main__":
        work(int(os.environ["RANK"])) if "RANK" in os.environ else torch.multiprocessing.spawn(work, nprocs=2)
"""


@pytest.fixture(params=["spawn", "torchrun"])
def launcher(request, torchrun):
    return torchrun if request.param == "torchrun" else ""


@pytest.mark.preloaded
def test_a_bug_on_every_rank_is_one_finding(run, launcher):
    result = run(f"--simulate 2 --keep-going --max-steps 2 {launcher}", RANKS, env={"OFFSET_ON": "cpu"})
    assert result.stderr.count("error[DVL") == 1
    assert "found 1 device error in 4 steps, 0 saves and 0 loads across 2 processes" in closing(result)
    assert result.returncode == 1


@pytest.mark.preloaded
def test_an_error_in_a_rank_is_reported(run, launcher):
    result = run(f"--simulate 2 {launcher}", RANKS, env={"OFFSET_ON": "cuda:0"})
    assert re.findall(r"fails at +(main.py:\d+)", result.stderr) == ["main.py:8"]
    assert "found 1 device error" in closing(result)
    assert result.returncode == 1


@pytest.mark.preloaded
def test_ranks_stop_together(python, launcher):
    # How long ranks take to start depends on the machine, so one of them says when the time is up.
    source = """
        import itertools, os, signal, sys, time, torch.distributed.run
        from torch.optim.optimizer import register_optimizer_step_post_hook
        from ranks import work
        def skip_an_hour(*_, now=time.monotonic):
            time.monotonic = lambda: now() + 3600
        def announce(*_, steps=itertools.count(1)):
            if next(steps) == 2:  # So the other rank has taken its first.
                os.kill(os.getppid(), signal.SIGUSR2)
        register_optimizer_step_post_hook(announce)
        if "RANK" in os.environ:
            work(int(os.environ["RANK"]))
        elif __name__ == "__main__":
            signal.signal(signal.SIGUSR2, skip_an_hour)
            if sys.argv[1:]:
                torch.distributed.run.main([*sys.argv[1:], "main.py"])
            else:
                torch.multiprocessing.spawn(work, nprocs=2)
    """
    command = ["-m", "devlint", "run", "--simulate", "2", "--max-seconds", "3600", "main.py", *launcher.split()[2:]]
    result = python(*command, files={"main.py": source, "ranks.py": RANKS}, env={"OFFSET_ON": "cuda"})
    assert "across 2 processes. Stopped by --max-seconds 3600." in closing(result)
    assert "Traceback" not in result.stderr
    assert result.returncode == 0
