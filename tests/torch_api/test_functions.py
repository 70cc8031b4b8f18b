"""The tables of torch.cuda, collectives, loaders and NumPy against the real functions, on simulated GPUs."""

import importlib
import inspect
import operator
import pkgutil

import pytest

from devlint.knowledge.torch_api import cuda, libraries, names

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")

from tests.torch_api.samples import placed, real, resolve, works  # noqa: E402

pytestmark = pytest.mark.usefixtures("simulated_gpus")


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_cuda_functions_exist():
    assert [name for name in cuda.CUDA_ONLY | cuda.CURRENT_GPU if not hasattr(torch.cuda, name)] == []


def test_collectives_take_their_tensor_where_the_table_says():
    for name, (position, keyword) in cuda.COLLECTIVES.items():
        assert parameters(getattr(torch.distributed, name))[position] == keyword, name


def test_loaders_take_map_location_where_the_table_says():
    for name, position in cuda.LOADERS.items():
        assert parameters(pkgutil.resolve_name(name))[position] == "map_location", name


def test_tracers_take_their_inputs_where_the_table_says():
    for name, (position, keyword) in libraries.TRACERS.items():
        if name.startswith("torch."):
            assert parameters(pkgutil.resolve_name(name))[position] == keyword, name


@pytest.mark.parametrize("name", sorted(libraries.KEEP_MODULE))
def test_these_keep_a_module_on_its_device(name):
    kept = resolve(name)(torch.nn.Linear(4, 4).cuda(1))
    assert {p.device for p in kept.parameters()} == {torch.device("cuda:1")}


@pytest.mark.parametrize(
    "name",
    [
        "torch.nn.modules.linear.Linear",
        "torch.nn.parallel.DataParallel",
        "torch.nn.parallel.data_parallel.DataParallel",
        "torch.nn.parameter.Parameter",
        "torch.optim.adamw.AdamW",
        "torch.utils.data.dataloader.DataLoader",
        "torch.distributions.normal.Normal",
        "torch.serialization.load",
        "torch.functional.einsum",
        "torch.distributed.distributed_c10d.all_reduce",
    ],
)
def test_a_canonical_name_is_shorter_and_is_the_same_object(name):
    module, _, attribute = name.rpartition(".")
    assert len(names.canonical(name)) < len(name)
    assert pkgutil.resolve_name(names.canonical(name)) is getattr(importlib.import_module(module), attribute)


@pytest.mark.parametrize("name", sorted(libraries.NUMPY_CONVERTS))
def test_these_numpy_functions_refuse_a_gpu_tensor(name, tmp_path):
    function, m = operator.attrgetter(name)(np), real(4, 4)
    lists = [(m,), (m, m), (m, 1), (m, 0, 1), (torch.arange(4),), (m[0], m[0], m[0])]
    if name.endswith(("stack", "concatenate")):
        lists = [([m, m],)]
    if name.startswith("save"):
        lists = [(tmp_path / "array", m)]
    args = next(args for args in lists if works(function, args))
    if name == "array_equal":  # It hides the failure, and answers wrongly.
        assert not function(*placed(args, "cuda"))
        return
    with pytest.raises(TypeError, match="to numpy"):
        function(*placed(args, "cuda"))


@pytest.mark.parametrize("name", sorted(libraries.NUMPY_CONVERTS_LISTS))
def test_these_numpy_functions_refuse_a_list_of_gpu_tensors(name):
    with pytest.raises(TypeError, match="to numpy"):
        getattr(np, name)(list(real(4).cuda()))


def test_numpy_makes_float64_by_default():
    for name in libraries.NUMPY_FLOAT64:
        function = operator.attrgetter(name)(np)
        args = next(args for args in [(2,), (0, 1), (["1 2"],)] if works(function, args))
        assert np.asarray(function(*args)).dtype == np.float64, name
