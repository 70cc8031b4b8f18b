"""Values that a user sets: command-line arguments and configuration."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.interpreter import facts
from devlint.static.interpreter.heap import Handle, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models, models_class
from devlint.static.interpreter.values import Value, is_constant
from devlint.static.trace.evidence import about


@models(*libraries.OPTION_READERS)
def _read(m: Machine, call: Call) -> Value:
    return Unknown("option")


def _has_items(call: Call, default: Value) -> bool:
    return call.get(None, "required") is True or (isinstance(default, Seq) and bool(default.contents[0]))


@models_class("argparse.ArgumentParser")
class _Parser(Handle):
    def method(self, m: Machine, name: str, call: Call) -> Value:
        # A parser that is built again at the same place reads the same command line.
        options = m.once(("options", self.site), lambda: Unknown("option"))
        defaults = about(options).defaults = about(options).defaults or {}
        if name == "add_argument":
            flags = [flag for flag in call.args if isinstance(flag, str)]
            longest = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
            key, default = (
                call.get(None, "dest", default=longest.lstrip("-").replace("-", "_")),
                call.get(None, "default"),
            )
            if isinstance(key, str) and call.get(None, "nargs") == "+" and _has_items(call, default):
                facts.length(facts.derive(options, key, key)).least = 1
            if isinstance(key, str) and is_constant(default):
                defaults[key] = default
                choices = call.get(None, "choices")
                if isinstance(choices, Seq) and choices.contents[1] and "nargs" not in call.keywords:
                    texts = [choice for choice in choices.values() if isinstance(choice, str)]
                    if default in texts and not any(text.startswith("cuda:") for text in texts):
                        facts.restrict(m, facts.derive(options, key, key), texts)
        elif name in ("parse_args", "parse_known_args"):
            return options if name == "parse_args" else m.seq([options, Unknown()], "tuple")
        elif name in ("error", "exit"):
            m.end()
        return self if name.startswith("add_") and name != "add_argument" else Unknown()
