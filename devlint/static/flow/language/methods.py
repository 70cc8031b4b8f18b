"""Send a method call to the model for its receiver's kind."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers
from devlint.static.flow.heap import CONTENTS, Class, Instance, Parameter, Seq, Table, Unknown
from devlint.static.flow.language import attributes, calls, collections, options, strings, unknowns
from devlint.static.flow.machine import Machine
from devlint.static.flow.pytorch import (
    arrays,
    construction,
    devices,
    host,
    libraries,
    modules,
    optimizers,
    tensor_methods,
    wrappers,
)
from devlint.static.flow.registry import Call
from devlint.static.flow.values import Array, Choice, DeviceValue, StateDict, Tensor, Value

_MODELLED = (Tensor, Parameter, Seq, Table, str, DeviceValue, Array, StateDict)


def call(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, _MODELLED) or (isinstance(receiver, Unknown) and name not in receiver.cells):
        return call_modelled(m, receiver, name, arguments)
    node = arguments.node.func if arguments.node else None
    if isinstance(receiver, Choice):
        # A tensor's alternatives go through an operation together, since whether they clash depends on all of them.
        if any(isinstance(one, Tensor | Parameter) for _, one in receiver.alternatives) and all(
            one is None or isinstance(one, Tensor | Parameter | Unknown | int | float)
            for _, one in receiver.alternatives
        ):
            return tensor_methods.call(m, receiver, name, arguments)
        wrappers.note_read(m, receiver, name, node)
        return m.each(receiver, lambda one: call(m, one, name, arguments))
    return calls.invoke(m, attributes.load(m, receiver, name, node), arguments)


def call_modelled(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, Tensor | Parameter):
        return tensor_methods.call(m, receiver, name, arguments)
    if isinstance(receiver, Unknown):
        return unknowns.method(m, receiver, name, arguments)
    if isinstance(receiver, Seq):
        return collections.list_method(m, receiver, name, arguments)
    if isinstance(receiver, Table):
        return collections.dict_method(m, receiver, name, arguments)
    if isinstance(receiver, str):
        return strings.method(m, receiver, name, arguments)
    if isinstance(receiver, DeviceValue):
        return devices.string_method(m, receiver, name, arguments)
    if isinstance(receiver, Array):
        return arrays.method(m, receiver, name, arguments)
    if isinstance(receiver, StateDict):
        return collections.state_dict_method(m, receiver, name, arguments)
    if isinstance(receiver, Class):
        return libraries.inherited_class_method(m, receiver, name, arguments)
    if isinstance(receiver, Instance):
        return _instance_method(m, receiver, name, arguments)
    return calls.unfollowed(m, arguments)


def _instance_method(m: Machine, instance: Instance, name: str, arguments: Call) -> Value:
    if name == "__init__":
        construction.initialise(m, instance, arguments)
        return None
    if instance.is_module and (name in layers.MODULE_METHODS or name in ("__call__", "__getattr__", "__setattr__")):
        return modules.method(m, instance, name, arguments)
    if instance.api.startswith(("torch.optim.", "#state", "#slots")):
        return optimizers.method(m, instance, name, arguments)
    if instance.api == "argparse.ArgumentParser":
        return options.parser_method(m, instance, name, arguments)
    if instance.api == "os.environ":
        return host.environment_method(m, name, arguments)
    contents = instance.cells.get(CONTENTS)
    if isinstance(contents, Seq | Table) and instance.is_module:
        return call_modelled(m, contents, name, arguments)
    return libraries.instance_method(m, instance, name, arguments)
