"""`devlint doctor`: what this machine has, and whether copies between its GPUs arrive intact.

`probe` does the work, in a process of its own: it starts a context on every GPU, and a broken link can hang it.
`examine` runs it under a time limit, and `diagnosis` puts what it said into words. Only `probe` imports torch.
"""
