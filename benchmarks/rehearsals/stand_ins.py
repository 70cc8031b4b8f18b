"""Random data in the layouts that the programs expect. Each function takes the path to write, then its settings."""

from __future__ import annotations

import os
import struct
from pathlib import Path

import numpy as np


def text(path: Path, content: str, times: int = 1) -> None:
    path.write_text(content * times)


def images(path: Path, count: int, side: int, classes: int = 1) -> None:
    """The path has a field for the `number`, and may have one for the `label`."""
    from PIL import Image

    paths = [Path(str(path).format(number=number, label=number % classes)) for number in range(count)]
    for each in paths:
        each.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)).save(paths[0])
    for each in paths[1:]:
        os.link(paths[0], each)


def tokens(path: Path, count: int) -> None:
    np.random.default_rng(0).integers(50_000, size=count, dtype=np.uint16).tofile(path)


def mnist(path: Path) -> None:
    path.mkdir()
    chance = np.random.default_rng(0)
    for split, count in ("train", 60_000), ("t10k", 10_000):
        pixels, labels = chance.bytes(count * 784), chance.integers(10, size=count, dtype=np.uint8).tobytes()
        (path / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + pixels)
        (path / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels)


def timm_weights(path: Path, model: str) -> None:
    """Untrained ones, laid out as the hub's cache has them."""
    import timm
    from safetensors.torch import save_file

    revision = "0" * 40
    for folder in "refs", f"snapshots/{revision}":
        (path / folder).mkdir(parents=True)
    (path / "refs/main").write_text(revision)
    save_file(timm.create_model(model).state_dict(), path / "snapshots" / revision / "model.safetensors")


def masks(path: Path, count: int, side: int) -> None:
    from PIL import Image

    mask = Image.fromarray(np.random.default_rng(0).integers(2, size=(side, side), dtype=np.uint8))
    for number in range(count):
        mask.save(str(path).format(number=number))


def language_model(path: Path) -> None:
    """A tiny, untrained Llama, with a tokenizer."""
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0, "one": 1, "two": 2}, unk_token="<end>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>").save_pretrained(path)
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2)
    transformers.LlamaForCausalLM(config).save_pretrained(path)
