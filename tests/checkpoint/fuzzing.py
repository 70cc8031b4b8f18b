"""Mutations of real checkpoints, for the test here and for the longer run in benchmarks/fuzz_inspect.py."""

import io
import json
import pickletools
import warnings
import zipfile

from devlint.checkpoint import UnreadableCheckpoint, advice, formats, render

OPCODES = [opcode.code.encode("latin-1") for opcode in pickletools.opcodes]
EXTREMES = [b"\xff" * 4, b"\xff" * 8, b"\0" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"N", b"]", b"}", b")", b"h\x01"]


def seeds():
    import safetensors.torch
    import torch

    model = torch.nn.DataParallel(torch.nn.Linear(2, 2))
    optimizer = torch.optim.Adam(model.parameters())
    model.module(torch.ones(2)).sum().backward()
    optimizer.step()
    tagged = torch.ones(1)
    tagged.note = "an attribute"
    values = [
        {"model": model.state_dict(), "opt": optimizer.state_dict()},
        {"whole": model, "odd": [tagged, torch.ones(2).to_sparse(), torch.ones(1, device="meta"), {1}, b"x", 1 << 70]},
    ]
    found = [safetensors.torch.save(model.state_dict())]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found.append(torch.jit.trace(model.module, torch.ones(2)).save_to_buffer())
        for value in values:
            for zipped in (True, False):
                for protocol in (2, 4):
                    file = io.BytesIO()
                    torch.save(value, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
                    found.append(file.getvalue())
    return found


def mutate(data, random):
    if data.startswith(b"PK") and random.random() < 0.6:
        # Change the length of a pickle inside a sound archive, which edits to the whole file cannot.
        file = io.BytesIO()
        method = random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
        with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(file, "w", method) as target:
            for name in source.namelist():
                member = source.read(name)
                target.writestr(name, _edit(member, random) if name.endswith("data.pkl") else member)
        return file.getvalue()
    return _edit(data, random)


def _edit(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at, elsewhere = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        piece = random.choice(
            [random.randbytes(1), random.choice(OPCODES), random.choice(EXTREMES), data[elsewhere : elsewhere + 30]]
        )
        data[at : at + random.choice([0, len(piece), len(piece), random.randrange(20)])] = piece
    return bytes(data)


def attempt(data):
    """Whether the file was read. Anything but a one-line refusal escapes."""
    try:
        inspection = advice.assess(formats.read_file(io.BytesIO(data), len(data)), "fuzzed.pt")
    except UnreadableCheckpoint as refusal:
        assert str(refusal).isprintable()
        return False
    json.dumps(render.as_json("fuzzed.pt", inspection))
    render.as_text("fuzzed.pt", inspection).encode()
    return True
