"""Files that torch wrote, and torch's own loader as the judge of the advice."""

import argparse
import collections
import io
import json
import pickle
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from devlint.checkpoint import advice, formats

BOTH_FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def trained(optimizer_class=torch.optim.Adam, **options):
    model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2))
    optimizer = optimizer_class(model.parameters(), **options)
    model(torch.ones(1, 4)).sum().backward()
    optimizer.step()
    return model, optimizer


def state_of(optimizer, *keys):
    return [state[key] for state in optimizer.state.values() for key in keys]


def codes(report):
    return [finding["code"] for finding in report["findings"]]


@BOTH_FORMATS
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_counts_tensors_and_bytes_under_each_key(save, report, zipped, protocol):
    model, optimizer = trained()
    path = save(
        {"model": model.state_dict(), "opt": optimizer.state_dict(), "epoch": 3},
        on={"cuda:1": [*model.parameters(), *state_of(optimizer, "exp_avg", "exp_avg_sq")]},
        _use_new_zipfile_serialization=zipped,
        pickle_protocol=protocol,
    )
    found = report(path)
    assert found["format"] == ("zip" if zipped else "legacy")
    assert found["keys"] == [
        {"key": "model", "kind": "state dict", "devices": {"cuda:1": {"tensors": 4, "bytes": 58 * 4}}},
        {
            "key": "opt",
            "kind": "optimizer state",
            "devices": {"cpu": {"tensors": 4, "bytes": 16}, "cuda:1": {"tensors": 8, "bytes": 58 * 8}},
        },
        {"key": "epoch", "kind": "int", "devices": {}},
    ]
    assert found["verdict"].startswith("needs map_location on a machine with fewer than 2 GPUs")
    assert codes(found) == ["DVL002"]
    if protocol > 1:  # torch cannot read what it writes under protocol 1.
        assert eval(found["load"])["epoch"] == 3


def test_text(save, cli, monkeypatch, tmp_path):
    model, _ = trained()
    save({"model": nn.DataParallel(model).state_dict(), "epoch": 3}, on={"cuda:0": model.parameters()})
    monkeypatch.chdir(tmp_path)
    result = cli("saved.pt")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[1:] == [
        "",
        "  key    kind        device  tensors  bytes",
        "  model  state dict  cuda:0        4  232 B",
        "  epoch  int",
        "  total              cuda:0        4  232 B",
        "",
        "warning[DVL002]: a load with no map_location puts tensors on cuda:0",
        '  help: load with map_location="cpu", then move the model',
        "",
        "warning[DVL023]: every key in `model` starts with `module.`, from DataParallel or DistributedDataParallel",
        '  help: for a plain model, load {k.removeprefix("module."): v for k, v in state.items()}',
        "",
        "verdict: needs map_location on a machine with no GPU",
        '  torch.load("saved.pt", map_location="cpu")',
    ]


def test_a_long_flat_state_dict_is_grouped_in_text_only(save, cli, report):
    path = save(nn.ModuleDict({"body": nn.Sequential(*(nn.Linear(1, 1) for _ in range(40)))}).state_dict())
    assert "body.*  80 keys  cpu          80  320 B" in cli(path).stdout
    assert len(report(path)["keys"]) == 80


@pytest.mark.parametrize("output_format", ["text", "json"])
@pytest.mark.parametrize("name", ["::error::a", "a\n::error::b", "##[error]a", "\x1b[2Ja", "a\u202eb", "a\x9bb"])
def test_names_and_keys_stay_text(save, cli, monkeypatch, tmp_path, name, output_format):
    model = nn.DataParallel(nn.Linear(1, 1))
    save({name: model.state_dict(), "whole": {name: model}}).rename(tmp_path / name)
    (tmp_path / f"{name}.empty").touch()
    monkeypatch.chdir(tmp_path)
    result = cli("--output-format", output_format, "--color", "never", name, f"{name}.empty")
    assert result.exit_code == 1 and "DVL023" in result.stdout and "is empty" in result.stderr
    for line in (result.stdout + result.stderr).split("\n"):
        assert line.isprintable() and "##[" not in line and not line.lstrip().startswith("::")
    if output_format == "json":
        assert json.loads(result.stdout)[0]["filename"] == name


def test_exit_status_and_other_files(save, cli, tmp_path):
    clean, empty = save({"w": torch.ones(2)}), tmp_path / "empty.pt"
    empty.touch()
    assert cli(clean).exit_code == 0
    assert cli().exit_code == 2
    result = cli(empty, clean)
    assert (result.exit_code, result.stderr) == (1, f"error: {empty}: the file is empty\n")
    assert "loads on any machine" in result.stdout
    assert cli("--exit-zero", empty).exit_code == 0
    assert cli("--exit-zero", tmp_path / "missing.pt", clean).exit_code == 2


def test_shared_storage_counts_once_and_a_view_counts_whole(save, report):
    weight = torch.ones(100, dtype=torch.float16)
    found = report(save({"tied": {"a": weight, "b": weight.detach()}, "view": weight[:1]}))
    assert [key["devices"]["cpu"] for key in found["keys"]] == [
        {"tensors": 2, "bytes": 200},
        {"tensors": 1, "bytes": 200},
    ]
    assert found["devices"] == {"cpu": {"tensors": 3, "bytes": 200}}


class Tagged(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: torch.ones(3, dtype=torch.float8_e4m3fn), 3),
        (lambda: torch.ones(3, dtype=torch.uint16), 6),
        (lambda: torch.ones(3, dtype=torch.complex128), 48),
        (lambda: torch.ones(0), 0),
        (lambda: nn.Parameter(torch.ones(3)), 12),
        (lambda: torch.ones(3).as_subclass(Tagged), 12),
        (lambda: torch.ones(3).to_sparse(), 36),
        (lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8), 3),
    ],
    ids=["float8", "uint16", "complex", "empty", "parameter", "subclass", "sparse", "quantized"],
)
def test_every_kind_of_tensor_counts_as_one(save, report, make, size):
    assert report(save({"x": make()}))["devices"] == {"cpu": {"tensors": 1, "bytes": size}}


def test_meta_tensors(save, report):
    found = report(save(nn.Linear(2, 2, device="meta").state_dict()))
    assert (found["devices"], codes(found)) == ({"meta": {"tensors": 2, "bytes": 0}}, ["DVL027"])


class XlaTensor:
    def __reduce__(self):
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, (torch.ones(2), torch.float32, "xla:0", False)


def test_other_accelerators(save, report):
    tensor = torch.ones(1)
    found = report(save([XlaTensor(), tensor], on={"mps": [tensor]}))
    assert found["devices"] == {"mps": {"tensors": 1, "bytes": 4}, "xla:0": {"tensors": 1, "bytes": 8}}
    assert found["verdict"] == "needs map_location on a machine with no mps device or with no xla device"


def test_highest_index_decides(save, report):
    a, b = torch.ones(1), torch.ones(1)
    assert report(save([a, b], on={"cuda:10": [a], "cuda:2": [b]}))["verdict"].endswith("fewer than 11 GPUs")


@BOTH_FORMATS
def test_whole_model(save, report, zipped):
    found = report(save(trained()[0], _use_new_zipfile_serialization=zipped))
    assert found["pickled_modules"] == [{"key": None, "class": "torch.nn.modules.container.Sequential"}]
    assert [(key["key"], key["devices"]["cpu"]["tensors"]) for key in found["keys"]] == [("0", 2), ("1", 2)]
    assert found["verdict"].startswith("needs weights_only=False")
    assert isinstance(eval(found["load"]), nn.Sequential)


class Spread(nn.DataParallel):
    pass


@pytest.mark.parametrize("wrapper", [nn.DataParallel, Spread])
def test_pickled_wrapper(save, report, wrapper):
    wrapped = wrapper(trained()[0])
    wrapped.device_ids, wrapped.dim = [0, 1], 0
    (finding,) = report(save({"nets": [nn.ModuleDict({"inner": wrapped})]}))["findings"]
    assert (finding["code"], finding["key"]) == ("DVL003", "nets.0.inner")
    assert "device_ids=[0, 1]" in finding["message"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["module.a", "module.b"], "starts with `module.`"),
        (["_orig_mod.module.a", "_orig_mod.module.b"], "starts with `_orig_mod.module.`"),
        (["0._orig_mod.weight", "1.weight"], "1 of the 2 keys"),
        (["n_averaged", "module.weight"], None),
        (["submodule.a", "modules.b"], None),
    ],
)
def test_prefixes(save, report, keys, expected):
    messages = [finding["message"] for finding in report(save({key: torch.ones(1) for key in keys}))["findings"]]
    assert [expected in message for message in messages] == ([True] if expected else [])


def test_an_epoch_among_the_weights_hides_no_prefix(save, report):
    assert codes(report(save({**nn.DataParallel(trained()[0]).state_dict(), "epoch": 3}))) == ["DVL023"]


class Holder:
    """Pickled as a call with the model for an argument, as a compiled model is."""

    def __reduce__(self):
        return Holder, (nn.Linear(1, 1),)


def test_values_that_are_pickled_as_calls(save, report):
    found = report(save({"net": Holder(), "best": np.float64(1), "blob": b"x"}))
    assert [each["key"] for each in found["pickled_modules"]] == ["net"]
    assert [each["kind"] for each in found["keys"]] == ["Holder", "NumPy scalar", "bytes"]


def test_optimizer_state_apart_from_its_weights(save, report):
    model, optimizer = trained()
    saved = {"model": model.state_dict(), "opts": [optimizer.state_dict()], "rng": {"cpu": torch.get_rng_state()}}
    finding = report(save(saved, on={"cuda:0": model.parameters()}))["findings"][1]
    assert (finding["code"], finding["key"]) == ("DVL004", "opts.0")
    assert "is on cpu, apart from the weights on cuda:0" in finding["message"]


@pytest.mark.parametrize(("options", "expected"), [({}, ["DVL002", "DVL026"]), ({"fused": True}, ["DVL002"])])
def test_step_on_the_gpu(save, report, options, expected):
    _, optimizer = trained(**options)
    path = save(optimizer.state_dict(), on={"cuda:0": state_of(optimizer, "step", "exp_avg", "exp_avg_sq")})
    assert codes(report(path)) == expected


@pytest.mark.parametrize(
    "value",
    [{1, 2}, b"bytes", 1 << 80, 1j, torch.device("cuda"), torch.bfloat16, torch.Size([1]), collections.Counter("a"),
     np.ones(2), np.float64(1), argparse.Namespace(a=1), collections.defaultdict(list), frozenset([1]), range(2)],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_weights_only_is_advised_against_exactly_when_torch_refuses(save, report, value, protocol):
    path = save({"value": value}, pickle_protocol=protocol)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.load(path, weights_only=True)
        refused = False
    except pickle.UnpicklingError:
        refused = True
    assert ("weights_only=False" in report(path)["load"]) == refused


def test_everything_that_torch_allows_is_known():
    allowed = torch._weights_only_unpickler._get_allowed_globals()
    assert [name for name in allowed if not advice._SAFE_NAMES.fullmatch(name)] == []


@pytest.mark.filterwarnings("ignore")
def test_torchscript(tmp_path, report):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x.to("cpu", torch.float32)) + torch.tensor([1.0, 2.0])

    torch.jit.trace(Net(2, 2), torch.ones(2)).save(tmp_path / "cpu.pt")
    found = report(tmp_path / "cpu.pt")
    assert (found["format"], found["findings"]) == ("torchscript", [])
    assert [key["key"] for key in found["keys"]] == ["weight", "bias", "(constants)"]
    assert found["devices"] == {"cpu": {"tensors": 3, "bytes": 32}}
    assert isinstance(eval(found["load"]), torch.jit.ScriptModule)

    with zipfile.ZipFile(tmp_path / "cpu.pt") as source, zipfile.ZipFile(tmp_path / "gpu.pt", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'device("cpu")', b'device("cuda:1")'))
    found = report(tmp_path / "gpu.pt")
    assert (codes(found), found["verdict"]) == (["DVL021"], "runs only on a machine that has cuda:1")


def test_safetensors(tmp_path, report):
    import safetensors.torch

    safetensors.torch.save_file(nn.DataParallel(nn.Linear(2, 2)).state_dict(), tmp_path / "w", {"format": "pt"})
    found = report(tmp_path / "w")
    assert (found["format"], codes(found)) == ("safetensors", ["DVL023"])
    assert found["devices"] == {"cpu": {"tensors": 2, "bytes": 24}}
    assert set(eval(found["load"], {"safetensors": safetensors})) == {"module.weight", "module.bias"}


def test_a_recompressed_archive(save, report, tmp_path):
    path = save({"w": torch.ones(5), "array": np.zeros(10_000)})
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "z.pt", "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    assert report(tmp_path / "z.pt")["keys"] == report(path)["keys"]


@BOTH_FORMATS
def test_data_is_not_read(save, zipped):
    class Metered(io.BytesIO):
        total = 0

        def read(self, size=-1):
            data = super().read(size)
            self.total += len(data)
            return data

    path = save({"w": torch.ones(1 << 19), "array": np.ones(1 << 18)}, _use_new_zipfile_serialization=zipped)
    file = Metered(path.read_bytes())
    formats.read_file(file, path.stat().st_size)
    assert file.total < 100_000 < 4_000_000 < path.stat().st_size


def test_runs_no_code_and_imports_no_torch(save, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    program = (
        "import sys; from devlint.cli import main; sys.modules['torch'] = sys.modules['libcst'] = None\n"
        "main(['inspect', sys.argv[1]])"
    )
    path = save({"w": torch.ones(1), "trap": Trap(), "\x1b[2Jkey": 0})
    output = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True).stdout
    assert "io.open" in output
    assert "\x1b" not in output
    assert not (tmp_path / "sprung").exists()
