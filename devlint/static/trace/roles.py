"""What use or an annotation can show an unknown to be, beside the interpreter's NUMBER and PLAIN."""

from __future__ import annotations

from devlint.static.interpreter.heap import Role

TENSOR = Role()
SHAPED = Role()  # It has a `.shape`, so it is a tensor or an array.
TENSORS = Role()  # A collection of them.
BATCH = Role(never_none=True)  # A tensor, or any nest of them.
SHAPE = Role(never_none=True)
HOST = Role()  # Never on a GPU.
MODULE = Role(truthy=True)
DEVICE = Role(truthy=True, followed=True)
