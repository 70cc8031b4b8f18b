"""Hydra's `instantiate`, which calls what a configuration names."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, containers, imports
from devlint.static.interpreter.heap import CONTENTS, REST, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Imported, Partial, Value
from devlint.static.models import unread
from devlint.static.models.pytorch import builders


class _Config(Instance):
    """A dict whose items are also its attributes."""

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return self.item(m, name, self.site, None) if name in CONTENTS.of(self).cells else MISSING

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return _config(m, containers.item(m, CONTENTS.of(self), key, site), site)

    def store(self, m: Machine, name: str, value: Value, site: Site, node: ir.Attribute | None) -> bool:
        containers.put(m, CONTENTS.of(self), name, value)
        return True

    def escape(self, m: Machine, site: Site | None) -> bool:
        containers.update(m, CONTENTS.of(self), Unknown())
        return True


def _config(m: Machine, value: Value, site: Site) -> Value:
    if isinstance(value, Table):
        config = _Config(m.guard, site)
        config.cells[CONTENTS] = value
        return config
    return Unknown("option") if isinstance(value, str) and "${" in value else value


@models("omegaconf.OmegaConf.create", "omegaconf.DictConfig")
def _create(m: Machine, call: Call) -> Value:
    return _config(m, call.get(0), call.site) if isinstance(call.get(0), Table) else Unknown("option")


@models("hydra.compose")
def _compose(m: Machine, call: Call) -> Value:
    return Unknown("option")


@models("hydra.utils.instantiate", "hydra.utils.call")
def _instantiate(m: Machine, call: Call) -> Value:
    built = _build(m, call.get(0, "config"), call.with_args(call.args[1:]))
    call.name = builders.BUILDS_ANYTHING
    return unread.call_named(m, "instantiate", call) if built is MISSING else built


def _build(m: Machine, config: Value, extra: Call) -> Value:
    """MISSING unless the configuration is written out, and names what to call."""
    table = CONTENTS.of(config) if isinstance(config, _Config) else config
    if not isinstance(table, Table) or REST in table.cells or not isinstance(path := m.read(table, "_target_"), str):
        return MISSING
    home, _, name = path.rpartition(".")
    given = {**containers.named_items(m, table)[0], **extra.keywords}
    if not home or "_args_" in given or "_recursive_" in given:
        return MISSING
    keywords = {key: _argument(m, value, extra.site) for key, value in given.items() if not key.endswith("_")}
    if home == "__main__":
        target = attributes.named(m, home, name) if name not in m.checked.cells else m.read(m.checked, name)
    else:
        target = imports.resolve(m, Imported(m.checked, home, 0, name))
    if given.get("_partial_") is True:
        return Partial(target, tuple(extra.args), tuple(keywords.items()))
    return calls.invoke(m, target, Call(extra.site, extra.args, keywords))


def _argument(m: Machine, value: Value, site: Site) -> Value:
    if isinstance(value, Seq):
        return m.seq([_argument(m, one, site) for one in value.values()], value.kind, value.contents[1])
    built = _build(m, value, Call(site, []))
    return _config(m, value, site) if built is MISSING else built
