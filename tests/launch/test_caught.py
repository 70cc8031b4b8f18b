"""A device error that the program catches counts, unless it was expected or the work got done."""

import re
import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("quick_start")

SETUP = """
import concurrent.futures, contextlib, logging, unittest
import numpy as np, pytest, torch
from pytest import raises as fails
model, x, skipped = torch.nn.Linear(2, 1).cuda(), torch.ones(2), []
on_gpu, device, size, test = x.cuda(), 'cuda', 2, unittest.TestCase()
def note(batch): skipped.append(batch)
def train(where): model(x.to(where))
def carefully(batch): return model(batch.to("cuda"))
"""

LOST = [
    "for _ in range(3):\n    try: model(x)\n    except RuntimeError: continue",
    "try: model(x)\nexcept Exception as error: print(error, x.shape)",
    "try: loss = model(x)\nexcept RuntimeError: loss = torch.zeros(len(x), device=x.device)",
    "try: out = model(x)\nexcept RuntimeError: out = torch.zeros_like(x)",
    "try: out = model(x)\nexcept RuntimeError: out = x",
    "try: model(x)\nexcept RuntimeError: note(x)",
    "try: print(model(x))\nexcept RuntimeError: print('skipped')",
    "try: logging.info(on_gpu.numpy())\nexcept TypeError: logging.info('no figure')",
    "for _ in range(2):\n    try: model(x)\n    except RuntimeError: model.cpu(); model.cuda(); continue",
    "def score():\n    try: return model(x)\n    except RuntimeError: return None\nscore()",
    "with contextlib.suppress(RuntimeError): model(x)",
    "def task(): model(x)\nconcurrent.futures.ThreadPoolExecutor().submit(task).exception()",
    "for _ in range(2):\n    try: x.to('cuda:5')\n    except RuntimeError: continue",
    "try:\n    try: model(x)\n    except KeyError: model(x.cuda())\nexcept RuntimeError: pass",
    "try: torch.nn.DataParallel(torch.nn.Linear(2, 1))(x[None])\nexcept RuntimeError: pass",
    "try: loss = model(x).to(device)\nexcept RuntimeError: loss = torch.tensor(0.0, device=device)",
    "try: out = model(x[:size])\nexcept RuntimeError: out = torch.zeros(size)",
    "try:\n    print(size)\n    model(x)\nexcept RuntimeError: print(size, 'failed')",
    "try:\n    model(x)\n    note('done')\nexcept RuntimeError: note('failed')",
    "try: model(x)\nexcept RuntimeError: logging.info('bad batch %s', x.cpu())",
    "try: loss = model(x)\nexcept RuntimeError: loss = None\nif loss is not None: loss = loss + x.sum()",
    "try: train('cuda:5')\nexcept RuntimeError as error: print(error)",
]
MADE_GOOD = [
    "for where in ('cpu', 'cuda'):\n    try: model(x.to(where)); break\n    except RuntimeError: continue",
    "try: out = on_gpu.numpy()\nexcept TypeError: out = None\nif out is None: out = on_gpu.tolist()",
    "try: print(on_gpu.numpy())\nexcept TypeError: print(on_gpu.cpu().numpy())",
    "try: train('cpu')\nexcept RuntimeError: train('cuda')",
    "try: model(x); raised = False\nexcept RuntimeError: raised = True\nassert raised",
    "try: model(x)\nexcept RuntimeError as error: test.assertIn('device', str(error))",
    "def check():\n    try: model(x)\n    except RuntimeError: return\n    pytest.fail('no error')\ncheck()",
    "try: array = on_gpu.numpy()\nexcept TypeError: array = on_gpu.cpu().numpy()",
    "try: array = np.asarray(on_gpu)\nexcept TypeError: array = np.array(on_gpu.tolist())",
    "def host():\n    try: return on_gpu.numpy()\n    except TypeError: pass\n    return on_gpu.tolist()\nhost()",
    "try: model(x)\nexcept RuntimeError: model(x.cuda())",
    "try: model(x)\nexcept RuntimeError: carefully(x)",
    "y = x\nwhile True:\n    try: model(y); break\n    except RuntimeError: y = y.cuda(); continue",
    "try: torch.ones(1, device='cuda:5'); device = 'cuda:5'\nexcept RuntimeError: device = 'cuda:0'",
    "with pytest.raises(RuntimeError): model(x)",
    "with fails(RuntimeError): model(x)",
    "pytest.raises(RuntimeError, lambda: model(x))",
    "with unittest.TestCase().assertRaises(RuntimeError): model(x)",
    "try: model(x)\nexcept RuntimeError: pass\nelse: raise AssertionError",
    "try:\n    model(x)\n    assert False\nexcept RuntimeError: pass",
    "try: model(x)\nexcept RuntimeError as error: assert 'device' in str(error)",
]


@pytest.mark.preloaded
def test_each_handler_is_judged(run):
    files = {f"case_{number}.py": SETUP + source for number, source in enumerate(LOST + MADE_GOOD)}
    result = run("--simulate 2", "\n".join(f"import {name[:-3]}" for name in files), files=files)
    reported = set(map(int, re.findall(r"caught this error at case_(\d+)", result.stderr)))
    assert [(LOST + MADE_GOOD)[number] for number in sorted(reported)] == LOST
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)


@pytest.mark.preloaded
def test_what_was_made_good_passes(run):
    result = run("--simulate 2", SETUP + "\n".join(MADE_GOOD))
    assert (result.returncode, "DVL" in result.stderr) == (0, False)


@pytest.mark.preloaded
def test_the_guards_error_counts_too_and_so_does_one_that_is_never_judged(run):
    source = """
        import subprocess, sys, torch
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.Adagrad(model.parameters())
        model.cuda()(torch.ones(2).cuda()).backward()
        try: optimizer.step()
        except RuntimeError: pass
        child = "import os, torch\\ntry: torch.ones(1).cuda().numpy()\\nexcept Exception: os.kill(os.getpid(), 9)"
        subprocess.run([sys.executable, "-c", child])
    """
    result = run("--simulate 1", source)
    assert "DVL001" in result.stderr and "The program caught 2 device errors" in result.stderr
    assert result.returncode == 1


@pytest.mark.parametrize(("last", "status"), [("pass", 0), ("model(x)", 1)])
@pytest.mark.preloaded
def test_under_a_test_runner(python, last, status):
    tests = f"""
        @pytest.mark.xfail
        def test_known(): model(x)
        def test_refused():
            with pytest.raises(RuntimeError): model(x)
        def test_last(): {last}
    """
    files = {"pytest.ini": "[pytest]", "test_it.py": SETUP + textwrap.dedent(tests)}
    result = python("-m", "devlint", "run", "--simulate", "1", "-m", "pytest", files=files)
    assert (result.returncode, "no findings" in result.stderr) == (status, not status)
