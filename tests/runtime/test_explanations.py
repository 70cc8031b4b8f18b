"""torch's own device errors, explained on their way out."""

import pytest
import torch
from torch import nn

import devlint
from tests.runtime.support import CPU, blamed, network


def explained(guard, model, action, **options):
    with pytest.raises(devlint.DeviceMismatchError) as caught, guard(model, **options):
        action()
    error = caught.value
    assert type(error.__cause__) is RuntimeError and str(error.__cause__) in str(error)
    return error


def summary(error):
    return error.code, [(m.name, m.device, m.expected) for m in error.mismatches]


class Block(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.proj = nn.Linear(4, 4)
        self.table = torch.ones(4)
        self.unused = torch.ones(4)
        self.scale = torch.tensor(2.0)
        self.layers = [nn.Linear(4, 4)]
        self.body = body

    def forward(self, x, mask=None):
        return self.body(self, self.proj(x), mask)


def holder(body, device):
    return nn.ModuleDict({"block": Block(body)}).to(device)


def test_an_input(gpu, guard):
    model = network(gpu)
    error = explained(guard, model, lambda: model(torch.ones(1, 4)))
    assert summary(error) == ("DVL011", [("input of encoder", CPU, gpu)])
    assert "encoder (Linear)" in str(error)


def test_a_second_input(gpu):
    model = holder(lambda self, x, mask: x * mask, gpu)
    error = explained(devlint.guard, model, lambda: model.block(torch.ones(4, device=gpu), mask=torch.ones(4)))
    assert summary(error) == ("DVL011", [("input mask of block", CPU, gpu)])


def test_a_layer_added_after_the_move(gpu, guard):
    model = network(gpu)
    model.head = nn.Linear(4, 2)
    error = explained(guard, model, lambda: model(torch.ones(1, 4, device=gpu)))
    assert summary(error) == ("DVL011", [("head.weight", CPU, gpu), ("head.bias", CPU, gpu)])


def test_a_convolution(gpu, guard):
    model = nn.Sequential(nn.Conv1d(1, 1, 1, bias=False))
    error = explained(guard, model, lambda: model(torch.ones(1, 1, 2, device=gpu)))
    assert summary(error) == ("DVL011", [("0.weight", CPU, gpu)])


def test_a_buffer(gpu, guard):
    model = nn.Sequential(nn.BatchNorm1d(4)).to(gpu)
    model[0].running_mean = torch.zeros(4)
    error = explained(guard, model, lambda: model(torch.ones(2, 4, device=gpu)))
    assert summary(error) == ("DVL011", [("0.running_mean", CPU, gpu)])


def test_only_the_plain_attribute_in_the_failing_line(gpu):
    model = holder(lambda self, x, mask: x * self.scale + self.table, gpu)
    error = explained(devlint.guard, model, lambda: model.block(torch.ones(4, device=gpu)))
    assert summary(error) == ("DVL013", [("block.table", CPU, gpu)])
    assert "register_buffer" in str(error)


def test_an_attribute_left_on_the_gpu(gpu):
    model = holder(lambda self, x, mask: x + self.table, CPU)
    model.block.table = torch.ones(4, device=gpu)
    error = explained(devlint.guard, model, lambda: model.block(torch.ones(4)))
    assert summary(error) == ("DVL013", [("block.table", gpu, CPU)])


def test_a_layer_in_a_plain_list(gpu):
    model = holder(lambda self, x, mask: self.layers[0](x), gpu)
    error = explained(devlint.guard, model, lambda: model.block(torch.ones(4, device=gpu)))
    assert summary(error) == ("DVL013", [("block.layers[0].weight", CPU, gpu), ("block.layers[0].bias", CPU, gpu)])


def test_a_temporary_is_not_blamed_on_an_attribute(gpu):
    model = holder(lambda self, x, mask: x + torch.ones(self.table.shape), gpu)
    error = explained(devlint.guard, model, lambda: model.block(torch.ones(4, device=gpu)))
    assert summary(error) == ("DVL012", [("a temporary", CPU, gpu)])


def test_a_cpu_table_with_a_gpu_index(gpu):
    model = holder(lambda self, x, mask: self.table[torch.ones(4, device=gpu) > 0], gpu)
    error = explained(devlint.guard, model, lambda: model.block(torch.ones(4, device=gpu)))
    assert summary(error) == ("DVL013", [("block.table", CPU, gpu)])


def test_a_recurrent_state(gpu, guard):
    model = nn.LSTM(4, 4).to(gpu)
    error = explained(guard, model, lambda: model(torch.ones(1, 4, device=gpu), (torch.ones(1, 4), torch.ones(1, 4))))
    assert summary(error) == ("DVL011", [("input hx[0]", CPU, gpu), ("input hx[1]", CPU, gpu)])


def test_a_loss_module_that_was_not_given_to_the_guard(gpu, guard):
    loss = nn.CrossEntropyLoss(weight=torch.ones(2))
    error = explained(guard, network(), lambda: loss(torch.ones(1, 2, device=gpu), torch.tensor([0], device=gpu)))
    assert summary(error) == ("DVL011", [("weight", CPU, gpu)])
    assert "CrossEntropyLoss" in str(error)


def test_a_functional_loss(gpu, guard):
    model = network(gpu)
    batch = {"x": torch.ones(1, 4), "y": torch.tensor([0])}
    error = explained(guard, model, lambda: nn.functional.cross_entropy(model(batch["x"].to(gpu)), batch["y"]))
    assert summary(error) == ("DVL011", [("batch['y']", CPU, gpu)])


def test_a_loss_whose_operands_have_no_names(gpu, guard):
    model, batch = network(gpu), torch.ones(1, 4, device=gpu)
    error = explained(guard, model, lambda: nn.functional.mse_loss(model(batch), torch.ones(1, 2)))
    assert summary(error) == ("DVL011", [("target of mse_loss()", CPU, gpu)])
    error = explained(guard, model, lambda: model(batch) - torch.ones(1, 2))
    assert summary(error) == ("DVL012", [("a temporary", CPU, gpu)])


def test_attention_has_words_of_its_own(gpu, guard):
    query, key = torch.ones(2, 2, device=gpu), torch.ones(2, 2)
    error = explained(guard, network(), lambda: nn.functional.scaled_dot_product_attention(query, key, query))
    assert summary(error) == ("DVL011", [("key", CPU, gpu)])


def test_an_error_that_is_raised_anew_is_not_blamed_on_that_line(guard):
    with pytest.raises(RuntimeError) as caught, guard(network()):
        raise RuntimeError("In worker 0: Expected all tensors to be on the same device, but found cuda:0 and cpu!")
    assert type(caught.value) is RuntimeError


def test_a_model_left_on_the_cpu(gpu, guard):
    def save_and_go_on():
        model.cpu().state_dict()
        model(torch.ones(1, 4, device=gpu))

    model = network(gpu)
    error = explained(guard, model, save_and_go_on)
    assert error.code == "DVL007"
    assert blamed(error, "model moved") == "model.cpu().state_dict()"
    assert blamed(error, "failed at") == "model(torch.ones(1, 4, device=gpu))"


def test_a_split_model_moved_whole(gpus, guard):
    def collapse():
        model.to(gpus[0])
        model.head(torch.ones(4, device=gpus[1]))

    model = network(gpus[0])
    model.head.to(gpus[1])
    error = explained(guard, model, collapse)
    assert error.code == "DVL009" and {(m.device, m.expected) for m in error.mismatches} == {gpus}
    assert blamed(error, "model moved") == "model.to(gpus[0])"


def test_the_stated_device_decides_which_side_is_wrong(gpu):
    model = network()
    error = explained(devlint.guard, model, lambda: model(torch.ones(1, 4, device=gpu)), device="cpu")
    assert summary(error) == ("DVL011", [("input of encoder", gpu, CPU)])


def test_data_parallel_with_its_model_elsewhere(gpus, guard):
    model = nn.DataParallel(network(gpus[1]), device_ids=[0, 1])
    error = explained(guard, model, lambda: model(torch.ones(2, 4)))
    assert error.code == "DVL025" and summary(error)[1][0] == ("module.encoder.weight", gpus[1], gpus[0])


def test_a_wrapper_loaded_onto_the_cpu_is_not_blamed_on_its_replicas(gpus, tmp_path):
    torch.save(nn.DataParallel(network(gpus[0]), device_ids=[0, 1]), tmp_path / "whole.pt")
    with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL011 DataParallel needs its model"), devlint.guard():
        torch.load(tmp_path / "whole.pt", map_location="cpu", weights_only=False)(torch.ones(2, 4))


def test_a_guarded_model_that_another_refers_to_is_not_left_behind_by_it(gpu):
    student, teacher = network(gpu), network()
    student.teachers = [teacher]
    error = explained(devlint.guard, {"student": student, "teacher": teacher}, lambda: teacher(torch.ones(4).to(gpu)))
    assert (error.code, error.mismatches[0].name) == ("DVL011", "teacher.encoder.weight")


def test_an_attribute_that_replicas_do_not_get(gpus, guard):
    model = nn.DataParallel(Block(lambda self, x, mask: x + self.table).to(gpus[0]), device_ids=[0, 1])
    model.module.table = torch.ones(4, device=gpus[0])
    error = explained(guard, model, lambda: model(torch.ones(2, 4)))
    assert summary(error) == ("DVL025", [("module.table", *gpus)])


def test_a_fixed_device_in_a_replica(gpus):
    model = nn.DataParallel(Block(lambda self, x, mask: x + torch.ones(4, device=gpus[0])).to(gpus[0]), [0, 1])
    error = explained(devlint.guard, model, lambda: model(torch.ones(2, 4)))
    assert summary(error) == ("DVL025", [("a temporary", *gpus)])


def test_warn_mode_explains_and_lets_torchs_error_through(gpu, guard):
    model = network(gpu)
    with pytest.warns(devlint.DeviceWarning, match="input of encoder"), pytest.raises(RuntimeError) as caught:  # noqa: SIM117
        with guard(model, on_mismatch="warn"):
            model(torch.ones(1, 4))
    assert type(caught.value) is RuntimeError


def test_nested_guards_explain_once(gpu):
    model = network(gpu)
    with pytest.raises(devlint.DeviceMismatchError) as caught, devlint.guard(), devlint.guard(model):
        model(torch.ones(1, 4))
    assert type(caught.value.__cause__) is RuntimeError


def test_a_subclass_of_runtime_error_keeps_its_type_and_gains_a_note(gpu):
    class CompilerError(RuntimeError):
        pass

    def fail(self, x, mask):
        raise CompilerError("Expected all tensors to be on the same device", x, self.table)

    model = holder(fail, gpu)
    with pytest.raises(CompilerError) as caught, devlint.guard(), devlint.guard(model):
        model.block(torch.ones(4, device=gpu))
    assert len([note for note in caught.value.__notes__ if "block.table" in note]) == 1


@pytest.mark.parametrize("error", [ValueError("device"), RuntimeError("cuda:0 and cpu"), KeyboardInterrupt()])
def test_other_exceptions_pass_untouched(guard, error):
    with pytest.raises(type(error)) as caught, guard(network()):
        raise error
    assert caught.value is error and not vars(error)


@pytest.mark.parametrize("batch", [torch.ones(1, 1, 2, dtype=torch.float64), torch.ones(1, 5, 2)])
def test_dtype_and_shape_errors_pass_untouched(gpu, guard, batch):
    model = nn.Conv1d(1, 1, 1).to(gpu)
    with pytest.raises(RuntimeError) as caught, guard(model):
        model(batch.to(gpu))
    assert type(caught.value) is RuntimeError
