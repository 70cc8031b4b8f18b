"""The library's CPU tests. Those with `fails` in their names fail, and the others pass."""

import copy
import unittest
from unittest import mock

import pytest
import shapes
import torch

OFFSET = torch.ones(2)


@pytest.fixture
def x():
    return torch.ones(2)


@pytest.mark.parametrize(
    "name", ["shift", "shift_again", "rotate", "scale", "on_first_gpu", "peaks", "hushed", "checked", "add_grid"]
)
def test_results_compare_with_cpu_tensors(name, x):
    result = getattr(shapes, name)(x)
    assert result.device == x.device == torch.device("cpu")
    assert (result >= torch.ones(2)).numpy().all()
    assert not torch.cuda.is_available()


def test_numpy(x):
    assert shapes.as_array(x).sum() == shapes.as_array_carefully(x).sum() == 2
    shapes.for_logging(x)


def test_a_constant_that_is_given_back(x):
    shapes.scale(shapes.UNIT)
    shapes.unit_as_array(x)


def test_containers():
    shapes.in_batch({"pairs": [(1, torch.ones(2))]})
    shapes.advance(shapes.Ray(torch.ones(2)))


def test_callbacks(x):
    shapes.from_callback(lambda: torch.ones(2))
    shapes.with_callback(x, lambda given: given + torch.ones(2) + OFFSET)
    shapes.with_callback(x, lambda given: shapes.scale(shapes.grid(2)))
    shapes.with_callback(x, mock.Mock(return_value=torch.ones(2)))
    shapes.with_callback(x, lambda given: None if torch.cuda.is_available() else given)
    shapes.on_cpu_with_callback(lambda given: given * 2)


def test_devices_left_on_the_cpu(x):
    config = {"device": "cpu", "other": torch.device("cuda")}
    shapes.filled(shapes.grid(2).float())
    shapes.filled(shapes.Placed().table)
    shapes.configured(x, config)
    shapes.add_default_grid(shapes.blank(2))
    shapes.add_grid(x, torch.device("cpu"))
    placed = shapes.Placed()
    placed(x)
    copy.deepcopy(placed)(x)
    assert config["device"] == placed.device == "cpu" and config["other"].type == "cuda"


def test_closures_and_generators(x):
    shapes.make_adder(x)(x)
    assert len(list(shapes.steps(x))) == 10
    with shapes.quietly(x) as ones:
        assert ones.is_cpu


def test_arguments_that_belong_on_the_cpu(x):
    shapes.encode(torch.ones(3, 2), torch.tensor([3, 2]))
    shapes.encode_by_mask(torch.ones(3, 2))
    shapes.noise(x, torch.Generator())


@shapes.on_each_device
def test_under_the_librarys_decorator():
    shapes.under_decorator(torch.ones(2))
    shapes.converted(torch.ones(2))


def test_a_module_keeps_its_tensors(x):
    table = shapes.Table(torch.ones(2))
    count, address = table.count, table.linear.weight.data_ptr()
    table(x).sum().backward()
    assert count.tolist() == [2, 2] and table.linear.weight.data_ptr() == address
    assert table.linear.weight.grad.is_cpu


@pytest.mark.parametrize("module", [shapes.Collected(), shapes.Applies()])
def test_modules_built_during_collection(module, x):
    module(x), module(x)


def test_objects(x):
    shapes.Stale()(x)
    box, mean = shapes.Box(), shapes.Mean(shapes.UNIT * 1)
    box.above(x), box.below(x)
    for _ in range(20):
        mean.add(x)
    assert mean.device == mean.sum_device == torch.device("cpu") and mean.sum.tolist() == [21, 21]


def test_training(x):
    model = torch.nn.Linear(2, 2)
    optimizer = shapes.Sign(model.parameters())
    shapes.Double.apply(model(x)).sum().backward()
    optimizer.step()


def test_data(x):
    rows = shapes.Rows(torch.ones(4, 2))
    shapes.total(torch.utils.data.DataLoader(rows, batch_size=2), rows[0])


def test_compiled(x):
    assert torch.compile(shapes.never_called, backend="eager")(x).tolist() == [1, 1]


@pytest.fixture(scope="module")
def checked():
    return shapes.cpu_only(torch.ones(2))


def test_a_shared_fixture_that_needs_the_cpu(checked):
    assert checked.is_cpu


def test_a_long_call(x):
    assert shapes.long_loop(x) == 70_000


DRAWN = []


def test_a_second_run_draws_the_same_numbers(x):
    DRAWN.append(torch.rand(1).item())
    assert shapes.where_is(x).type == "cpu"
    assert len(set(DRAWN)) == 1


def test_that_fails(x):
    assert shapes.scale(x).is_cuda


def test_that_fails_for_want_of_a_gpu(x):
    shapes.needs_cuda(x)


@pytest.mark.xfail(strict=True)
def test_expected(x):
    assert shapes.scale(x).is_cuda


class TestCase(unittest.TestCase):
    def setUp(self):
        self.x = shapes.scale(torch.ones(2))

    def test_parts(self):
        for function in (shapes.scale, shapes.cpu_only):
            with self.subTest(function.__name__):
                self.assertTrue(function(self.x).is_cpu)
