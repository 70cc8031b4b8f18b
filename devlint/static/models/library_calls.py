"""Calls into libraries that have no model of their own, and what is known of them from the tables."""

from __future__ import annotations

import functools
import re

from devlint.knowledge.torch_api import libraries, operations
from devlint.static.interpreter import calls, classes, containers, escapes, methods
from devlint.static.interpreter.heap import Class, Instance, Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, Model, models
from devlint.static.interpreter.values import MISSING, SOME, Method, Value, is_constant
from devlint.static.models.libraries import arrays
from devlint.static.models.pytorch import construction, forward, frameworks, functions, host, optimizers, tensors
from devlint.static.trace.events import Operand

# An unread function with such a name may choose this process's GPU.
_SETS_UP = re.compile(r"init|setup|set_up|dist|launch|device|gpu", re.IGNORECASE)
_PREDICATE = re.compile(r"_?(is|has|on|uses?|needs?)_")
_ABOUT_DEVICES = re.compile(r"dev|[cgxnt]pu|cuda|mps|host|accel|parallel|ddp|dist|wrap", re.IGNORECASE)
_STARTS_PROCESSES = ("subprocess.", "multiprocessing.", "torch.multiprocessing.", "os.system", "os.exec", "concurrent.")


def call(m: Machine, arguments: Call) -> Value:
    return _model_for(arguments.name)(m, arguments)


@functools.lru_cache(maxsize=4096)
def _model_for(name: str) -> Model:
    home, _, last = name.rpartition(".")
    if home in operations.NAMESPACES and name not in operations.EXCEPTIONS:
        if last.startswith("_foreach_"):
            return lambda m, arguments: functions.for_each(m, last.removeprefix("_foreach_"), arguments)
        if last.removesuffix("_") in operations.OPERATIONS:
            return lambda m, arguments: functions.apply(m, last, arguments)
    if construction.is_modelled(name):
        return construction.build
    if construction.is_modelled(home):
        return lambda m, arguments: _unbound_method(m, last, arguments)
    if name.startswith("numpy."):
        return arrays.numpy_call
    if name.startswith(libraries.CONVERTERS) or (home == "matplotlib.pyplot" and last in libraries.PLOTS):
        return arrays.converts
    if (framework := frameworks.model_for(name)) is not None:
        return framework
    if name.startswith(_STARTS_PROCESSES):
        return _starts_process
    if name.partition(".")[0] in libraries.HARMLESS and not name.startswith(libraries.MAY_MOVE):
        about_devices = name.startswith(("torch.cuda.", "torch.backends.", "torch.accelerator.")) and last[0].islower()
        return lambda m, arguments: Unknown("device" if about_devices else "opaque")
    return lambda m, arguments: call_unread(m, last, arguments)


def call_unread(m: Machine, name: str, arguments: Call) -> Value:
    if (optimizer := optimizers.from_unread(m, arguments)) is not None:
        return optimizer
    if _SETS_UP.search(name) and name != "init_process_group":
        host.forget_current_gpu(m)
    result = calls.unfollowed(m, arguments)
    if "device" in arguments.keywords or any(map(host.is_device, arguments.args)):
        result.derived["#given a device"] = True
    if _PREDICATE.match(name) and _may_ask_about_devices(name, arguments):
        result.source = "device"  # It may be asking where something is, or whether it is wrapped.
    if name[:1].isupper() and not any(
        isinstance(value, Instance) or getattr(value, "weights", None) for value in arguments.values()
    ):
        result.derived["#fresh"] = arguments.site  # A class's own instance, and so no wrapper.
    return result


def _may_ask_about_devices(name: str, arguments: Call) -> bool:
    """Options, numbers and strings have no device, so a test of them alone is about one only if its name says so."""
    given = [one for value in arguments.values() for _, one in alternatives(value) if not is_constant(one)]
    return bool(given) and (bool(_ABOUT_DEVICES.search(name)) or not all(map(_has_no_device, given)))


def _has_no_device(value: Value) -> bool:
    if not isinstance(value, Unknown) or value.source == "device" or _ABOUT_DEVICES.search(value.name):
        return False
    return value.role in ("plain", "number", "shape") or value.source in ("option", "rank")


def _starts_process(m: Machine, arguments: Call) -> Value:
    host.note_child_process(m)
    if "target" in arguments.keywords:
        host.run_in_child(m, arguments.keywords["target"], [], arguments.keywords.get("args"), arguments)
        return Unknown()
    return calls.unfollowed(m, arguments)


def _unbound_method(m: Machine, name: str, arguments: Call) -> Value:
    """`nn.Module.__init__(self)` and the like."""
    if isinstance(receiver := arguments.get(0), Instance):
        return methods.call_modelled(m, receiver, name, arguments.with_args(arguments.args[1:]))
    return calls.unfollowed(m, arguments)


def inherited_class_method(m: Machine, cls: Class, name: str, arguments: Call) -> Value:
    body = classes.find(m, cls, "forward")
    if name == "apply" and "torch.autograd.Function" in classes.lineage(m, cls).libraries and body is not MISSING:
        takes_context = classes.find(m, cls, "setup_context") is MISSING
        return calls.invoke(m, body, arguments.with_args([Unknown(), *arguments.args]) if takes_context else arguments)
    if name == "__init__":
        return _unbound_method(m, name, arguments)
    return call_unread(m, name, arguments)


@models(*libraries.KEEP_MODULE)
def _same_module(m: Machine, arguments: Call) -> Value:
    return arguments.get(0, "module", "obj")


@models("torch.optim.swa_utils.update_bn")
def _update_bn(m: Machine, arguments: Call) -> Value:
    if not arguments.has(2, "device"):
        batch = m.one_of(containers.elements(m, arguments.get(0, "loader"), arguments.site)[0])
        inputs = containers.item(m, batch, 0, arguments.site) if isinstance(batch, Seq) else batch
        forward.call_any(m, arguments.get(1, "model"), Call(arguments.site, [inputs]))
    return None


@models(*libraries.TRACERS)
def _trace(m: Machine, arguments: Call) -> Value:
    position, keyword = libraries.TRACERS[arguments.name]
    inputs = arguments.get(position, keyword)
    if not isinstance(inputs, Seq) or inputs.contents[1]:
        given = [value for _, value in inputs.contents[0]] if isinstance(inputs, Seq) else [inputs]
        module = arguments.get(0, "model", "func", "mod")
        forward.call_any(m, module, Call(arguments.site, given))
    return Unknown()


# Small library objects


def instance_attribute(m: Machine, instance: Instance, name: str) -> Value:
    if instance.api.startswith(("torch.utils.data.", "torch.autograd.")) or instance.cls is not None:
        return Method(instance, name) if instance.api == "argparse.ArgumentParser" else MISSING
    return frameworks.attribute(m, instance, name)


def instance_method(m: Machine, instance: Instance, name: str, arguments: Call) -> Value:
    if instance.api == "torch.Generator":
        if name == "set_state":
            tensors.learn_tensor(arguments.get(0))
            arrays.on_host(m, arguments, "rng", "Generator.set_state", arguments.get(0), arguments.node_of(0))
        return instance if name in ("manual_seed", "set_state") else Unknown()
    if instance.api == "#distribution":
        own = instance.cells["#sample"]
        if name in ("sample", "rsample"):
            return tensors.reshape(
                m,
                own,
                lambda rank: (
                    SOME
                    if arguments.values()
                    else 0
                    if rank == 0
                    else rank
                    if instance.derived["#elementwise"]
                    else None
                ),
                "",
            )
        operands = [Operand(own, arguments.receiver_node, "scalar")]
        if name == "log_prob":
            operands.append(Operand(tensors.view(m, arguments.get(0, "value")), arguments.node_of(0), "scalar"))
        elif name != "entropy":
            return Unknown()
        return tensors.reshape(m, tensors.combine(m, arguments.site, f"`{name}`", operands), lambda rank: None, "")
    if instance.api in ("#axes", "#estimator"):
        arguments.name = name
        converts = name in (libraries.PLOTS if instance.api == "#axes" else libraries.ESTIMATOR_METHODS)
        return arrays.converts(m, arguments) if converts else instance if name in ("flatten", "ravel") else Unknown()
    if instance.api.startswith("#"):
        return frameworks.method(m, instance, name, arguments)
    escapes.escape(m, instance, arguments.site)
    return calls.unfollowed(m, arguments)
