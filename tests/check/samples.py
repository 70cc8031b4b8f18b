"""Small programs with known findings."""

import json

# One warning, DVL002, at 2:9.
LOAD = 'import torch\nstate = torch.load("a.pt")\nprint(state)\n'
LOAD_FIXED = LOAD.replace('"a.pt"', '"a.pt", map_location="cpu"')
CLEAN = "import torch\n"

# One error, DVL012, in the script; its cause is in the helper.
HELPER = "import torch\n\n\ndef offsets():\n    return torch.zeros(3)\n"
SCRIPT = 'import torch\nfrom helper import offsets\n\nx = torch.ones(3, device="cuda")\nprint(x + offsets())\n'


def notebook(*cells, **metadata):
    """As Jupyter writes it. A cell that starts with "md:" is Markdown."""
    document = {"cells": [], "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}
    for text in cells:
        cell = {"cell_type": "markdown", "metadata": {}}
        if not text.startswith("md:"):
            output = {"name": "stdout", "output_type": "stream", "text": ["é 1.0\n"]}
            cell = {"cell_type": "code", "execution_count": 1, "metadata": {"source": "kept"}, "outputs": [output]}
        document["cells"].append({**cell, "source": text.splitlines(keepends=True)})
    return (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode()
