"""Phases, resuming, and the verdict."""

import json
import os
import re
import signal
import sys
import textwrap
from xml.etree import ElementTree

import pytest

pytest.importorskip("torch")

START = """\
import os, sys, torch
net = torch.nn.Linear(2, 1).cuda()
opt = torch.optim.Adam(net.parameters())
def step():
    loss = net(torch.ones(2, device="cuda")).sum()
    loss.backward()
    opt.step()
    return loss
"""
preloaded = pytest.mark.preloaded


def job(rest):
    """Its own first line is the ninth."""
    return START + textwrap.dedent(rest).lstrip("\n")


def phase(result, name):
    return re.search(rf"(?m)^  {name} +(.*)", result.stdout)[1]


def resumable(condition, device):
    return f"""
        import os, sys, torch
        net, first = torch.nn.Linear(2, 1).to("{device}"), 0
        opt = torch.optim.Adam(net.parameters())
        if {condition}:
            saved = torch.load(sys.argv[-1] if sys.argv[1:] else "out/last.pt", map_location="cpu")
            opt.load_state_dict(saved["opt"])
            first = saved["epoch"] + 1
        net.cuda()
        os.makedirs("out", exist_ok=True)
        for epoch in range(first, 2):
            net(torch.ones(2).cuda()).sum().backward()
            opt.step()
            torch.save({{"opt": opt.state_dict(), "epoch": epoch}}, "out/last.pt")
            torch.save(net.state_dict(), "out/best.pt")
    """


@preloaded
def test_a_bug_on_resuming_is_found_though_the_job_ran_to_its_end(rehearse, tmp_path):
    result = rehearse("", resumable("os.path.exists('out/last.pt')", "cpu"))
    assert result.returncode == 1
    assert "On resuming:\nDVL004" in result.stdout
    assert result.stdout.count("DVL004") == 1
    assert phase(result, "resuming") == "loaded out/last.pt, then took 1 step"
    assert phase(result, "out/best.pt") == "needs map_location on a machine with no GPU"
    assert os.listdir(tmp_path) == ["main.py"]


@preloaded
def test_resume_args_get_the_checkpoint_that_has_the_optimizer(rehearse):
    result = rehearse("--resume-args '--resume {checkpoint}'", resumable("'--resume' in sys.argv", "cuda"))
    assert result.returncode == 0, result.stdout
    assert phase(result, "resuming") == "loaded out/last.pt, then took 1 step"


@preloaded
@pytest.mark.parametrize(
    ("options", "status", "says"), [("", 0, "Give its flags"), ("--resume-args=-x", 3, "loaded nothing that it had")]
)
def test_a_job_that_does_not_resume_is_not_said_to(rehearse, options, status, says):
    source = job("""
        step()
        torch.save(net.state_dict(), "best.pt")
        torch.load("best.pt", map_location="cpu")
    """)
    result = rehearse(options, source)
    assert (result.returncode, says in result.stdout) == (status, True)
    assert phase(result, "resuming").startswith("not reached")


@preloaded
@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        ("shutil.copy('best.pt', 'backup')", "pass", "not reached"),
        ("pass", "torch.load('best.pt', map_location='cpu')", "not reached"),
        ("torch.load(shutil.copy('best.pt', 'local'), map_location='cpu')", "pass", "loaded best.pt"),
    ],
)
def test_only_a_load_before_training_is_resuming(rehearse, before, after, says):
    source = job(f"""
        import shutil
        if again := os.path.exists("best.pt"):
            {before}
        step()
        if not again:
            torch.save(net.state_dict(), "best.pt")
        {after}
    """)
    assert phase(rehearse("", source), "resuming").startswith(says)


@preloaded
def test_a_job_with_no_optimizer_is_resumed_from_a_file_that_torch_save_did_not_write(rehearse):
    pytest.importorskip("safetensors")
    source = """
        import os, torch
        from safetensors.torch import load_file, save_file
        weight = load_file("weight")["w"] if os.path.exists("weight") else torch.ones(2).cuda()
        (weight.requires_grad_() * torch.ones(2).cuda()).sum().backward()
        save_file({"w": weight.detach() - weight.grad}, "weight")
    """
    assert "On resuming:" in rehearse("", source).stdout


@preloaded
@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_a_signal_in_the_run_that_is_cut_short_is_no_pass(rehearse, tmp_path_factory):
    (tally := tmp_path_factory.mktemp("tally") / "runs").touch()
    source = job(f"""
        os.system("echo >> {tally}")
        if len(open("{tally}").read()) == 3:
            os.kill(os.getppid(), 15)
        for epoch in range(torch.load("last.pt")["next"] if os.path.exists("last.pt") else 0, 2):
            step()
            torch.save({{"next": epoch + 1, "loss": torch.ones(1)}}, "last.pt")
    """)
    result = rehearse("--allow commands", source)
    assert (result.returncode, "was interrupted" in result.stdout) == (3, True), result.stdout


@preloaded
def test_the_blank_step_of_a_distributed_checkpoint_is_no_fresh_start(rehearse):
    source = job("""
        import time
        from torch.distributed import checkpoint
        from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
        state = get_optimizer_state_dict(net, opt)
        if os.path.exists("out"):
            time.sleep(0.6)
            checkpoint.load(state, checkpoint_id="out")
        step()
        checkpoint.save(state, checkpoint_id="out")
    """)
    assert re.fullmatch("loaded out/.*, then took 1 step", phase(rehearse("", source), "resuming"))


@preloaded
def test_a_model_that_trains_inside_a_task_is_seen_to_be_evaluated(rehearse):
    source = """
        import torch
        class Net(torch.nn.Linear): ...
        task = torch.nn.Sequential(Net(1, 1), torch.nn.ReLU()).cuda()
        task(torch.ones(1).cuda())
        task[0].eval()(torch.ones(1).cuda())
    """
    assert phase(rehearse("", source), "evaluation") == "at main.py:5"


@preloaded
def test_torchscript_of_a_model_on_a_gpu_needs_one(rehearse):
    result = rehearse("", job("torch.jit.script(net).save('net.ts')"))
    assert phase(result, "net.ts") == "needs map_location on a machine with no GPU"


@preloaded
def test_like_functions_in_two_files_are_both_seen_to_run(rehearse):
    files = dict.fromkeys(["a.py", "b.py"], "import torch\ndef make():\n    return torch.ones(1).cuda()")
    result = rehearse("", "import a, b\na.make()\nb.make()", files=files)
    assert "All 2 lines that make or move a tensor ran" in result.stdout


@preloaded
def test_a_cache_of_data_is_no_checkpoint(rehearse):
    source = job("""
        import time
        torch.save(torch.ones(2), "data.pt")
        time.sleep(0.03)
        step()
    """)
    result = rehearse("", source)
    assert phase(result, "saving").startswith("not reached")
    assert phase(result, "data.pt") == "loads on any machine"
    assert "again" not in result.stderr


@preloaded
def test_the_report_says_what_ran_and_what_waits(rehearse):
    source = job("""
        import helper, numpy
        teacher = torch.nn.Linear(2, 1, bias=False).cuda().eval()
        torch.from_numpy(numpy.ones(2))
        torch.Tensor([1.0])
        for at in range(5):
            teacher(torch.ones(2).cuda())
            loss = step()
            print("loss", loss.item() > 1e9)
            if at == 2:
                float(loss.detach())
        net.eval()(torch.ones(2).cuda())
    """)
    helper = "import torch\ndef unused():\n" + "    torch.zeros(1)\n" * 7
    result = rehearse("--no-shortening", source, files={"helper.py": helper})
    assert result.returncode == 0
    assert result.stdout.startswith("loss False\n")
    assert (phase(result, "training"), phase(result, "evaluation")) == ("5 steps", "at main.py:19")
    never, advice = result.stdout.split("Never ran: 7 of the 14 lines")[1].split("Advice")
    assert re.findall(r"\w+\.py:\d+", never) == [f"helper.py:{line}" for line in range(3, 8)]
    assert "and 2 more" in never
    assert re.findall(r"\w+\.py:\d+", advice) == ["main.py:16"]


@preloaded
@pytest.mark.parametrize(
    ("rest", "says"),
    [
        ("open('data.csv')", "The job raised FileNotFoundError"),
        ("sys.exit('no \\x1b[31m data')", "no \\x1b[31m data"),
        ("step(); os.kill(os.getpid(), 9)", "ended by SIGKILL"),
        ("pass", "built an optimizer, and took no step"),
    ],
)
def test_a_failure_of_the_jobs_own_is_inconclusive(rehearse, tmp_path, rest, says):
    result = rehearse("", job(rest))
    assert (result.returncode, says in result.stdout) == (3, True), result.stdout
    assert f"devlint{os.sep}" not in result.stdout.replace(str(tmp_path), "")


@preloaded
def test_a_job_that_names_more_gpus_gets_them_unless_their_number_is_given(rehearse):
    source = job("step(); torch.ones(1, device='cuda:1')")
    chosen, given = rehearse("", source), rehearse("--gpus 1", source)
    assert (chosen.returncode, given.returncode) == (0, 1)
    assert chosen.stdout.endswith("on 2 simulated GPUs.\n")
    assert "DVL022" in given.stdout
    assert "not with a device error" not in given.stdout


@preloaded
def test_a_hidden_error_still_gets_a_job_its_gpus_or_is_named_as_its_end(rehearse):
    source = job("step(); torch.ones(1, device='cuda:1')  # devlint: ignore[DVL022]")
    chosen, given = rehearse("", source), rehearse("--gpus 1 --output-format junit", source)
    assert (chosen.returncode, given.returncode) == (0, 3)
    assert "not with a device error" not in given.stderr
    assert "an error that is hidden" in ElementTree.fromstring(given.stdout).find(".//error").get("message")


@preloaded
def test_standard_output_holds_only_the_format_that_was_asked_for(rehearse):
    result = rehearse("--output-format json", job("print('hello')\nstep() * torch.ones(1)"))
    (record,) = json.loads(result.stdout)
    assert (result.returncode, record["code"], record["location"]["row"]) == (1, "DVL011", 10)
    assert "hello" in result.stderr


@preloaded
@pytest.mark.parametrize("command", ["rehearse", "run --simulate 1 --keep-going"])
@pytest.mark.parametrize(
    ("comment", "settings"), [("  # devlint: ignore[DVL011]", ""), ("", "[tool.devlint]\nignore = ['DVL011']")]
)
def test_comments_and_settings_apply(python, command, comment, settings):
    files = {"main.py": job(f"step() * torch.ones(1){comment}"), "pyproject.toml": settings}
    result = python("-m", "devlint", *command.split(), "main.py", files=files)
    assert result.returncode == 0
    assert "hid 1 finding" in result.stdout + result.stderr
    assert "DVL011" not in result.stdout + result.stderr


def test_run_writes_its_findings_to_a_file_and_keeps_the_programs_output(python, tmp_path):
    files = {"main.py": "import torch\nprint('hello')\ntorch.ones(2).cuda().numpy()"}
    options = "--simulate 1 --output-format json -o out/found.json"
    result = python("-m", "devlint", "run", *options.split(), "main.py", files=files)
    (record,) = json.loads((tmp_path / "out/found.json").read_text())
    assert (result.returncode, result.stdout, record["code"], record["location"]["row"]) == (1, "hello\n", "DVL016", 3)


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_a_rehearsal_that_is_terminated_gives_a_verdict_and_leaves_no_process(rehearse):
    import psutil

    process = rehearse("", "import os, time\nprint(os.getpid())\ntime.sleep(100)", start=True)
    pid = int(process.stdout.readline())
    process.send_signal(signal.SIGTERM)
    assert "The rehearsal was interrupted" in process.communicate()[0]
    assert (process.returncode, psutil.pid_exists(pid)) == (3, False)


@pytest.mark.skipif(sys.platform == "win32", reason="exec")
def test_a_job_that_has_replaced_itself_still_runs_out_of_time(python):
    source = "import os, sys\nos.execv(sys.executable, [sys.executable, '-c', 'import time; time.sleep(100)'])"
    impatient = "from devlint import cli; from devlint.rehearse import job; job._TO_STOP_ITSELF = 0; cli.main()"
    result = python("-c", impatient, "rehearse", "--max-seconds", "1", "main.py", files={"main.py": source})
    assert (result.returncode, "had not ended at --max-seconds 1" in result.stdout) == (3, True)


@pytest.mark.parametrize(
    "arguments", ["", "missing.py", "-m missing.train", '--resume-args " main.py', "-o main.py main.py"]
)
def test_bad_usage(python, arguments):
    result = python("-m", "devlint", "rehearse", *arguments.split(), files={"main.py": "print('ran')"})
    assert (result.returncode, result.stdout) == (2, "")
