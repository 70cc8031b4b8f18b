"""`devlint server`, as an editor uses it."""

import sys

import psutil
import pytest
from click.testing import CliRunner
from lsprotocol import types

from devlint.cli import main
from tests.server.editor import Editor

MIXED = "import torch\nx = torch.ones(2).cuda()\ny = torch.ones(2)\nz = x + y\n"
ON_HOST = "import torch\nx = torch.ones(2).cuda()\nprint(x.numpy())\n"
CHOSEN = "import torch\ndevice = torch.device('cuda' if torch.cuda.is_available() else 'cpu')\n"


@pytest.fixture(scope="module")
def editors(tmp_path_factory):
    root, started = tmp_path_factory.mktemp("root"), {}
    (root / "pickle.py").write_text("raise SystemExit('a file of the project was run')")

    def editor(encoding):
        if encoding not in started:
            started[encoding] = Editor(root, encoding, {"inlayHints": True} if encoding == "utf-8" else None)
        return started[encoding]

    yield editor
    assert [one.quit() for one in started.values()] == [(0, "")] * len(started)


@pytest.fixture
def editor(editors, request):
    editor = editors(getattr(request, "param", "utf-16"))
    yield editor
    for uri in list(editor.texts):
        editor.close(uri)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    result = CliRunner().invoke(main, ["server"])
    assert result.exit_code == 2
    assert "pip install 'pygls>=2'" in result.output


def test_findings_follow_an_unsaved_buffer_and_name_the_cause(editor, tmp_path):
    uri = editor.open(tmp_path / "new file é.py", MIXED)
    (finding,) = editor.findings(uri)
    assert (finding.code, finding.range) == ("DVL011", editor.span(uri, "x + y"))
    assert finding.related_information[0].location.uri == uri
    assert finding.related_information[0].location.range.start.line == 2
    editor.replace(uri, "x + y", "x + y.cuda()")
    assert editor.codes(uri) == []
    editor.replace(uri, "y.cuda()", "y")
    assert editor.codes(uri) == ["DVL011"]
    editor.close(uri)
    editor.until(lambda: editor.is_cleared(uri))
    assert list(tmp_path.iterdir()) == []


def test_a_buffer_with_no_file_is_checked(editor):
    assert editor.codes(editor.open("untitled:Untitled-1", MIXED)) == ["DVL011"]


def test_an_edit_updates_the_files_that_import_it(editor, tmp_path):
    helper = "import torch\ndef make():\n    return torch.ones(2)\n"
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/__init__.py").write_text("from .helper import *\n")
    (tmp_path / "parts/helper.py").write_text(helper)
    user = editor.open(tmp_path / "main.py", "import torch\nfrom parts import make\ntorch.ones(2).cuda() + make()\n")
    (finding,) = editor.findings(user)
    assert finding.related_information[0].location.uri == (tmp_path / "parts/helper.py").as_uri()
    assert "helper.py, line 3" in editor.hover(user, "make()")
    used = editor.open(tmp_path / "parts/helper.py", helper)
    editor.replace(used, "ones(2)", "ones(2, device='cuda')")
    assert editor.codes(user, anew=True) == []
    editor.close(used)  # Without saving.
    assert editor.codes(user, anew=True) == ["DVL012"]
    (tmp_path / "parts/helper.py").write_text(helper.replace("make", "other"))
    editor.saw_change(tmp_path / "parts/helper.py")
    assert editor.codes(user, anew=True) == []


@pytest.mark.parametrize("editor", ["utf-16", "utf-8"], indirect=True)
@pytest.mark.parametrize("head", ["", "\ufeff", "# coding: latin-1\r\n", "# \f \u2028 \x85\n\f\n"], ids=ascii)
def test_positions_count_the_client_s_units(editor, tmp_path, head):
    wide = "é" if "latin" in head else "é€😀"
    code = f"import torch; s = '{wide}'; x = torch.ones(2).cuda(); y = torch.ones(2); z = x * 2\r\n"
    uri = editor.open(tmp_path / "a.py", head + code)
    editor.replace(uri, "x * 2", "x + y")
    assert [finding.range for finding in editor.findings(uri)] == [editor.span(uri, "x + y")]
    assert editor.hover(uri, "x + y").startswith("Device: **cuda:0**")
    assert editor.hover(uri, " + y") is None
    edit = editor.actions(uri, "x + y")[-1].edit
    edits = edit.changes[uri] if editor.encoding == "utf-8" else edit.document_changes[0].edits
    assert editor.edited(editor.texts[uri], edits).endswith("x + y  # devlint: ignore[DVL011]\r\n")


OPTIONS = "import argparse, torch\nargs = argparse.ArgumentParser().parse_args()\nx = torch.ones(2)\n"
MODULE = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
    def forward(self, batch, scale):
        return self.layer(batch.relu()) * scale
"""
HOVERS = [
    (MIXED, "y\n", "Device: **cpu** (line 3: made on cpu, since it is given no device)"),
    (MIXED, "x = ", "Device: **cuda:0** (line 2: moved to cuda:0)"),
    (MIXED, "cuda()", "Device: **cuda:0** (line 2: moved to cuda:0)"),
    (MIXED, "2)", None),
    (MIXED, "import", None),
    (CHOSEN, "device =", "Device:\n\n- **cuda** if the host has a GPU\n- **cpu** if the host has no GPU"),
    (CHOSEN + "x = torch.ones(2).to(device)", "x =", "- **cuda:0** if the host has a GPU (line 3: moved to cuda:0)"),
    (CHOSEN + "x = torch.ones(2).to(device)\nif torch.cuda.is_available(): x\n", "x\n", "Device: **cuda:0** (line"),
    (OPTIONS + "if args.gpu:\n    x = x.cuda(1)\nx\n", "x\n", "**cuda:1** if `args.gpu` (line 5"),
    (OPTIONS + "if args.gpu:\n    x = x.cuda(1)\nx\n", "x\n", "**cpu** if `args.gpu` is false (line 3"),
    (OPTIONS + "if args.a and args.b:\n    x = x.cuda()\nx\n", "x\n", "**cpu** if `args.a` is false or `args.b` is"),
    (OPTIONS + "y = x.to(args.device)", "y =", "**`device`, which can be a GPU**"),
    (
        MIXED + "def f(t): return t\nf(x), f(y)",
        "t\nf",
        "**cuda:0** on some paths (line 2: moved to cuda:0)\n- **cpu** on",
    ),
    (OPTIONS + "rate = args.rate", "rate =", None),
    ("import torch, unread\nx = unread.make()\ntorch.relu(x)", "x)", "Device: **unknown**"),
    ("import torch\nnet = torch.nn.Linear(2, 2)\nnet.cuda()\nnet\n", "net\n", "**cuda:0** (line 3: moved to cuda:0)"),
    (MODULE, "batch,", "Device: **the input's device**"),
    (MODULE, "layer(batch", "Device: **the module's device**"),
    (MODULE, "scale\n", "Device: **unknown**"),
]


@pytest.mark.parametrize(("text", "at", "expected"), HOVERS, ids=range(len(HOVERS)))
def test_hover_gives_the_device_its_condition_and_its_cause(editor, tmp_path, text, at, expected):
    shown = editor.hover(editor.open(tmp_path / "a.py", text), at)
    assert shown is None if expected is None else expected in shown


def test_hover_heeds_a_default_device_that_the_program_sets(editor, tmp_path):
    (tmp_path / "main.py").write_text("import torch\ntorch.set_default_device('cuda')\nimport parts\nparts.make()\n")
    (tmp_path / "parts.py").write_text(
        text := "import torch\ndef make():\n    x = torch.ones(2)\n    return x.cuda()\n"
    )
    assert "cpu" not in editor.hover(editor.open(tmp_path / "parts.py", text), "x =")


def test_inlay_hints_are_off_unless_asked_for(editors, tmp_path):
    assert editors("utf-16").capabilities.inlay_hint_provider is None
    editor = editors("utf-8")
    uri = editor.open(tmp_path / "a.py", CHOSEN + "n = 3\né = torch.ones(n).to(device)\nlater = é + 1\n")
    params = types.InlayHintParams(types.TextDocumentIdentifier(uri), editor.span(uri, "n = 3\né = "))
    (hint,) = editor.run(editor.client.text_document_inlay_hint_async(params))
    assert hint.label == "on cuda:0 if the host has a GPU | cpu if the host has no GPU"
    assert hint.position == editor.span(uri, "é").end
    editor.close(uri)


@pytest.mark.parametrize(
    "text",
    [
        MIXED,
        ON_HOST,
        "import torch\nstate = torch.load('a.pt')\n",
        MIXED.replace("x + y", "x + y.cuda() # devlint: ignore"),
    ],
    ids=range(4),
)
def test_a_quick_fix_is_the_one_that_check_would_make(editor, tmp_path, text):
    path = tmp_path / "a.py"
    uri = editor.open(path, text)
    fix = editor.actions(uri, text)[0]
    (change,) = fix.edit.document_changes
    assert change.text_document.version == 1
    assert fix.is_preferred != fix.title.endswith("(unsafe)")
    path.write_text(text)
    CliRunner().invoke(main, ["check", "--no-cache", "--fix", str(path)])
    assert (path.read_text() != text) == fix.is_preferred
    CliRunner().invoke(main, ["check", "--no-cache", "--fix", "--unsafe-fixes", str(path)])
    assert editor.edited(text, change.edits) == path.read_text() != text


def test_ignore_here_silences_the_finding(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", MIXED)
    assert not editor.actions(uri, "import")
    action = editor.actions(uri, "x + y")[-1]
    assert action.title == "Ignore DVL011 here"
    editor.replace(uri, MIXED, editor.edited(MIXED, action.edit.document_changes[0].edits))
    assert editor.codes(uri) == []


def test_settings_and_the_baseline_are_followed_and_reloaded(editor, tmp_path):
    path, settings = tmp_path / "a.py", tmp_path / "pyproject.toml"
    path.write_text(MIXED)
    uri = editor.open(path, MIXED)
    assert editor.codes(uri) == ["DVL011"]

    def under(line):
        settings.write_text(f"[tool.devlint]\n{line}\n")
        editor.saw_change(settings)
        return editor.findings(uri, anew=True)

    assert not under("ignore = ['DVL011']")
    assert "unknown key `selct`" in under("selct = []")[0].message
    assert editor.hover(uri, "x + y")
    assert not under("extend-exclude = ['a.py']")
    assert "no such baseline" in under("baseline = 'known.txt'")[0].message
    assert {"**/pyproject.toml", "**/known.txt"} <= set(editor.watched)
    CliRunner().invoke(main, ["check", "--no-cache", "--update-baseline", str(path)])
    editor.saw_change(tmp_path / "known.txt")
    assert editor.codes(uri, anew=True) == []
    editor.replace(uri, "z = ", "x - torch.ones(2)\nz = ")
    assert [finding.range for finding in editor.findings(uri)] == [editor.span(uri, "x - torch.ones(2)")]


def test_a_notebook_s_cells_are_checked_together(editor, tmp_path):
    notebook = (tmp_path / "a.ipynb").as_uri()
    texts = ["# Title", "%pip install x\nimport torch\ny = torch.ones(2)", "x = torch.ones(2).cuda()\nx + y"]
    uris = [f"vscode-notebook-cell:{tmp_path}/a.ipynb#{name}%3D" for name in "abcd"]
    cells = [types.NotebookCell(types.NotebookCellKind(2 if number else 1), uri) for number, uri in enumerate(uris)]
    items = list(map(editor.item, uris, texts, ["markdown", "python", "python"]))
    document = types.NotebookDocument(notebook, "jupyter-notebook", 1, cells[:3])
    editor.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(document, items))
    (finding,) = editor.findings(uris[2])
    assert finding.range == editor.span(uris[2], "x + y")
    assert finding.related_information[0].location == types.Location(uris[1], editor.span(uris[1], "torch.ones(2)"))
    assert "(cell 2, line 3: " in editor.hover(uris[2], "y")
    assert editor.actions(uris[2], "x + y")[-1].edit.document_changes[0].text_document.uri == uris[2]

    def change(**parts):
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**parts))
        identifier = types.VersionedNotebookDocumentIdentifier(2, notebook)
        editor.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(identifier, event))

    inserted = types.NotebookCellArrayChange(2, 0, cells[3:])
    change(structure=types.NotebookDocumentCellChangeStructure(inserted, [editor.item(uris[3], "y = y.cuda()")]))
    assert editor.codes(uris[2], anew=True) == []
    change(text_content=[types.NotebookDocumentCellContentChanges(*editor.change(uris[3], "cuda", "relu"))])
    assert editor.codes(uris[2], anew=True) == ["DVL011"]
    closed = [types.TextDocumentIdentifier(editor.texts.pop(uri) and uri) for uri in uris]
    params = types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(notebook), closed)
    editor.client.notebook_document_did_close(params)
    editor.until(lambda: editor.is_cleared(uris[2]))


def test_every_half_typed_state_gets_an_answer(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", "")
    for end in range(0, len(MODULE), 7):
        editor.replace(uri, editor.texts[uri], MODULE[:end])
        assert editor.codes(uri) in ([], ["DVL900"])
        editor.hover(uri, MODULE[:end][-3:])


@pytest.mark.parametrize(
    "text", ["#" * 10_000_001, "x = " + "(" * 50_000, "x = '\0'", "# coding: nothing\n"], ids=range(4)
)
def test_a_file_that_cannot_be_checked_says_so(editor, tmp_path, text):
    uri = editor.open(tmp_path / "a.py", text)
    assert editor.codes(uri) == ["DVL900"]


def test_stale_work_is_dropped(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", MIXED + "n = 0\n" + "a = 1\n" * 1000)
    for number in range(30):
        editor.replace(uri, f"n = {number}", f"n = {number + 1}")
    assert editor.codes(uri) == ["DVL011"]
    assert len([one for one in editor.published if one.uri == uri]) < 15


def test_the_server_outlives_its_worker(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", MIXED)
    editor.findings(uri)
    (worker,) = psutil.Process(editor.process.pid).children()
    worker.kill()
    editor.until(lambda: not worker.is_running())
    editor.replace(uri, "x + y", "x - y")
    editor.findings(uri)  # It may not yet have heard of the end, and then says that this version was not checked.
    editor.replace(uri, "x - y", "x * y")
    assert editor.codes(uri) == ["DVL011"]


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"], ids=ascii)
def test_a_new_line_ends_as_its_neighbour_does(editor, tmp_path, end):
    text = "#\r\n" + MIXED.replace("x + y", "x + y, '''\n'''").replace("\n", end)
    uri = editor.open(tmp_path / "a.py", text)
    (edit,) = editor.actions(uri, "x + y")[-1].edit.document_changes[0].edits
    assert edit.new_text == "# devlint: ignore[DVL011]" + end


def test_a_change_that_reaches_beyond_the_last_line_s_end_takes_all_of_it(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", MIXED + "n = (")
    document, changes = editor.change(uri, "n = (", "")
    changes[0].range.end.character = 999
    editor.client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))
    assert editor.codes(uri) == ["DVL011"]


@pytest.mark.parametrize("coding", ["utf-8", "latin-1"])
def test_no_fix_copies_text_that_the_declared_encoding_lacks(editor, tmp_path, coding):
    code = "net = torch.nn.Linear(2, 2)\nopt = torch.optim.Adagrad(net.parameters())\nnet.cuda()  # 😀?\nopt.step()\n"
    text = f"# coding: {coding}\nimport torch\n{code}"
    uri = editor.open(tmp_path / "a.py", text)
    results = [editor.edited(text, one.edit.document_changes[0].edits) for one in editor.actions(uri, code)]
    assert results and all("😀?" in result for result in results)
    assert len(results) == 2 or coding != "utf-8"
