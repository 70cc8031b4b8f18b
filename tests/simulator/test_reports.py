"""The report: the failing line, each operand's name and device, the line that caused it, and the rule."""

import pickle
import re
import runpy
import sys
import textwrap
from dataclasses import replace

import pytest
import torch
from torch import nn

from devlint.launch.ledger import Ledger
from devlint.live.frames import author
from devlint.simulator import report_for, simulate
from devlint.simulator.explain import report

PRELUDE = "import numpy as np, torch; from torch import nn\n"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Runs source as main.py. Gives the numbers of the lines that end in each `# comment`, and the error."""
    monkeypatch.chdir(tmp_path)

    def run(source, simulation=None):
        text = PRELUDE + textwrap.dedent(source)
        (tmp_path / "main.py").write_text(text)
        marks = {m[1]: n for n, line in enumerate(text.splitlines(), 1) if (m := re.search(r"# (\w+)$", line))}
        try:
            with simulation or simulate(gpus=2):
                runpy.run_path(str(tmp_path / "main.py"))
        except Exception as error:
            return marks, error
        return marks, None

    return run


PLAIN_ATTRIBUTE = """
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Linear(4, 4)
            self.pos_table = torch.zeros(8, 4)  # cause
        def forward(self, x):
            x = self.embed(x)
            return x + self.pos_table[: len(x)]  # fails
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = Encoder()
        def forward(self, x):
            return self.encoder(x)
    model = Model()
    model.cuda()
    model(torch.ones(2, 4, device="cuda"))
"""


def test_the_whole_report(program):
    _, error = program(PLAIN_ATTRIBUTE)
    assert type(error) is RuntimeError
    assert (
        str(error) == "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
    )
    # This test's own frames count as the user's too, as does the `python -c` that starts a pytest-xdist worker.
    lines = report_for(error).splitlines()
    lines = [re.sub(" +", " ", line) for line in lines if not re.search("test_reports.py|<string>", line)]
    assert lines == [
        "error[DVL013]: `model.encoder.pos_table` is on cpu, but add() uses it with a tensor on cuda:0",
        " --> made with no device main.py:7 self.pos_table = torch.zeros(8, 4) # cause",
        " called from main.py:14 self.encoder = Encoder()",
        " called from main.py:17 model = Model()",
        " but its module is placed main.py:18 model.cuda()",
        " fails at main.py:10 return x + self.pos_table[: len(x)] # fails",
        " called from main.py:16 return self.encoder(x)",
        ' called from main.py:19 model(torch.ones(2, 4, device="cuda"))',
        "",
        ' `x` is on cuda:0, from a tensor made main.py:19 model(torch.ones(2, 4, device="cuda"))',
        "",
        "help: `.to()` moves only parameters and buffers: use register_buffer(), or make the tensor where it is used",
    ]


def test_the_arrow_marks_the_users_line_when_a_library_fails(program):
    marks, error = program("np.mean([torch.ones((), device='cuda')])  # fails")
    report = report_for(error)
    assert re.findall(r"--> +(\S+)", report) == [f"main.py:{marks['fails']}"]
    assert re.search(r"failed in +\S*numpy", report)


# The rule, a name that the report must give, and a program.
CASES = {
    "a batch from a loader": ("DVL011", "`batch` is on cpu", """
        model = nn.Linear(4, 2).cuda()
        for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(2, 4))):  # cause
            model(batch)  # fails
    """),
    "a head added after the move": ("DVL011", "`model.1.weight` is on cpu", """
        model = nn.Sequential(nn.Linear(4, 4)).cuda()
        model.append(nn.Linear(4, 2, bias=False))  # cause
        model(torch.ones(1, 4).cuda())  # fails
    """),
    "a factory in a helper": ("DVL012", "`mask` is on cpu", """
        def causal(scores):
            steps = torch.arange(len(scores))  # cause
            mask = steps[:, None] < steps
            return scores.masked_fill(mask, 0)  # fails
        causal(torch.ones(2, 2).cuda())
    """),
    "layers in a list": ("DVL013", "`net.layers[0].weight` is on cpu", """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [nn.Linear(2, 2, bias=False)]  # cause
            def forward(self, x):
                for layer in self.layers:
                    x = layer(x)  # fails
        net = Net().cuda()
        net(torch.ones(1, 2).cuda())
    """),
    "a dropped move": ("DVL014", "`x` is on cpu", """
        x = torch.ones(2)
        x.to("cuda").float()  # cause
        x * torch.ones(2, device="cuda")  # fails
    """),
    "an optimizer built before the move": ("DVL001", "`opt.state[model.weight]['sum']` is on cpu", """
        model = nn.Linear(2, 2)
        opt = torch.optim.Adagrad(model.parameters())
        model.cuda()  # cause
        model(torch.ones(2).cuda()).sum().backward()
        opt.step()  # fails
    """),
    "a model left on the CPU": ("DVL007", "`model.weight` is on cpu", """
        model = nn.Linear(2, 2, bias=False).cuda()
        weights = model.cpu().state_dict()  # cause
        model(torch.ones(1, 2).cuda())  # fails
    """),
    "an average that is kept on the CPU": ("DVL011", "`average.bias` is on cpu", """
        model, average = nn.Linear(2, 2).cuda(), nn.Linear(2, 2).cuda()
        average.cpu()  # cause
        average.bias.data.lerp_(model.bias.data, 0.1)  # fails
    """),
    "a copy that an optimizer keeps outside its state": ("DVL011", "`opt.anchor` is on cpu", """
        model = nn.Linear(2, 2)  # cause
        opt = torch.optim.SGD(model.parameters())
        opt.anchor = model.bias.detach().clone()
        model.cuda().bias - opt.anchor  # fails
    """),
    "the current GPU assumed": ("DVL022", "`target` is on cuda:0", """
        target = torch.ones(2).cuda()  # cause
        chosen = torch.cuda.device_count() - 1
        torch.ones(2, device=chosen) - target  # fails
    """),
    "two GPUs, both written out": ("DVL011", "`target` is on cuda:0", """
        target = torch.ones(2).cuda()  # cause
        torch.ones(2, device="cuda:1") - target  # fails
    """),
    "state that is moved by hand": ("DVL004", "`opt.state[model.weight]['momentum_buffer']` is on cpu", """
        model = nn.Linear(2, 2, bias=False).cuda()
        opt = torch.optim.SGD(model.parameters(), momentum=0.9)
        model(torch.ones(2).cuda()).sum().backward()
        opt.step()
        opt.state[model.weight]["momentum_buffer"] = opt.state[model.weight]["momentum_buffer"].cpu()  # cause
        opt.step()  # fails
    """),
    "a whole model on another GPU, which undoes no split": ("DVL011", "`model.weight` is on cuda:1", """
        model = nn.Linear(2, 2, bias=False).cuda(0)
        model.cuda(1)  # cause
        model(torch.ones(2).cuda(0))  # fails
    """),
    "a device that is passed on": ("DVL011", "is on cpu", """
        def mask(size, device="cpu"):
            return torch.ones(size, device=device)  # cause
        torch.ones(2).cuda() * mask(2, "cpu")  # fails
    """),
    "NumPy": ("DVL016", "`losses[0]` is on cuda:0", """
        losses = [torch.ones(2, device="cuda").mean()]  # cause
        np.mean(losses)  # fails
    """),
    "RNG state loaded onto the GPU": ("DVL016", "`saved['rng']` is on cuda:0", """
        torch.save({"rng": torch.get_rng_state()}, "state.pt")
        saved = torch.load("state.pt", map_location="cuda")  # cause
        torch.set_rng_state(saved["rng"])  # fails
    """),
    "a sampler under a default device": ("DVL019", "generator on cpu", """
        torch.set_default_device("cuda")  # cause
        next(iter(torch.utils.data.DataLoader(range(4), shuffle=True)))  # fails
    """),
    "a replica with a fixed device": ("DVL025", "`noise` is on cuda:0", """
        class Noisy(nn.Module):
            def forward(self, x):
                noise = torch.rand(x.shape, device="cuda:0")  # cause
                return x + noise  # fails
        nn.DataParallel(Noisy())(torch.ones(2, 2))
    """),
    "a wrapper that was pickled whole": ("DVL003", "pickled whole", """
        torch.save(nn.DataParallel(nn.Linear(2, 2)).cuda(), "whole.pt")
        model = torch.load("whole.pt", map_location="cpu", weights_only=False)  # cause
        model(torch.ones(2, 2))  # fails
    """),
    "a pickled wrapper's absent GPU": ("DVL003", "still has device_ids=[0, 2]", """
        wrapper = nn.DataParallel(nn.Linear(2, 2)).cuda()
        wrapper.device_ids[1] = 2
        torch.save(wrapper, "whole.pt")
        model = torch.load("whole.pt", weights_only=False)  # cause
        model(torch.ones(2, 2).cuda())  # fails
    """),
    "samples that DataParallel cuts in two": ("DVL025", "a list of dicts", """
        class Net(nn.Linear):
            def forward(self, samples):
                return super().forward(torch.stack([sample["x"] for sample in samples]))
        model = nn.DataParallel(Net(4, 1).cuda())  # cause
        model([{"x": torch.ones(4)}] * 2)  # fails
    """),
    "a wrapper's attribute": ("DVL024", ".module.in_features", """
        model = nn.DataParallel(nn.Linear(2, 2))  # cause
        model.in_features  # fails
    """),
    "a moved leaf": ("DVL015", "`gain` is on cuda:0", """
        gain = torch.ones(1, requires_grad=True).cuda()  # cause
        torch.optim.SGD([gain])  # fails
    """),
    "a meta buffer": ("DVL027", "`model.running_mean` is on meta", """
        model = nn.BatchNorm1d(2, affine=False, device="meta")  # cause
        model.cuda()  # fails
    """),
}  # fmt: skip


@pytest.mark.parametrize(("code", "words", "source"), CASES.values(), ids=CASES)
def test_the_report_names_the_rule_the_operand_and_both_lines(program, code, words, source):
    marks, error = program(source)
    report = report_for(error)
    assert report.startswith(f"error[{code}]: ")
    assert words in report
    assert {marks["fails"], marks["cause"]} <= {int(line) for line in re.findall(r"main\.py:(\d+)", report)}


HOLDER = """
    model = nn.Linear(2, 2)
    model.kept = {}  # edit
    model.cuda().bias + {}
"""
# What the help must say, or None if there must be none, and a program.
HELP = {
    "a name from the line": ("device=x.device", """
        x = torch.ones(3, device="cuda")
        y = x.std() * torch.rand(x.size())  # edit
    """),
    "an argument, and not a later variable": ("device=scores.device", """
        def causal(scores):
            steps = torch.arange(2)  # edit
            later = scores + 1
            return later * steps
        causal(torch.ones(2).cuda())
    """),
    "a constructor that takes no device": ("move it with .to(x.device)", """
        def shift(x):
            return x + torch.FloatTensor([1, 2])  # edit
        shift(torch.ones(2).cuda())
    """),
    "a move at the use": ("move `weights` to cuda:0 with .to(x.device)", """
        weights = torch.ones(2)
        x = torch.ones(2).cuda()
        x * weights  # edit
    """),
    "a model's input": ("move `pixels` to cuda:0", """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x)
        pixels = torch.ones(1, 2)
        Net(2, 2).cuda()(pixels)  # edit
    """),
    "a step count, though the model was moved first": ("the rest of its state is in place", """
        model = nn.Linear(2, 2).cuda()
        model(torch.ones(2).cuda()).sum().backward()
        opt = torch.optim.Adam(model.parameters())
        opt.step()
        torch.save(opt.state_dict(), "opt.pt")
        opt.load_state_dict(torch.load("opt.pt"))  # edit
        opt.param_groups[0]["fused"] = True
        opt.step()
    """),
    "a dropped move": ("assign the result", """
        x = torch.ones(2)
        x.cuda()  # edit
        x * torch.ones(2).cuda()
    """),
    "a plain object": ("Table is no nn.Module", """
        class Table:
            def __init__(self):
                self.rows = torch.ones(2)  # edit
        model = nn.Linear(2, 2)
        model.table = Table()
        model.cuda().bias + model.table.rows
    """),
    "tensors in a list": ("a list: give each tensor", HOLDER.format("[torch.ones(2)]", "model.kept[0]")),
    "parameters in a dict": ("nn.ParameterDict", HOLDER.format("{0: nn.Parameter(torch.ones(2))}", "model.kept[0]")),
    "a tensor that learns": ("an nn.Parameter", HOLDER.format("torch.ones(2, requires_grad=True)", "model.kept")),
    "a model that was moved before it was loaded": ("where they were loaded", """
        torch.save(nn.Linear(2, 2).state_dict(), "weights.pt")
        model = nn.Linear(2, 2).cuda()
        model.load_state_dict(torch.load("weights.pt"), assign=True)  # edit
        model(torch.ones(1, 2).cuda())
    """),
    "one weight astray": (None, """
        model = nn.Linear(2, 2).cuda()
        model.bias = nn.Parameter(torch.ones(2))  # edit
        model(torch.ones(1, 2).cuda())
    """),
    "traced code": ("the traced graph has cpu built into it", """
        traced = torch.fx.symbolic_trace(lambda x: x + x.cpu().relu())
        traced(torch.ones(2).cuda())  # edit
    """),
}  # fmt: skip


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 does not say which part of a line is running")
@pytest.mark.parametrize(("words", "source"), HELP.values(), ids=HELP)
def test_the_arrow_marks_the_line_to_edit_and_the_help_fits(program, words, source):
    marks, error = program(source)
    report = report_for(error)
    assert re.findall(r"--> [a-z, ]+main.py:(\d+)", report) == [str(marks["edit"])]
    assert words in report.partition("\nhelp: ")[2] if words else "help" not in report
    assert report_for(RuntimeError(f"a rank failed:\n{report}\n\nand so did the job")) == report


def test_a_librarys_variables_are_not_named(program, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/scaling.py").write_text("def scale(a, b):\n    inner = b * 2\n    return a * inner")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    _, error = program("""
        import scaling
        gains = torch.ones(2)
        scaling.scale(torch.ones(2).cuda(), gains)
    """)
    assert "a tensor computed from `gains` is on cpu" in report_for(error) and "`inner`" not in report_for(error)


def test_other_errors_get_no_report(gpu):
    with pytest.raises(RuntimeError) as caught:
        torch.ones(2, device=gpu) + torch.ones(3, device=gpu)
    assert report_for(caught.value) is None


def test_the_report_survives_pickling_and_chaining(program):
    _, error = program(PLAIN_ATTRIBUTE)
    wrapper = ValueError("training failed")
    wrapper.__cause__ = pickle.loads(pickle.dumps(error))
    assert report_for(wrapper) == report_for(error)


def test_a_finding_is_stored_as_a_record_and_worded_the_same_afterwards(program, tmp_path):
    simulation, ledger = simulate(gpus=1), Ledger(tmp_path)
    _, error = program(PLAIN_ATTRIBUTE, simulation)
    (finding,) = simulation.mismatches
    assert [ledger.record("error", each) for each in (finding, replace(finding, rank=1, help=""))] == [True, False]
    (entry,) = ledger.findings("error")
    assert (entry.about.code, entry.key, entry.text) == ("DVL013", finding.cause, report_for(error))


def test_the_guards_error_gets_no_second_report_whatever_its_words(program):
    _, error = program("""
        import devlint
        with devlint.guard():
            nn.Linear(2, 2).cuda()(torch.ones(2))
    """)
    error.args = ("reworded",)
    assert report_for(error) is None and report_for(error.__cause__).startswith("error[DVL011]")


def test_naming_runs_none_of_the_programs_code(program):
    _, error = program("""
        class Touchy:
            def __getattribute__(self, name):
                raise SystemExit(name)
        touchy, loop = Touchy(), []
        loop.append(loop)
        torch.ones(2).cuda() + torch.ones(2)
    """)
    assert report_for(error).startswith("error[DVL011]")


def test_keep_going_lists_each_bug_once_and_computes_the_right_values(program):
    simulation, heard = simulate(gpus=1, keep_going=True), []
    simulation.on_mismatch = heard.append
    marks, error = program(
        """
        torch.manual_seed(0)
        body = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        for step in range(3):
            hidden = body[0](torch.ones(1, 2).cuda())  # model
            hidden = body[1](hidden)
            offset = torch.ones(2)
            result = hidden + offset  # offset
            result = result * offset
            values = result.detach().numpy()  # numpy
        assert result.is_cuda and np.array_equal(values, (body(torch.ones(1, 2)) + 1).detach())
        """,
        simulation,
    )
    assert error is None
    assert [found.line for found in simulation.mismatches] == [marks["model"], marks["offset"], marks["numpy"]]
    assert heard == simulation.mismatches == pickle.loads(pickle.dumps(heard))
    assert heard[1].operands == (("hidden", "cuda:0"), ("offset", "cpu"))


def test_keep_going_looks_at_the_stack_once_for_a_mismatch_in_a_loop(program, monkeypatch):
    simulation, looks, shown = simulate(gpus=1, keep_going=True), [], report.shown
    monkeypatch.setattr(report, "shown", lambda stack: looks.append(None) or shown(stack))
    _, error = program(
        """
        data, offset = torch.ones(2).cuda(), torch.ones(2)
        for step in range(50):
            data + offset
        """,
        simulation,
    )
    assert (error, len(simulation.mismatches)) == (None, 1)
    assert len(looks) == 2  # To tell whether it is new, and to explain it.


def test_keep_going_tells_apart_bugs_that_share_a_batch_or_a_call(program):
    simulation = simulate(gpus=1, keep_going=True)
    _, error = program(
        """
        model, weights = nn.Linear(2, 2).cuda(), torch.ones(2)
        for data, labels in torch.utils.data.DataLoader([(np.ones(2, "f"), 1)] * 2):
            nn.functional.cross_entropy(model(data) + data, labels, weights)
        """,
        simulation,
    )
    misplaced = [name for found in simulation.mismatches for name, device in found.operands if device == "cpu"]
    assert (error, misplaced) == (None, ["data", "labels", "weights"])


@pytest.mark.parametrize("misplaced", ["layer", "input"])
def test_keep_going_casts_the_misplaced_operand_under_autocast(misplaced):
    with simulate(gpus=1, keep_going=True) as simulation, torch.autocast("cuda"):
        layer, data = nn.Linear(2, 2), torch.ones(1, 2)
        result = layer(data.cuda()) if misplaced == "layer" else layer.cuda()(data)
        assert (result.dtype, result.is_cuda) == (torch.float16, True)
    assert len(simulation.mismatches) == 1


def test_a_tensor_in_a_list_names_the_line_that_added_it(program):
    marks, error = program("""
        history = []
        for step in range(2):
            loss = torch.ones(2).cuda().sum()
            history.append(loss * 2 if step else loss)  # cause
            del loss
        np.mean(history)
    """)
    assert re.search(rf"added +main.py:{marks['cause']} ", report_for(error))


def test_a_pinned_batch_names_the_loop_that_took_it(program):
    marks, error = program("""
        loader = torch.utils.data.DataLoader([{"mask": np.ones(2)}], num_workers=1, pin_memory=True)
        for batch in loader:  # cause
            torch.ones(2).cuda() * batch["mask"]
    """)
    assert re.search(rf"taken from a DataLoader +main.py:{marks['cause']} ", report_for(error))


@pytest.mark.parametrize("slip", [lambda x: x @ x, lambda x: x.sum().backward()])
def test_an_uncaught_error_about_shapes_shows_no_frame_of_the_simulators(monkeypatch, capsys, slip):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with simulate(gpus=1):
        with pytest.raises(RuntimeError) as raised:
            slip(torch.ones(2, 3).cuda())
        sys.excepthook(raised.type, raised.value, raised.tb)
    assert {author(name) for name in re.findall(r'File "(.*)"', capsys.readouterr().err)} - {"torch"} == {"user"}


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}])
def test_keep_going_steps_past_stranded_state(options):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    with simulate(gpus=1, keep_going=True) as simulation:
        for device in ("cpu", "cuda", "cuda"):
            model.to(device)(torch.ones(2, device=device)).sum().backward()
            optimizer.step()
    assert [found.code for found in simulation.mismatches] == ["DVL004"]


@pytest.mark.parametrize(("kept", "code"), [("cpu", "DVL013"), ("cpu:0", "DVL013"), ("auto", "DVL011"), ("", "DVL011")])
def test_a_modules_device_attribute_may_be_any_string(program, kept, code):
    _, error = program(f"""
        model = nn.Linear(2, 2)
        model.device = {kept!r}
        model.cuda()(torch.ones(2, device="cpu"))
    """)
    assert "Expected all tensors to be on the same device" in str(error)
    assert report_for(error).startswith(f"error[{code}]")


def test_a_module_that_is_still_being_built_gets_a_report(program):
    _, error = program("""
        class Early(nn.Module):
            def __init__(self):
                self.table = torch.ones(2)
                self.table + torch.ones(2, device="cuda")
        Early()
    """)
    assert "`self.table` is on cpu" in report_for(error)


def test_a_report_never_compares_the_programs_modules(program):
    _, error = program("""
        class Block(nn.Module):
            __eq__, __hash__ = lambda self, other: 1 / 0, nn.Module.__hash__
            def __init__(self, inner=None):
                super().__init__()
                self.inner, self.table = inner, torch.ones(2)
            def forward(self, x):
                return self.inner(x) if self.inner else x + self.table
        Block(Block()).cuda()(torch.ones(2, device="cuda"))
    """)
    assert report_for(error).startswith("error[DVL013]")
