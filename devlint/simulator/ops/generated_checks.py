"""The operators whose CUDA kernels get torch's generated device check, which exempts nothing.

They are read from the operator list that ships in every torch wheel, so they follow the installed release.
"""

from __future__ import annotations

import functools
import re

from devlint.simulator.requirements import native_functions


@functools.cache
def strict_operators() -> dict[str, str]:
    """From `name.overload` to the name of the checking function. Read at the first mixture of devices."""
    text = re.sub(r"#.*", "", native_functions().read_text(encoding="utf-8"))
    strict = {}
    for entry in text.split("\n- func: ")[1:]:
        if re.search(r"device_check: *NoCheck", entry):
            continue
        full_name = entry.partition("(")[0].strip()
        name, _, overload = full_name.partition(".")
        if re.search(r"structured: *True|structured_delegate:", entry):
            strict[full_name] = f"wrapper_CUDA_{full_name.replace('.', '_')}"
        elif re.search(r"^ +(?:\w+, *)*CUDA(?:, *\w+)*:", entry, re.MULTILINE):
            strict[full_name] = f"wrapper_CUDA_{overload}_{name}"
    return strict
