import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from devlint.launch.ledger import Count, Ledger
from devlint.live.patching import Patches
from devlint.rehearse import shortening
from devlint.rehearse.shortening.rewriting import compiled

PRELUDE = """\
import itertools, torch
from torch.utils.data import DataLoader
net = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0)
log = []
def backward():
    net(torch.ones(1)).backward()
def train():
    backward()
    optimizer.step()
"""


@pytest.fixture
def shortened(tmp_path):
    """Run a program, in a thread so that it starts with no history. Gives its `log`; `said` has what was reported."""
    pytest.importorskip("torch")

    def shortened(source, **names):
        folder = tmp_path / f"ledger{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        ledger, path = Ledger(str(folder)), folder / "job.py"
        path.write_text(PRELUDE + textwrap.dedent(source))

        def save():
            ledger.counts[Count.SAVES] += 1

        names["save"] = save
        with Patches() as patches, ThreadPoolExecutor(1) as thread:
            shortening.at_start(patches, ledger, folder=str(folder))
            shortening.with_torch(patches)
            thread.submit(exec, compiled(path.read_bytes(), str(path)), names).result()
        shortened.said = [text.replace(f"{folder}/", "") for text in ledger.notes("shortened").values()]
        return names["log"]

    return shortened
