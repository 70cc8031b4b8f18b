"""What a function that nothing calls is for, as its code shows. Its name, and its file's, play no part."""

from __future__ import annotations

import os

from devlint.knowledge.torch_api import libraries, words
from devlint.static import ir
from devlint.static.interpreter import classes, imports, syntax
from devlint.static.interpreter.heap import Class, Function
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Api
from devlint.static.models import signatures
from devlint.static.trace import roles

_TEST_LIBRARIES = frozenset(["pytest", "unittest", "hypothesis", "expecttest", "absl.testing", "torch.testing"])
_RUNS_A_JOB = words("parse_args parse_known_args backward zero_grad DataLoader init_process_group")
_PLACES = words("to cuda type_as device")
# They work on the host's memory.
_HOST_LIBRARIES = words(
    """PIL cv2 skimage imageio albumentations librosa soundfile matplotlib pandas h5py torchvision.transforms
    torch.utils.data"""
)
_READS_FILES = words("load_file imread")
_BATCHING = words("stack pad_sequence default_collate")


def is_program(m: Machine, function: Function) -> bool:
    """Whether it does a whole job, and so earns a program's budget."""
    node, body = function.node, m.checked.module.body
    if function.owner is not None or function.closure is not m.checked or is_test(m, function):
        return False
    is_last = node is next((step for step in reversed(body) if isinstance(step, (ir.FunctionDef, ir.ClassDef))), None)
    # A `main` comes after its helpers, and is called for what it does.
    gives_nothing = bool(node.body) and not isinstance(node.body[-1], ir.Return)
    return (is_last and gives_nothing) or syntax.mentions(node.body, _RUNS_A_JOB)


def is_public(method: Function) -> bool:
    """Whether Python's conventions offer this method, and its class, to code in other files."""
    owner, name = method.owner, method.node.name
    is_exported = owner is not None and owner.frame.function is None and not owner.node.name.startswith("_")
    return is_exported and (name.endswith("__") or not name.startswith("_"))


def is_script(m: Machine) -> bool:
    """Whether the checked file does its work when it is run."""
    return m.once(is_script, lambda: any(map(_does_work, m.checked.module.body)) and not only_tries_itself(m))


def only_tries_itself(m: Machine) -> bool:
    """Whether it is a package's module, whose run from the top is at most a trial on the CPU."""
    body, marker = m.checked.module.body, os.path.join(os.path.dirname(m.checked.path), "__init__.py")
    return m.once(
        only_tries_itself,
        lambda: not syntax.mentions(body, _PLACES | _RUNS_A_JOB) and m.program.sources.is_file(marker),
    )


def is_cpu_script(m: Machine) -> bool:
    return is_script(m) and not syntax.mentions(m.checked.module.body, _PLACES)


def _does_work(step: ir.Stmt) -> bool:
    if isinstance(step, ir.If):
        return any(isinstance(node, ir.Name) and node.name == "__name__" for node in syntax.walk(step.test))
    return (
        isinstance(step, ir.ExprStmt) and isinstance(step.value, ir.Call) and syntax.dotted(step.value.func) == "print"
    )


def is_test(m: Machine, function: Function) -> bool:
    outer = function.closure.function
    in_test = outer is not None and is_test(m, outer)
    return in_test or _ends_in_assertion(function.node.body) or imports.any_of(m, m.checked, _TEST_LIBRARIES)


def _ends_in_assertion(block: ir.Block) -> bool:
    last = block[-1] if block else None
    if isinstance(last, (ir.With, ir.For)):
        return _ends_in_assertion(last.body)
    called = syntax.last_name(last.value) if isinstance(last, ir.ExprStmt) else ""
    return isinstance(last, ir.Assert) or called.startswith("assert")


def prepares_data(m: Machine, function: Function) -> bool:
    """Whether it handles samples or files, and so has no reason to see a GPU."""
    owner, node = function.owner, function.node
    if owner is not None and (_is_data_class(m, owner) or _is_transform(owner)):
        return True
    if syntax.mentions(node.body, _PLACES):
        return False
    if _collates(m, function) or _renames_weights(node.body) or _reads_files(m, node.body):
        return True
    return imports.any_of(m, m.checked, _HOST_LIBRARIES) and not syntax.mentions(m.checked.module.body, _PLACES)


def _reads_files(m: Machine, body: ir.Block) -> bool:
    summary = syntax.summarise(body)
    loaders = (m.checked.cells.get(owner) for owner, name in summary.callees if name == "load")
    return not _READS_FILES.isdisjoint(summary.calls) or any(one in (Api("torch"), Api("numpy")) for one in loaders)


def _collates(m: Machine, function: Function) -> bool:
    """Whether it takes one list, and stacks what it finds there."""
    given = [param for param in function.node.params[function.owner is not None :] if param.default is None]
    if len(given) != 1 or _BATCHING.isdisjoint(syntax.summarise(function.node.body).calls):
        return False
    if signatures.role_of(m, function, given[0].annotation) is roles.TENSOR:
        return False
    nodes = list(syntax.walk(function.node.body))
    iterated = [node.iterable for node in nodes if isinstance(node, (ir.For, ir.Clause))]
    iterated += [node.value for node in nodes if isinstance(node, ir.Starred)]
    # As in `enumerate(batch)`.
    iterated += [one for call in iterated if isinstance(call, ir.Call) for one in call.args]
    return given[0].name in map(syntax.dotted, iterated)


def _renames_weights(body: ir.Block) -> bool:
    """Whether it stores under a key such as "layer.bias", as a converter of checkpoints does."""
    targets = (target for node in syntax.walk(body) if isinstance(node, ir.Assign) for target in node.targets)
    keys = (part for target in targets if isinstance(target, ir.Subscript) for part in syntax.walk(target.key))
    return any(isinstance(key, ir.Const) and isinstance(key.value, str) and "." in key.value for key in keys)


def _is_data_class(m: Machine, cls: Class) -> bool:
    own = cls.cells.keys()
    is_source = "__len__" in own and bool(own & {"__getitem__", "__iter__"}) and not own & {"to", "device"}
    return is_source or any(base.startswith(libraries.DATA_BASES) for base in classes.lineage(m, cls).libraries)


def _is_transform(cls: Class) -> bool:
    """A plain callable that knows nothing of devices, and takes one sample or gives back as many parts as it takes."""
    call = cls.cells.get("__call__")
    if not isinstance(call, Function) or syntax.mentions(cls.node.body, _PLACES):
        return False
    results = [step.value for step in call.node.body if isinstance(step, ir.Return)]
    return len(call.node.params) - 1 in [1, *(len(one.items) for one in results if isinstance(one, ir.Display))]
