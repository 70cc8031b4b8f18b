"""A pytest plugin. Many suites draw unseeded numbers and fail now and then, so two runs compare only with this."""

import random
import zlib

import numpy
import pytest
import torch


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    _seed(zlib.crc32(item.nodeid.encode()))


def _seed(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)


_seed(0)
