"""The one `Patches`, which the guard, the simulator and `devlint run` use side by side."""

import functools
from types import SimpleNamespace

from devlint.live.patching import Patches


def saying(word):
    return lambda original: [word, *original()]


def test_a_function_is_wrapped_once_and_its_layers_go_in_any_order():
    module, first, second = SimpleNamespace(save=list), Patches(), Patches()
    first.wrap(module, "save", saying("first"))
    second.wrap(module, "save", saying("second"))
    assert module.save() == ["second", "first"] and module.save.__wrapped__ is list
    first.close()
    assert module.save() == ["second"]
    second.close()
    assert module.save is list


def test_a_later_wrapper_of_anothers_stays_in_place():
    module = SimpleNamespace(save=list)
    with Patches() as patches:
        patches.wrap(module, "save", saying("ours"))
        ours = module.save
        theirs = module.save = functools.wraps(ours)(lambda: ["theirs", *ours()])
        patches.wrap(module, "save", saying("on top"))
        assert module.save() == ["on top", "theirs", "ours"]
    assert module.save is theirs and module.save() == ["theirs"]
