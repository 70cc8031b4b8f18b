"""Send a method call to the model for its receiver's kind."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers
from devlint.static.interpreter import attributes, calls, collections, strings
from devlint.static.interpreter.heap import CONTENTS, Class, Instance, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Array, Choice, DeviceValue, StateDict, Tensor, Value
from devlint.static.models import library_calls, unknowns
from devlint.static.models.libraries import arrays
from devlint.static.models.python import options
from devlint.static.models.pytorch import construction, devices, host, modules, optimizers, tensor_methods, wrappers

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
        return library_calls.inherited_class_method(m, receiver, name, arguments)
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
    return library_calls.instance_method(m, instance, name, arguments)
