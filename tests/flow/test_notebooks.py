"""Whatever stops a notebook's cell leaves the later cells to run."""

import json

import pytest

from devlint.static.driver import check_paths

HEAD = "import sys, torch\nz = torch.ones(2).cuda()"


def codes(folder, *cells):
    path = folder / "book.ipynb"
    path.write_text(json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))
    return [finding.code for finding in check_paths([path])]


@pytest.mark.parametrize(
    "stop",
    [
        "# YOUR CODE HERE\nraise NotImplementedError()",
        "raise ValueError",
        "assert False",
        "sys.exit()",
        "  raise ValueError",
        "if len(sys.argv) > 1:\n    sys.exit(1)\nelse:\n    sys.exit(0)",
    ],
)
def test_a_stop_ends_only_its_own_cell(tmp_path, stop):
    assert codes(tmp_path, HEAD, "", stop, "# A comment", "z.numpy()") == ["DVL016"]


def test_the_rest_of_the_cell_does_not_run(tmp_path):
    assert codes(tmp_path, HEAD, "raise ValueError\nz.numpy()") == []


def test_a_check_of_the_host_holds_for_later_cells(tmp_path):
    first = "import torch\nassert not torch.cuda.is_available()"
    second = "torch.ones(2, device='cuda' if torch.cuda.is_available() else 'cpu').numpy()"
    assert codes(tmp_path, first, second) == []
