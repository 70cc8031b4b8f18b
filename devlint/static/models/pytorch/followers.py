"""What code that is not read gives for a tensor: nearly always something on the same device."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.diagnostic import Site
from devlint.static.interpreter.heap import Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Value, alternatives, among
from devlint.static.models.pytorch import process, tensors
from devlint.static.trace import roles
from devlint.static.trace.events import Operand
from devlint.static.trace.evidence import about
from devlint.static.trace.values import Device, Origin, Tensor


def of_operation(m: Machine, name: str, call: Call) -> Unknown:
    """The result of a library's function that has no model, which is with its first operand if it is an operation."""
    first = next(iter(call.values()), None)
    if not name.startswith(libraries.OPERATION_HOMES) or "device" in call.keywords or not tensors.may_be_one(first):
        return Unknown()
    if name.startswith("torch."):
        meet_new_tensors(m, name.rpartition(".")[2], given_to(m, call), call.site)
    return tensors.wrap(tensors.reshape(m, tensors.view(m, first), lambda rank: None, ""), sure=False)


def given_to(m: Machine, call: Call) -> list[Operand]:
    """The tensors that library code hands to a call."""
    if not m.entry or process.ENTRY.of(m.process).is_test:  # What a test hands over is mostly to be compared.
        return []
    given = [(value, call.node_of(at)) for at, value in enumerate(call.args)]
    given += [(value, call.node_of(None, key)) for key, value in call.keywords.items()]
    parts = [
        (one, node) for value, node in given for one in (value.values()[:2] if isinstance(value, Seq) else [value])
    ]
    return [Operand(tensors.view(m, one), node, role="unread") for one, node in parts if tensors.may_be_one(one)]


def suppose(result: Unknown, given: list[Operand], site: Site) -> None:
    """Let a result be on a GPU where one of these is. It gets a device of its own, which witnesses nothing."""
    sources = tuple(one.tensor for one in given if isinstance(one.tensor, Tensor) and _is_on(one.tensor, "symbolic"))
    if sources and not about(result).given_device:
        symbol = Unknown(name="device", role=roles.DEVICE)
        about(symbol).carried, about(symbol).follows = True, sources
        about(result).view = Tensor(Device("symbolic", symbol), None, Origin("input", site))


def meet_on_gpus(m: Machine, name: str, given: list[Operand], site: Site) -> None:
    """Unread code may take a CPU tensor beside a GPU one, but hardly tensors on two GPUs."""
    for fixed in (one for one in given if _is_on(one.tensor, "cuda")):
        for other in (one for one in given if _is_on(one.tensor, "symbolic")):
            tensors.meet(m, site, f"`{name}`", fixed, other)


def meet_new_tensors(m: Machine, name: str, given: list[Operand], site: Site) -> None:
    """A matrix with no device is handed over beside an input. A vector may be lengths or indices, meant for the CPU."""
    for new in given:
        made = [one for one in among(new.tensor, Tensor) if one.origin.how == "factory"]
        if any((one.rank or 0) > 1 for one in made):
            for other in (one for one in given if _is_on(one.tensor, "symbolic")):
                tensors.meet(m, site, f"`{name}`", new._replace(accepts="scalar"), other._replace(accepts="any"))


def _is_on(seen: Value, kind: str) -> bool:
    return all(isinstance(one, Tensor) and one.device.kind == kind for _, one in alternatives(seen))
