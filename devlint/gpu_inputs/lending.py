"""Putting what a call is given on the GPU, in place, and taking back what would show afterwards.

A tensor that the test made is lent wherever it is found, and keeps its tag. One that the package made and holds stays
where the package put it, unless a `.to()` reaches it.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from devlint.gpu_inputs.reach import Reached, attributes_of, is_a, reach
from devlint.gpu_inputs.territory import Territory
from devlint.knowledge import guesses
from devlint.live import calls
from devlint.live.frames import Site
from devlint.live.origin import How, Origin
from devlint.live.weak import WeakIdMap
from devlint.simulator.core.tagging import set_tag, tag_storage
from devlint.simulator.core.tags import CPU, Tag, gpu, storage_of, tag_of

GPU = gpu(1)  # Not the current one, which is where a bare `.cuda()` goes.
INTEGERS = 1  # The `part` in the origin of a loan that could be lengths, or a generator's state.
WITHOUT_DEVICE = (How.DEFAULT, How.NUMPY, How.CPU_TYPE)

_WAS_HANDED = "_devlint_was_handed"  # An attribute of a storage.
_DEVICE_SETTING = guesses.DEVICE._replace(phrases="device", position="last")
_spells_cpu = functools.lru_cache(maxsize=1024)(calls.spells_cpu)
_chose_cpu: WeakIdMap[nn.Module, set[str]] = WeakIdMap()  # The attributes that a module itself set to the CPU.


def is_device_name(name: str) -> bool:
    return guesses.fits(_DEVICE_SETTING, name) and not guesses.fits(guesses.HOST_DEVICE, name)


def gpu_for(name: object, value: object, *, is_parameter: bool = False) -> torch.device | str | None:
    """What a user with a GPU would give in place of this setting. None if it is no device that is left on the CPU."""
    name = name if isinstance(name, str) else ""
    if is_a(value, torch.device):
        return GPU if value == CPU and not guesses.fits(guesses.HOST_DEVICE, name) else None
    is_left = (value is None and is_parameter) or (type(value) is str and value == "cpu")
    if is_left and is_device_name(name):
        return GPU if value is None else str(GPU)
    return None


class Loan:
    """For one outermost call. Use it with torch functions disabled."""

    def __init__(self, territory: Territory) -> None:
        self.has_tensors = False  # Whether the call has any on the GPU, or
        self.has_device = False  # has been told to make them there.
        self.has_generator = False  # A user with a GPU would have made it there, which no tag can do.
        self.placed: set[Site] = set()  # The lines that made what a module holds.
        self._territory = territory
        self._roots: list[Any] = []
        self._named: list[torch.device] = []  # GPUs that were named before the call, and so are not ours to take back.
        self._borrowed: list[tuple[torch.UntypedStorage, Tag]] = []

    def lend(self, handed: list[Any], held: list[Any], site: Site, *, tensors: bool = True) -> None:
        """`site` is the test's line."""
        self._roots += [handed, *held]
        movers = {}
        for item in reach(handed, held):
            if is_a(item.value, Tensor):
                if tensors and not self._lend_held(item, site):
                    movers.update({id(mover): mover for mover in _own_movers(item.movers)})
            elif type(item.value) is torch._C.Generator:
                self.has_generator = True
            elif type(item.value) is torch.device and item.value.type == "cuda" and item.value is not GPU:
                self._named.append(item.value)
            elif item.holder is not None and (device := gpu_for(item.key, item.value)) and not _is_own_choice(item):
                _replace(item, device)
                self.has_device = True
        for mover in movers.values():
            self._move(mover, site)

    def lend_tensor(self, tensor: Tensor, site: Site, how: How = How.LENT) -> None:
        storage, tag = storage_of(tensor), tag_of(tensor)
        if storage is None or not tensor.is_cpu or tensor.is_quantized:
            return
        self.has_tensors = True
        if tag.device is not GPU:
            if tag.origin and how is How.LENT and self._territory.owns(tag.origin.sites):
                self._borrowed.append((storage, tag))  # It may be a constant, which the package goes on using.
                setattr(storage, _WAS_HANDED, True)
            is_integers = tensor.dim() == 1 and not (tensor.is_floating_point() or tensor.dtype is torch.bool)
            tag_storage(storage, Tag(GPU, Origin(how, (site,), part=INTEGERS if is_integers else 0)))

    def _lend_held(self, item: Reached, site: Site) -> bool:
        """False if it stays behind."""
        tensor, tag = item.value, tag_of(item.value)
        in_module = any(is_a(mover, nn.Module) for mover in item.movers)
        if in_module and tag.origin and not tag.on_gpu:
            self.placed.update(tag.origin.sites)
        is_weight = is_a(tensor, nn.Parameter) and not in_module
        if item.is_handed or is_weight or not self._stays(tensor, tag, in_module):
            is_registered = is_weight or (in_module and item.is_handed)
            self.lend_tensor(tensor, site, How.MODULE_MOVED if is_registered else How.LENT)
            return True
        return False

    def _stays(self, tensor: Tensor, tag: Tag, in_module: bool) -> bool:
        origin = tag.origin
        if tag.on_gpu or origin is None or not self._territory.owns(origin.sites):
            return False
        if hasattr(storage_of(tensor), _WAS_HANDED) and not in_module:
            return False
        # A device that was passed in would have been the GPU, had the package been given one at that time.
        return origin.how in (*WITHOUT_DEVICE, How.KEPT) or _spells_cpu(origin.sites[0])

    def _move(self, mover: Any, site: Site) -> None:
        """Run its own `.to()`, whose moves are loans, so that it does not matter whether that returns a new object."""
        try:
            with _MovesInPlace(self, site), torch._C._EnableTorchFunction():
                mover.to(GPU)
        except Exception:  # It wants other arguments. How a user would move it is unknown, so nothing stays behind.
            for item in reach([mover]):
                if is_a(item.value, Tensor):
                    self.lend_tensor(item.value, site, How.MODULE_MOVED)

    def take_back(self, result: Any) -> None:
        """A tag is hidden once the simulation stops, but an attribute that says `cuda:1` is not."""
        for storage, tag in self._borrowed:
            tag_storage(storage, tag)
        roots, self._roots, self._borrowed = self._roots, [], []  # A cycle may keep the loan for long.
        for item in reach([result], roots):
            if item.holder is None or is_a(item.value, Tensor) or any(item.value is each for each in self._named):
                continue
            if type(item.value) is torch.device and item.value.type == "cuda":
                _replace(item, CPU)
            elif type(item.value) is str and item.value == str(GPU) and (self.has_tensors or self.has_device):
                _replace(item, "cpu")
            elif gpu_for(item.key, item.value) and (module := _module_of(item)) is not None:
                (_chose_cpu.get(module) or _chose_cpu.set(module, set())).add(item.key)


class _MovesInPlace(TorchFunctionMode):
    def __init__(self, loan: Loan, site: Site) -> None:
        self._loan, self._site = loan, site

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = [each for each in (*args[1:], *kwargs.values()) if isinstance(each, torch.device | str)]
        if function is Tensor.to and (GPU in given or str(GPU) in given):
            with torch._C.DisableTorchFunction():
                self._loan.lend_tensor(args[0], self._site, How.MODULE_MOVED)
            return args[0]
        return function(*args, **kwargs)


def _own_movers(movers: tuple[Any, ...]) -> Iterable[Any]:
    """The one that a user would call `.to()` on, unless that is torch's, which moves only what is registered."""
    overrides = (type(each).to is not nn.Module.to for each in movers[:1])
    applies = (getattr(type(each), "_apply", nn.Module._apply) is not nn.Module._apply for each in movers)
    return movers[:1] if any(overrides) or any(applies) else ()


def _replace(item: Reached, value: object) -> None:
    (dict if is_a(item.holder, dict) else list).__setitem__(item.holder, item.key, value)


def _module_of(item: Reached) -> nn.Module | None:
    last = item.movers[-1] if item.movers else None
    return last if is_a(last, nn.Module) and attributes_of(last) is item.holder else None


def _is_own_choice(item: Reached) -> bool:
    module = _module_of(item)
    return module is not None and item.key in (_chose_cpu.get(module) or ()) and not _own_movers(item.movers)


def note_what_is_kept(module: nn.Module, territory: Territory) -> None:
    """A module has been built on the CPU. The test's tensors that it keeps as plain attributes are now its own."""
    for item in reach([module]):
        if is_a(item.value, Tensor) and not item.is_handed and (owner := _module_of(item)) is not None:
            origin = tag_of(item.value).origin
            is_given = origin is None or origin.how is How.LENT or not territory.owns(origin.sites)
            if is_given and (site := _assignment(type(owner), item.key)) and territory.owns([site]):  # type: ignore[arg-type]
                set_tag(item.value, Tag(CPU, Origin(How.KEPT, (site,))))


@functools.lru_cache(maxsize=1024)
def _assignment(kind: type, attribute: str) -> Site | None:
    for base in kind.__mro__:
        with contextlib.suppress(KeyError, AttributeError):
            code = inspect.unwrap(vars(base)["__init__"]).__code__
            for each in dis.get_instructions(code):
                if each.opname == "STORE_ATTR" and each.argval == attribute:
                    return code, each.offset
    return None
