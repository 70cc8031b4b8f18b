"""Large tensors without values, so that a model's size costs neither RAM nor time.

Terms:

- A *hollow* storage is a stretch of read-only address space with nothing behind it. A tensor over one is still a plain
  CPU tensor, so tags, views, autograd and DDP need no change.
- An *invented* storage is real, but holds placeholders, or what was computed from them.
- A tensor of either kind is *made up*.
- A *plan* is what an operator would return, as shapes and dtypes.
"""
