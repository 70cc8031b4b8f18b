"""The abstract interpreter. It runs a file without running it, and records events for the rules to judge.

Terms:

- A *condition* is a Boolean formula over facts that are not known: whether the host has a GPU, whether an option is
  set. Equal questions get the same fact, so two `if use_cuda:` blocks agree.
- The *guard* is the condition under which the current statement runs. There is one state, and paths are never
  enumerated: a write under a guard leaves a `Choice` of the new value and the old.
- An *unknown* is a value with an identity and little else. Use gives it a role (tensor, module), and where it came
  from decides how far a condition on it is trusted.
- A *symbolic* device is one that the program does not name: an option, or wherever an argument happens to be.
- An *entry* is one run: the file from the top, or one function that nothing called, with symbolic inputs.
- A value *escapes* when code that cannot be followed gets it. What that code may have moved becomes unknown.
"""
