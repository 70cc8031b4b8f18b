"""Decide which of a program's names can change without changing what it does, and give each a meaningless one.

A name is kept if Python or a library gives it a meaning, if a string spells it, or if it is a keyword in a call whose
target is unclear. One old name has one new name in all files, so scopes need no resolving.
"""

import argparse
import ast
import builtins
import collections
import functools
import io
import re
from pathlib import Path, PurePosixPath

import numpy
import torch
from torch import nn

from tests.rules.casebook import ENTRY

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_KEPT = {"_", *dir(builtins)}
_KEPT_PATH_PARTS = {"__init__", "src", PurePosixPath(ENTRY).stem}
# What frameworks look for on an object, beyond `_library_attributes`.
_HOOK = re.compile(
    r"\w+_(step|dataloader|epoch_end)|on_\w+|configure_\w+|setup|teardown|prepare_data|transfer_batch_to_device"
    r"|compute_loss|compute|update|reset|module"
)
# These hand their keywords on, to a function or as attributes.
_FORWARDERS = {"partial", "replace", "_replace", "checkpoint", "dict", "Namespace", "SimpleNamespace", "set_defaults"}
_FORWARDERS |= {"__init__", "forward"}


class Names:
    def __init__(self, paths, trees):
        self._nodes = [node for tree in trees for node in ast.walk(tree)]
        self.own_modules = {part for path in paths for part in PurePosixPath(path).with_suffix("").parts}
        self.parameters = self._parameters_by_callee()
        self.bound_to_library, self.bound_to_module = self._imported()

        spelt, keywords = self._spelt(), self._unclear_keywords()
        parameters = {node.arg for node in self._all(ast.arg)}
        if any(keyword.arg is None for keyword in self._all(ast.keyword)):
            keywords |= spelt & parameters  # `**` can make a keyword of any string.
        # As a parameter, `device` is torch's own keyword, which a function takes up. DVL020 is defined by it.
        keywords |= {"device"} & parameters
        variables = self._variables() - keywords - self._exported()
        attributes = self._attributes() - keywords - spelt
        new_names = _meaningless_names(variables | attributes, "z")
        self._variable_names = {name: new for name, new in new_names.items() if name in variables}
        self._attribute_names = {name: new for name, new in new_names.items() if name in attributes}
        self._module_names = _meaningless_names(self.own_modules - spelt - _KEPT_PATH_PARTS, "m")

    def variable(self, name):
        return self._variable_names.get(name, name)

    def attribute(self, name):
        return self._attribute_names.get(name, name)

    def module(self, name):
        return self._module_names.get(name, name)

    def is_own(self, statement):
        """Whether a `from` import reads one of the program's files."""
        return statement.level > 0 or statement.module.partition(".")[0] in self.own_modules

    def _all(self, *kinds):
        return [node for node in self._nodes if isinstance(node, kinds)]

    def _parameters_by_callee(self):
        found = collections.defaultdict(set)
        for function in self._all(*FUNCTIONS):
            found[function.name] |= _keyword_parameters(function)
        for definition in self._all(ast.ClassDef):
            for method in definition.body:
                if isinstance(method, FUNCTIONS) and method.name == "__init__":
                    found[definition.name] |= _keyword_parameters(method)
        return found

    def _imported(self):
        libraries, modules = set(), set()
        for statement in self._all(ast.Import, ast.ImportFrom):
            for alias in statement.names:
                first = alias.name.partition(".")[0]
                if isinstance(statement, ast.Import):
                    (modules if first in self.own_modules else libraries).add(alias.asname or first)
                elif self.is_own(statement):
                    if first in self.own_modules:
                        modules.add(alias.asname or first)
                elif statement.module != "__future__" and first != "*":
                    libraries.add(alias.asname or first)
        return libraries, modules

    def _variables(self):
        found = {node.name for node in self._all(*FUNCTIONS, ast.ClassDef)}
        found |= {node.name for node in self._all(ast.ExceptHandler, ast.MatchAs, ast.MatchStar)}
        found |= {node.arg for node in self._all(ast.arg)}
        found |= {node.asname for node in self._all(ast.alias)}
        found |= {node.id for node in self._all(ast.Name) if isinstance(node.ctx, ast.Store)}
        found -= {node.rest for node in self._all(ast.MatchMapping)}
        return (found | self.bound_to_library | self.bound_to_module) - {None}

    def _attributes(self):
        lookups = [call for call in self._all(ast.Call) if dotted(call.func) in (["getattr"], ["setattr"], ["hasattr"])]
        if any(isinstance(call.args[1], ast.JoinedStr | ast.BinOp) for call in lookups):
            return set()  # A name that is put together may be any of them.
        found = {name for definition in self._all(ast.ClassDef) for name in members(definition)}
        found |= {node.attr for node in self._all(ast.Attribute) if isinstance(node.ctx, ast.Store)}
        found -= {node.attr for node in self._all(ast.Attribute) if dotted(node)[0] in self.bound_to_library}
        found -= {name for pattern in self._all(ast.MatchClass) for name in pattern.kwd_attrs}
        return {name for name in found - _library_attributes() if not _HOOK.fullmatch(name)}

    def _spelt(self):
        """The names in strings such as "encoder.weight" and "--batch-size"."""
        strings = [node.value for node in self._all(ast.Constant) if isinstance(node.value, str)]
        words = [string.lstrip("-").replace("-", "_") for string in strings if re.fullmatch(r"[-\w./]+", string)]
        return {name for word in words for name in re.split(r"[./]", word)}

    def _exported(self):
        lists = [node.value for node in self._all(ast.Assign) if dotted(node.targets[0]) == ["__all__"]]
        return {name for value in lists for name in ast.literal_eval(value)}

    def _unclear_keywords(self):
        unclear = set()
        for call in self._all(ast.Call):
            path = dotted(call.func)
            if len(path) == 1:
                is_foreign = path[0] in self.bound_to_library or path[0] in _KEPT
            else:
                is_foreign = path[0] in self.bound_to_library or path[-1] in _library_attributes()
            for keyword in call.keywords:
                if keyword.arg in self.parameters[path[-1]]:
                    is_clear = not is_foreign
                else:
                    is_clear = is_foreign and path[-1] not in _FORWARDERS
                if not is_clear:
                    unclear.add(keyword.arg)
        return unclear


def dotted(node):
    """["a", "b"] for `a.b`, and ["", "b"] for `f().b`."""
    if isinstance(node, ast.Attribute):
        return [*dotted(node.value), node.attr]
    return [node.id if isinstance(node, ast.Name) else ""]


def members(definition):
    """The names that a class's body binds."""
    found = set()
    for statement in definition.body:
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            found.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            found |= {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    return found


def _keyword_parameters(function):
    return {parameter.arg for parameter in function.args.args + function.args.kwonlyargs}


def _meaningless_names(names, letter):
    """Leading underscores and a first capital stay, as conventions of the language."""
    new = {}
    for number, name in enumerate(sorted(names - _KEPT)):
        bare = name.lstrip("_")
        if not re.fullmatch(r"__\w+__", name):
            new[name] = f"{name.removesuffix(bare)}{letter.upper() if bare[:1].isupper() else letter}q{number}"
    return new


@functools.cache
def _library_attributes():
    data = torch.utils.data
    objects = [
        *(nn.Linear(1, 1), nn.Conv2d(1, 1, 1), nn.BatchNorm1d(1), nn.LSTM(1, 1), nn.Embedding(1, 1), nn.Sequential()),
        *(nn.MultiheadAttention(1, 1), nn.TransformerEncoderLayer(1, 1, 1), nn.ModuleDict()),
        *(torch.Tensor, torch.Generator, torch.device, torch.autograd.Function, torch.return_types.max),
        *(torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler),
        *(nn.parallel.DistributedDataParallel, torch.cuda.Stream, torch.cuda.Event),
        *(data.DataLoader([0]), data.TensorDataset(), torch.distributions.Normal(0.0, 1.0)),
        *(numpy.ndarray, str, list, dict, set, collections.deque, Path, io.StringIO, argparse.ArgumentParser),
    ]
    of_instances = {"param_groups", "state", "defaults", "device_ids", "output_device", "saved_tensors", "last_epoch"}
    of_instances |= {"base_lrs", "optimizer", "batch_sizes"}
    return of_instances | {name for one in objects for name in dir(one)}
