import warnings

import pytest
import torch

import devlint
from devlint.runtime import hooks


@pytest.fixture(autouse=True)
def silent_unless_expected():
    """Every test here also asserts that the guard gives no other warning, has no fault, and is off afterwards."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("error", category=devlint.DeviceWarning)
        warnings.filterwarnings("always", "devlint failed internally")
        yield
    assert [str(each.message) for each in caught if "devlint" in str(each.message)] == []
    assert hooks.installed() is None


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["named", "everything"])
def guard(request):
    """`devlint.guard` in each of its forms, for what they do alike."""
    return lambda *objects, **options: devlint.guard(*(objects if request.param == "named" else ()), **options)
