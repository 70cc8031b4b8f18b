"""`analyse` says on request where each expression's value is."""

import pytest

from devlint.static.analysis import analyse
from tests.flow.test_bounds import HEAD, Files


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("torch.ones(2)", ("cpu",)),
        ("torch.ones(2).cuda()", ("cuda",)),
        ("torch.nn.Linear(2, 2).to('cuda:1')", ("cuda:1",)),
        ("torch.device('cuda' if args.gpu else 'cpu')", ("cpu", "cuda")),
        ("torch.ones(2, device=args.device)", ("symbolic",)),
        ("unread()", ("unknown",)),
        ("3", None),
    ],
)
def test_the_device_of_an_expression(expression, expected):
    files = Files(main=HEAD + expression)
    devices = {site.node: names for site, names in analyse("/project/main.py", files, with_devices=True).devices}
    assert devices.get(files.module("/project/main.py").body[-1].value.id) == expected
    assert not analyse("/project/main.py", files).devices
