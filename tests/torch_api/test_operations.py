"""The table of operations against torch itself, on simulated GPUs."""

import pytest

from devlint.knowledge.torch_api import operations

torch = pytest.importorskip("torch")

from tests.torch_api.samples import placed, real, resolve, sample, spellings, works  # noqa: E402

GPU = torch.device("cuda:1")
TABLE = operations.OPERATIONS


def kind(dtype):
    if dtype in (torch.bool, torch.float64):
        return str(dtype).removeprefix("torch.")
    return "" if dtype.is_floating_point or dtype.is_complex else "integer"


def call_of(name):
    found = sample(name, 1 if TABLE[name].check == "first" else 2)
    if TABLE[name].shape == "extreme":  # `median` has no form with two operands.
        found = found or sample(name, 1)
    assert found, f"no arguments in samples.py fit {spellings(name) or name}"
    return found


@pytest.mark.parametrize("name", TABLE)
def test_the_result_is_as_the_table_says(name):
    function, args = call_of(name)
    operation, result = TABLE[name], function(*placed(args, GPU))
    if isinstance(result, bool):  # `equal` and `allclose`.
        assert operation.shape == "unknown"
        return
    assert isinstance(result, tuple) == (operation.shape == "parts")
    assert {part.device for part in (result if isinstance(result, tuple) else [result])} == {GPU}
    if operation.shape in ("same", "some", "unsqueezed"):
        assert result.dim() > 0
    if operation.shape == "reduced":
        assert result.dim() == 0
    if operation.dtype in ("bool", "integer"):
        assert kind(result.dtype) == operation.dtype


@pytest.mark.parametrize("name", [name for name in TABLE if TABLE[name].shape == "same"])
def test_scalars_stay_scalars(name):
    """Otherwise a legal CPU scalar would be taken for a tensor that clashes, or the reverse."""
    function, args = call_of(name)
    scalars = [arg.flatten()[0] if torch.is_tensor(arg) and not arg.is_sparse else arg for arg in args]
    if scalars[0].dim() == 0 and works(function, placed(scalars, "cpu")):
        assert function(*placed(scalars, "cpu")).dim() == 0


@pytest.mark.parametrize("name", [name for name in TABLE if TABLE[name].check != "first"])
def test_any_operand_left_on_the_cpu_fails(name):
    function, args = call_of(name)
    for position, arg in enumerate(args):
        if torch.is_tensor(arg) and len(args) > 1:
            mixed = placed(args, GPU)
            mixed[position] = arg.clone()
            assert not works(function, mixed), f"argument {position} may be on the CPU"


@pytest.mark.parametrize("name", [name for name in TABLE if TABLE[name].check == "strict"])
def test_a_strict_operation_excuses_no_cpu_scalar(name):
    function, args = call_of(name)
    for position, arg in enumerate(args):
        if torch.is_tensor(arg):
            mixed = placed(args, GPU)
            mixed[position] = arg.flatten()[0].clone()
            assert not works(function, mixed), f"argument {position} may be a CPU scalar"


@pytest.mark.parametrize("name", sorted(operations.JOINS))
def test_joins_need_one_device(name):
    join, part = getattr(torch, name), real(4, 4)
    call = (lambda *parts: join(*parts)) if name == "block_diag" else (lambda *parts: join(parts))
    assert call(part.to(GPU), part.to(GPU)).device == GPU
    assert not works(call, [part.to(GPU), part])


def test_casts_keep_the_device():
    for name, expected in operations.CASTS.items():
        result = getattr(real(4).to(GPU), name)()
        assert (result.device, kind(result.dtype)) == (GPU, expected), name


def test_dtypes():
    assert {name: kind(getattr(torch, name)) for name in operations.DTYPES} == operations.DTYPES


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


@pytest.mark.parametrize("name", sorted({*operations.SIZED_FACTORIES, *operations.FACTORIES}))
def test_factories_follow_the_device_argument(name):
    dimensions, _ = operations.FACTORIES.get(name, (None, 0))
    factory = resolve(f"torch.{name}")
    lists = [(4,), (4, 4), (1, 2, 4)] if dimensions is not None else [((4, 4),), ((4, 4), 0.5), (3, (4, 4))]
    args = next(args for args in lists if works(factory, args))
    made = factory(*args)
    assert (made.device.type, factory(*args, device=GPU).device) == ("cpu", GPU)
    assert made.dim() == (2 if dimensions is None else dimensions)
    if name in operations.INTEGER_FACTORIES:
        assert kind(made.dtype) == "integer"
    with GPU:
        assert factory(*args).device == GPU


@pytest.mark.parametrize("name", sorted(operations.LIKE_FACTORIES | operations.NEW_METHODS))
def test_these_factories_follow_a_tensor(name):
    factory, like = getattr(torch, name, None) or getattr(torch.Tensor, name), real(4).to(GPU)
    args = next(args for args in [(like,), (like, 2), (like, (2,), 1)] if works(factory, args))
    assert factory(*args).device == GPU


@pytest.mark.parametrize(("name", "expected"), operations.LEGACY_TYPES.items())
def test_legacy_types_name_a_device(name, expected):
    with GPU:
        made = getattr(torch, name)(4)
    assert (made.device.type, kind(made.dtype)) == ("cpu", expected)
    assert real(4).to(GPU).type(getattr(torch, name)).device.type == "cpu"
    assert getattr(torch.cuda, name)(4).device == torch.device("cuda:0")


@pytest.mark.parametrize("name", sorted(operations.DISTRIBUTIONS))
def test_samples_are_where_the_parameters_are(name):
    distribution, low = getattr(torch.distributions, name), real(4)
    args = next(args for args in [(low,), (low, low + 1), (low, torch.eye(4))] if works(distribution, args))
    assert distribution(*args).sample().device.type == "cpu"
    assert distribution(*placed(args, GPU)).sample().device == GPU
