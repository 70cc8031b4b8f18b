"""`%devlint` in a real kernel, which one test takes through a sitting."""

import re
import sys

import pytest
from jupyter_client.manager import KernelManager

pytest.importorskip("torch")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a cell. Gives its text, without colours, and its HTML."""
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    manager = KernelManager(ip="127.0.0.1")
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()

    def run(code):
        messages = []
        client.execute_interactive(code, output_hook=lambda message: messages.append(message["content"]), timeout=300)
        parts = [one.get("text") or "\n".join(one.get("traceback", ())) for one in messages]
        parts += [text for one in messages for text in one.get("data", {}).values()]
        return re.sub(r"\x1b\[[\d;]*m", "", "".join(parts))

    try:
        client.start_channels()
        client.wait_for_ready(timeout=300)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_sitting(run):
    assert "off" in run("%load_ext devlint\n%devlint")
    assert "on 2 simulated GPUs" in run("%devlint simulate 2")
    assert run("import devlint, torch\nmask = torch.ones(2)\nx = torch.ones(2).cuda(1)\nprint(x.device)") == "cuda:1\n"

    report = run("n = 1\nx * mask")
    assert report.count("error[DVL011]") == 1
    assert re.search(r"cell In\[3\]:2 +mask = torch.ones\(2\)", report)
    assert re.search(r"cell In\[4\]:2 +x \* mask", report)
    assert "ipykernel_" not in report and "devlint/simulator" not in report
    assert re.search(r"cell In\[5\]:3 +x - mask", run("%%time\nn = 2\nx - mask"))
    assert re.search(r"cell In\[6\]:2 +x / mask", run("n = 3\n%time x / mask"))
    # torch raises this one by itself.
    assert "error[DVL" in run("torch.nn.DataParallel(torch.nn.Linear(2, 2), [0, 1])(x)")

    # Neither the same command nor a new load moves a tensor.
    assert run("%devlint simulate 2\n%devlint guard\n%load_ext devlint\nprint(x.device)").endswith("cuda:1\n")
    assert "%devlint simulate N" in run("%devlint simulate two")

    run("net = torch.nn.ModuleDict({'<b>': torch.nn.Linear(2, 2), 'b': torch.nn.Linear(2, 2).cuda()})")
    shown = run("devlint.audit(net, device='cuda')")
    assert re.search(r"ModuleDict +parameters +cuda:0 +2 +24 B", shown)
    html = shown[shown.index("<table>") :]
    assert html.count("<tr>") == 3 and "&lt;b&gt;.weight" in html and "<b>" not in html

    assert "CPU tensors now" in run("%devlint off")
    assert run("print((x * mask).device)") == "cpu\n"

    stale = "net = torch.nn.Linear(2, 2)\nopt = torch.optim.SGD(net.parameters())\nnet.to('meta')\nopt.step()"
    assert run(stale) == ""
    run("%devlint guard")
    assert re.search(r"DeviceMismatchError.*cell In\[16\]:3", run(stale), re.DOTALL)
    run("%unload_ext devlint")
    assert run(stale) == ""
