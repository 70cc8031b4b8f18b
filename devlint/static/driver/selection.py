"""Which rules are on. As in ruff, the more specific selector wins, and `ignore` wins a tie."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from devlint.knowledge import catalog
from devlint.report.errors import UsageError


def matching(selector: str) -> frozenset[str]:
    """The codes that a code, a prefix, a name or ALL stands for."""
    rule = catalog.find(selector)
    prefix = rule.code if rule else selector.upper()
    codes = frozenset(code for code in catalog.rules() if prefix == "ALL" or code.startswith(prefix))
    if not codes or len(prefix) < len("DVL"):
        raise UsageError(unknown_rule(selector))
    return codes


def apply(enabled: frozenset[str], layer: Mapping[str, Sequence[str]]) -> frozenset[str]:
    """One layer of settings, over the rules that the layer below left on."""
    keys = ("select", "extend-select", "ignore")
    steps = [(_specificity(name), key == "ignore", name) for key in keys for name in layer.get(key, ())]
    if "select" in layer:
        enabled = frozenset()
    for _, is_ignored, name in sorted(steps):
        enabled = enabled - matching(name) if is_ignored else enabled | matching(name)
    return enabled


def unknown_rule(name: str) -> str:
    rules = catalog.rules()
    return f"there is no rule `{name}`{suggestion(name, [rule.name for rule in rules.values()])}"


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean `{close[0]}`?)" if close else ""


def _specificity(selector: str) -> int:
    rule = catalog.find(selector)
    return 0 if selector.upper() == "ALL" else len(rule.code if rule else selector)
