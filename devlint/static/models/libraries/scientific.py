"""scikit-learn, SciPy, pandas and Matplotlib, which turn the tensors that they are given into arrays."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.interpreter.heap import CONTENTS, Handle, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Value, among
from devlint.static.models.libraries import arrays
from devlint.static.trace import roles
from devlint.static.trace.values import Array, devices_of


class _Converter(Handle):
    """An estimator, or a plot's axes."""

    converting: frozenset[str] = libraries.ESTIMATOR_METHODS

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return self if name == "flat" else super().attribute(m, name, node)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        call.name = name
        if name in self.converting:
            return arrays.converts(m, call)
        return self if name in ("flatten", "ravel") else Unknown()


@models(*(prefix + "*" for prefix in libraries.CONVERTERS))
@models(*libraries.PLOTS, prefix="matplotlib.pyplot.")
def _convert(m: Machine, call: Call) -> Value:
    return arrays.converts(m, call)


@models("pandas.DataFrame", "pandas.Series")
def _table(m: Machine, call: Call) -> Value:
    """Tensors in a list are stored as objects, and not converted."""
    return Unknown(role=roles.HOST) if among(call.get(0), Seq) else arrays.converts(m, call)


@models("sklearn.*")
def _estimator(m: Machine, call: Call) -> Value:
    return _Converter(m.guard, call.site) if call.name.rpartition(".")[2][0].isupper() else MISSING


@models("matplotlib.pyplot.subplots", "matplotlib.pyplot.subplot")
def _subplots(m: Machine, call: Call) -> Value:
    axes = _Converter(m.guard, call.site)
    axes.converting, axes.cells[CONTENTS] = libraries.PLOTS, m.seq([axes], exact=False)
    return m.seq([Unknown(), axes], "tuple") if call.name.endswith("s") else axes


@models("sklearn.model_selection.train_test_split")
def _split(m: Machine, arguments: Call) -> Value:
    parts = [one if isinstance(one, Array) or devices_of(one) else Unknown() for one in arguments.args]
    return Unknown() if arguments.open_args else m.seq([part for part in parts for _ in range(2)])
