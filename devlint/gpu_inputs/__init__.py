"""`pytest --devlint-gpu-inputs PACKAGE`: a library's CPU tests, run as a user with a GPU would call the library.

A simulated device is only a tag on a storage, and no tag shows while no simulation runs. So one runs just for the
length of each outermost call into the package, and what the call is given is *lent* a GPU's tag. Nothing is copied,
mismatches are passed over, and the test sees the CPU tensors that it would see anyway.
"""
