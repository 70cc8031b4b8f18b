"""Name the kind of a file that is not a checkpoint, from how it starts."""

from __future__ import annotations

HEAD_SIZE = 512

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the checkpoint itself: run `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, not the checkpoint itself: run `git annex get`",
    b"\x1f\x8b": "gzip-compressed: unpack it first",
    b"BZh": "bzip2-compressed: unpack it first",
    b"\xfd7zXZ": "xz-compressed: unpack it first",
    b"\x28\xb5\x2f\xfd": "zstd-compressed: unpack it first",
    b"7z\xbc\xaf": "a 7-Zip archive: unpack it first",
    b"PK\x05\x06": "not a PyTorch checkpoint: a zip archive with no members",
    b"\x89HDF": "not a PyTorch checkpoint: an HDF5 file",
    b"\x93NUMPY": "not a PyTorch checkpoint: a NumPy array",
    b"GGUF": "not a PyTorch checkpoint: a GGUF model",
    b"\x89PNG": "not a PyTorch checkpoint: a PNG image",
    b"\xff\xd8\xff": "not a PyTorch checkpoint: a JPEG image",
    **{
        bytes([0x80, protocol]): "not a PyTorch checkpoint: a plain pickle, which torch.save did not write"
        for protocol in range(2, 6)
    },
}


def describe(head: bytes) -> str:
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return description
    if head[257:262] == b"ustar":
        return "a tar archive: unpack it first (the tar checkpoints of torch 0.1 are not supported)"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        return "not a PyTorch checkpoint: a web page, probably from a failed download"
    if not any(head):
        return "not a PyTorch checkpoint: it starts with zeros, as after an interrupted write"
    if head.decode("utf-8", "ignore").translate({9: None, 10: None, 13: None}).isprintable():
        return "not a PyTorch checkpoint: a text file"
    return f"not a PyTorch checkpoint: an unknown format that starts with {head[:8].hex(' ')}"
