"""The hand-written tables of tensor methods against torch itself, on simulated GPUs."""

import pytest

from devlint.knowledge.torch_api import operations

torch = pytest.importorskip("torch")

from tests.torch_api.samples import real  # noqa: E402

pytestmark = pytest.mark.usefixtures("simulated_gpus")
GPU = torch.device("cuda:1")


def test_number_methods_give_no_tensor():
    for name in operations.NUMBER_METHODS:
        assert isinstance(getattr(real(1).to(GPU), name)(), int | float | tuple), name


def test_tensor_only_methods_tell_a_tensor_from_other_values():
    np = pytest.importorskip("numpy")
    for name in operations.TENSOR_ONLY_METHODS:
        assert hasattr(torch.Tensor, name) or hasattr(torch.Tensor, f"{name}_"), name
        assert not any(callable(getattr(other, name, None)) for other in ([], "", {})), name
        # An array has `view` too, but for dtypes, which is rare beside a tensor's.
        assert name == "view" or not callable(getattr(np.ones(1), name, None)), name


@pytest.mark.parametrize("name", sorted(operations.LEGACY_TYPES))
def test_legacy_types_name_a_device(name):
    with GPU:
        made = getattr(torch, name)(4)
    assert made.device.type == "cpu"
    assert real(4).to(GPU).type(getattr(torch, name)).device.type == "cpu"
    assert getattr(torch.cuda, name)(4).device == torch.device("cuda:0")
