import gzip
import io
import os
import pickle
import random
import tarfile
import zipfile

import pytest

from devlint.checkpoint import UnreadableCheckpoint, advice, formats, inspect, limits
from tests.checkpoint import fuzzing


def archive(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as target:
        for name, data in members.items():
            target.writestr(name, data)
    return file.getvalue()


def pickled(instructions):
    return archive({"archive/data.pkl": b"\x80\x02" + instructions + b"."})


def assess(data):
    return advice.assess(formats.read_file(io.BytesIO(data), len(data)), "bad.pt")


@pytest.fixture(scope="module")
def seeds():
    return fuzzing.seeds()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b'{"weights": [1, 2, 3], "b": {}}\n', "text file"),
        (gzip.compress(b"anything"), "gzip"),
        (pickle.dumps({"a": list(range(20))}), "plain pickle"),
        (tarfile.TarInfo("model.pt").tobuf(), "tar archive"),
        (bytes(4096), "zeros"),
        (bytes(range(1, 200)), "unknown format"),
        (archive({"weights.npy": b""}), "no data.pkl"),
        (pickled(b"K\x01Q"), "not a torch storage"),
        (pickled(b"h\x07"), "damaged pickle"),
        (pickled(b"X\xff\xff\xff\xff"), "truncated"),
        (pickled(b"Nr\xff\xff\xff\xff"), "damaged pickle"),
        ((5).to_bytes(8, "little") + b"{oops", "not valid JSON"),
        ((8).to_bytes(8, "little") + b'{"w": 1}', "no valid offsets for 'w'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_line_names_the_cause(cli, report, tmp_path, data, cause):
    (path := tmp_path / "bad.pt").write_bytes(data)
    result = cli(path)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in report(path)["error"]
    assert report(path)["error"] in result.stderr


def test_every_truncation_is_noticed(seeds):
    for data in seeds:
        for size in [*range(2, len(data), 37), len(data) - 1]:
            with pytest.raises(UnreadableCheckpoint, match="truncated"):
                assess(data[:size])


def test_missing_tensor_data(seeds):
    with zipfile.ZipFile(io.BytesIO(seeds[2])) as source:
        members = {name: source.read(name) for name in source.namelist() if not name.endswith("data/0")}
    with pytest.raises(UnreadableCheckpoint, match="'data/0' is missing"):
        assess(archive(members))


def test_not_a_file(tmp_path):
    with pytest.raises(UnreadableCheckpoint, match="a folder"):
        inspect(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        with pytest.raises(UnreadableCheckpoint, match="not a regular file"):
            inspect(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("limit", "data", "what"),
    [
        ("MAX_DEPTH", pickled(b"N" + b"\x85" * 100_000), "levels of nesting"),
        ("MAX_DEPTH", pickled(b"(" * 2000), "levels of nesting"),
        ("MAX_INSTRUCTIONS", pickled(b"N" * 2000), "pickle instructions"),
        ("MAX_OBJECTS", pickled(b"]" * 2000), "objects"),
        ("MAX_TEXT", pickled(b"\x8c\x03abc" * 2000), "short strings"),
        ("MAX_KEYS", pickled(b"}(" + b"NN" * 2000 + b"u"), "top-level keys"),
        ("MAX_VISITS", pickled(b"](" + b"N" * 100 + b"eq\x00}(" + b"Nh\x00" * 100 + b"u"), "references"),
        ("MAX_INDEX", archive({str(name): b"" for name in range(100)}), "zip directory"),
        ("MAX_INDEX", (1 << 30).to_bytes(8, "little") + b"{}", "safetensors header"),
        ("MAX_INFLATED", archive({"a/data.pkl": bytes(2000)}, zipfile.ZIP_DEFLATED), "compressed pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(monkeypatch, limit, data, what):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(UnreadableCheckpoint, match=f"more than 1,000 .*{what}"):
        assess(data)


def test_cycles_and_doubling_references_are_walked_once():
    cycle = []
    cycle.append(cycle)
    doubling = b"N" + b"2\x86" * 200  # 2**200 leaves, used as a dict key too.
    assert len(assess(archive({"a/data.pkl": pickle.dumps({"cycle": cycle})})).entries) == 1
    assert len(assess(pickled(b"}" + doubling + b"2s")).entries) == 1


def test_fuzzed_files_are_read_or_refused(seeds):
    chance = random.Random(0)
    outcomes = [fuzzing.attempt(fuzzing.mutate(chance.choice(seeds), chance)) for _ in range(2000)]
    assert 100 < sum(outcomes) < 1900
