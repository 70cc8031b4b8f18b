"""Loads and saves."""

import copy
import io
import pickle
import sys
from collections import OrderedDict

import pytest
import torch
from torch import nn

import devlint
from tests.runtime.support import CPU, names, network, train, trained


def saved_to_memory(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file


def prefixed(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


class TestOptimizerState:
    def test_gpu_state_for_cpu_parameters_raises_before_anything_changes(self, gpu):
        saved = trained(gpu, lr=0.5)[1].state_dict()
        model = network()
        opt = torch.optim.Adam(model.parameters(), lr=0.1)
        with devlint.guard(model, opt), pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004") as caught:
            opt.load_state_dict(saved)
        first = caught.value.mismatches[0]
        assert (first.name, first.device, first.expected) == ("state['encoder.weight']['exp_avg']", gpu, CPU)
        assert not opt.state and opt.param_groups[0]["lr"] == 0.1

    def test_with_no_objects_it_warns_at_the_load_and_raises_at_the_step(self, gpu):
        saved = trained(gpu)[1].state_dict()
        with devlint.guard():
            model, opt = trained()
            with pytest.warns(devlint.DeviceWarning, match=r"^DVL004"):
                opt.load_state_dict(state_dict=saved)
            with pytest.raises(devlint.DeviceMismatchError):
                train(model.to(gpu), opt)

    def test_device_cpu_permits_that_load(self, gpu, guard):
        (model, opt), saved = trained(), trained(gpu)[1].state_dict()
        with guard(model, opt, device="cpu"):
            opt.load_state_dict(saved)
            train(model, opt)
        assert opt.state[model.head.bias]["step"] == 2

    def test_reloading_its_own_state_follows_the_model_either_way(self, gpu, guard):
        model, opt = trained()
        with guard(model, opt):
            for device in (gpu, CPU):
                model.to(device)
                opt.load_state_dict(opt.state_dict())
                train(model, opt)
        assert opt.state[model.head.bias]["step"] == 3

    @pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
    def test_a_resume_may_replace_stranded_state(self, gpu, guard, kind):
        model, opt = trained(kind=kind)
        saved = devlint.cpu_state_dict({"model": model, "opt": opt})
        with guard(model, opt):
            model.to(gpu)
            model.load_state_dict(saved["model"])
            opt.load_state_dict(saved["opt"])
            train(model, opt)
        assert opt.state[model.head.bias]["step"] == 2

    def test_a_resume_may_be_split_in_any_way(self, gpu, guard):
        def restore(part, state):
            part.load_state_dict(state)

        model, opt = trained()
        saved = devlint.cpu_state_dict({"model": model, "opt": opt})
        with guard(model, opt):
            model.to(gpu)
            with torch.no_grad():
                model.load_state_dict(saved["model"])
            restore(opt, saved["opt"])
            train(model, opt)
        assert opt.state[model.head.bias]["step"] == 2

    def test_state_that_a_load_of_the_model_alone_leaves_behind_stops_the_step(self, gpu, guard):
        model, opt = trained()
        with guard(model, opt):
            model.to(gpu).load_state_dict(network().state_dict())
            with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL004"):
                train(model, opt)
        assert opt.state[model.head.bias]["step"] == 1

    def test_a_models_load_is_no_concern_of_another_models_optimizer(self, gpu):
        (model, opt), average = trained(), network()
        with devlint.guard(model, average, opt):
            assert not average.load_state_dict(model.to(gpu).state_dict()).missing_keys

    def test_the_models_load_is_silent_if_the_program_goes_on_to_repair_the_state(self, gpu):
        def in_a_loop(model, opt):
            for part in (model, opt):
                part.load_state_dict(part.state_dict())

        def by_a_move(model, opt):
            model.load_state_dict(model.state_dict())
            devlint.move_optimizer(opt)

        def after_a_helper(model, opt):
            load_weights(model)
            if opt is not None:
                opt.load_state_dict(opt.state_dict())

        def load_weights(model):
            model.load_state_dict(
                model.state_dict(),
            )

        for repair in (in_a_loop, by_a_move, after_a_helper):
            model, opt = trained()
            with devlint.guard(model, opt):
                repair(model.to(gpu), opt)
                assert not devlint.audit(model, opt)

    @pytest.mark.parametrize("park", [lambda model, _: model.cpu(), lambda _, opt: devlint.move_optimizer(opt, "cpu")])
    def test_the_models_load_is_silent_while_one_side_is_parked_on_the_cpu(self, gpu, park):
        model, opt = trained(gpu)
        with devlint.guard(model, opt):
            park(model, opt)
            assert not model.load_state_dict(network().state_dict()).missing_keys

    @pytest.mark.parametrize("saved", [{}, {"state": {}, "param_groups": []}, None])
    def test_a_wrong_state_dict_gets_torchs_own_error(self, guard, saved):
        model, opt = trained()
        with pytest.raises((KeyError, ValueError, AttributeError)), guard(model, opt):
            opt.load_state_dict(saved)


class TestKeys:
    @pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
    def test_a_wrappers_prefix_is_explained(self, guard, prefix):
        model = network()
        with guard(model), pytest.raises(devlint.DeviceMismatchError, match=r"^DVL023") as caught:
            model.load_state_dict(prefixed(prefix, model))
        assert f'removeprefix("{prefix}")' in str(caught.value)
        assert str(caught.value.__cause__) in str(caught.value) and "Missing key(s)" in str(caught.value)

    def test_a_missing_prefix_is_explained(self, gpu, guard):
        model = network(gpu)
        with (
            guard(model),
            pytest.raises(devlint.DeviceMismatchError, match=r"model.s keys have the prefix `module\.`"),
        ):
            nn.DataParallel(model).load_state_dict(model.state_dict())

    def test_a_prefix_in_the_middle_is_explained(self, guard):
        model = network()
        saved = {key.replace("head.", "head._orig_mod."): value for key, value in model.state_dict().items()}
        with guard(model):
            with pytest.raises(devlint.DeviceMismatchError, match=r"prefix `_orig_mod\.`"):
                model.load_state_dict(saved)
            with pytest.warns(devlint.DeviceWarning, match="skipped 2 keys"):
                model.load_state_dict(saved, strict=False)

    @pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model.backbone."])
    def test_a_lenient_load_that_matched_nothing(self, guard, prefix):
        model = network()
        with guard(model), pytest.raises(devlint.DeviceMismatchError, match=f"loaded nothing.*`{prefix}`"):
            model.load_state_dict(prefixed(prefix, model), strict=False)

    @pytest.mark.parametrize("merged", [True, False])
    def test_prefixed_keys_that_are_filtered_away(self, guard, merged):
        model, file = network(), saved_to_memory({"epoch": 3, "model": prefixed("module.", trained()[0])})
        with guard(model), pytest.raises(devlint.DeviceMismatchError, match=r"nothing from the file.*`module\.`"):
            own = model.state_dict()
            kept = {key: value for key, value in torch.load(file, map_location=CPU)["model"].items() if key in own}
            model.load_state_dict(own | kept if merged else kept, strict=merged)

    @pytest.mark.parametrize("by_hand", [True, False])
    def test_keys_that_are_renamed_before_the_filter(self, guard, by_hand):
        model, file = network(), saved_to_memory(prefixed("module.", trained()[0]))
        with guard(model):
            own = model.state_dict()
            for key, value in torch.load(file, map_location=CPU).items():
                name = key.removeprefix("module.")
                own[name] = own[name].copy_(value) if by_hand else value
            model.load_state_dict(own)
            model.load_state_dict(model.state_dict())

    def test_other_key_mismatches_are_torchs_business(self, guard):
        model = network()
        with guard(model):
            assert len(model.load_state_dict(prefixed("head.", model.head), strict=False).missing_keys) == 2
            assert model.load_state_dict({"other": torch.ones(1)}, strict=False).unexpected_keys == ["other"]
            assert len(model.load_state_dict({}, strict=False).missing_keys) == 4
            with pytest.raises(RuntimeError) as caught:
                model.load_state_dict({"other": torch.ones(1)})
        assert type(caught.value) is RuntimeError

    def test_a_module_for_a_state_dict_is_still_a_type_error(self, guard):
        model = network()
        with pytest.raises(TypeError, match=r"^DVL006.*Sequential") as caught, guard(model):
            model.load_state_dict(network())
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), devlint.DeviceMismatchError)
        assert type(caught.value.__cause__) is TypeError


@pytest.mark.filterwarnings("ignore:for .* copying from a non-meta")
def test_a_load_into_meta_parameters(guard):
    model = network("meta")
    with guard(model):
        with pytest.raises(devlint.DeviceMismatchError, match=r"^DVL027") as caught:
            model.load_state_dict(network().state_dict())
        model.load_state_dict(network().state_dict(), assign=True)
    assert len(caught.value.mismatches) == 4


def test_assigning_weights_from_elsewhere_breaks_the_stated_device(gpu):
    model = network(gpu)
    with devlint.guard(model, device=gpu), pytest.raises(devlint.DeviceMismatchError, match=f"expected {gpu}"):
        model.load_state_dict(network().state_dict(), assign=True)


def test_a_layer_added_under_the_guard_is_covered_and_one_taken_out_is_not(gpu):
    model = network(gpu)
    with devlint.guard(model, device=gpu):
        old, model.head = model.head, nn.Linear(4, 2)
        old.cpu().load_state_dict(old.state_dict())
        with pytest.raises(devlint.DeviceMismatchError) as caught:
            model.head.load_state_dict(old.state_dict())
    assert names(caught.value) == ["head.weight", "head.bias"]


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("guarded", [lambda model: model, list, lambda model: nn.Sequential(*model[1:])])
def test_the_load_of_one_layer_takes_the_same_work_in_any_model(guarded, assign):
    def calls_made(layers):
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(layers)))
        opt = torch.optim.Adam(model[2:].parameters())
        train(model, opt)
        events, covered = [], guarded(model)
        with devlint.guard(covered, opt, device="cpu"):
            sys.setprofile(lambda frame, event, argument: events.append(event))
            try:
                for layer in (model[0], model[1]):
                    layer.load_state_dict(layer.state_dict(), assign=assign)
            finally:
                sys.setprofile(None)
        return len(events)

    small = calls_made(4)
    assert calls_made(100) < 1.2 * small


class Doubling(nn.Linear):
    def _load_from_state_dict(self, state_dict, *args):
        super()._load_from_state_dict({key: value * 2 for key, value in state_dict.items()}, *args)


class TestBetweenGpus:
    def test_the_warning_names_both(self, gpus, guard):
        model = network(gpus[0])
        with guard(model), pytest.warns(devlint.DeviceWarning, match=f"^DVL030.*{gpus[1]} to {gpus[0]}"):
            model.load_state_dict(network(gpus[1]).state_dict())

    def test_nans_casts_ties_and_custom_loaders_are_no_difference(self, gpus):
        source = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).to(gpus[1]).double()
        source[0].bias.data[0] = float("nan")
        tied = copy.deepcopy(source).to(gpus[0]).half()
        tied[1].weight = tied[0].weight
        for model in (tied, nn.Sequential(Doubling(4, 4), nn.Linear(4, 4)).to(gpus[0])):
            with devlint.guard(model), pytest.warns(devlint.DeviceWarning):
                model.load_state_dict(source.state_dict())
            assert model[0].bias[0].isnan()

    @pytest.mark.parametrize("layer", [nn.Linear, Doubling])
    def test_a_faulty_link_raises(self, guard, layer):
        with devlint.simulate(gpus=2, faulty_links=[(1, 0)]):
            model, saved = layer(4, 4).to("cuda:0"), layer(4, 4).to("cuda:1").state_dict()
            with guard(model), pytest.warns(devlint.DeviceWarning):
                model.load_state_dict(devlint.cpu_state_dict(saved))
                with pytest.raises(devlint.DeviceMismatchError, match="devlint doctor") as caught:
                    model.load_state_dict(saved)
        assert names(caught.value) == ["weight", "bias"]


class TestFiles:
    @pytest.mark.parametrize("content", [lambda model: {"a": [model.state_dict()]}, lambda model: model])
    def test_a_load_onto_the_gpu_without_map_location(self, gpu, guard, content):
        model = network(gpu)
        with guard(model), pytest.warns(devlint.DeviceWarning, match=f"^DVL002.*{gpu}") as caught:
            for _ in range(2):
                torch.load(saved_to_memory(content(model)), weights_only=False)
        assert len(caught) == 1 and caught[0].filename == __file__

    def test_other_loads_are_silent(self, gpu, guard):
        model = network(gpu)
        library = {}
        exec(compile("import torch\nload = lambda f: torch.load(f)", "/x/site-packages/lib.py", "exec"), library)
        with guard(model):
            assert torch.load(saved_to_memory(torch.ones(1))).device == CPU
            assert torch.load(saved_to_memory(model.head.bias), gpu).device == gpu
            assert library["load"](saved_to_memory(model.head.bias)).device == gpu

    @pytest.mark.parametrize("save", [saved_to_memory, pickle.dumps])
    def test_a_wrapper_pickled_whole(self, gpu, guard, save):
        model = nn.DataParallel(network(gpu))
        with guard(model):
            save({"weights": model.state_dict(), "inner": model.module, "copy": copy.deepcopy(model).module})
            with pytest.warns(devlint.DeviceWarning, match=r"^DVL003.*DataParallel"):
                save({"nested": nn.Sequential(OrderedDict(body=model))})

    def test_a_warning_turned_error_leaves_the_file_whole(self, gpu, tmp_path):
        model = nn.DataParallel(network(gpu))
        with devlint.guard(model), pytest.raises(devlint.DeviceWarning):
            torch.save(model, tmp_path / "model.pt")
        assert isinstance(torch.load(tmp_path / "model.pt", weights_only=False), nn.DataParallel)


def run_out_of_memory(*args):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


class FailsToSave:
    __reduce__ = run_out_of_memory


class FailsToLoad:
    def __reduce__(self):
        return run_out_of_memory, ()


class TestOutOfMemory:
    def notes(self, model, action):
        with pytest.raises(torch.OutOfMemoryError) as caught, devlint.guard(model), devlint.guard():
            action()
        assert type(caught.value) is torch.OutOfMemoryError
        return getattr(caught.value, "__notes__", [])

    def test_in_a_save(self):
        model = network()
        model.register_state_dict_pre_hook(run_out_of_memory)
        for action in (lambda: saved_to_memory(FailsToSave()), model.state_dict):
            (note,) = self.notes(model, action)
            assert "cpu_state_dict" in note

    def test_in_a_load(self):
        model, file = network(), saved_to_memory(FailsToLoad())
        model.register_load_state_dict_pre_hook(run_out_of_memory)
        for action in (lambda: torch.load(file, weights_only=False), lambda: model.load_state_dict({})):
            (note,) = self.notes(model, action)
            assert 'map_location="cpu"' in note

    def test_elsewhere(self):
        assert self.notes(network(), run_out_of_memory) == []
