import pytest

import devlint


@pytest.fixture(scope="module")
def simulated_gpus():
    pytest.importorskip("torch")
    with devlint.simulate(gpus=2):
        yield


@pytest.fixture(autouse=True)
def quiet(recwarn):
    """The tables name deprecated functions on purpose, since real code calls them."""
