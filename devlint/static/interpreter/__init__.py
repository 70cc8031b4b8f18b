"""The abstract interpreter. It runs Python without running it; `protocol.py` is how it learns about libraries.

Terms:

- A *condition* is a Boolean formula over facts that are not known, such as whether an option is set. Equal questions
  get the same fact, so two `if verbose:` blocks agree.
- The *guard* is the condition under which the current statement runs. There is one state, and paths are never
  enumerated: a write under a guard leaves a `Choice` of the new value and the old.
- An *unknown* is a value with an identity and little else. Use gives it a role, and where it came from decides how far
  a condition on it is trusted.
- An *entry* is one run: the file from the top, or one function that nothing called, with unknown inputs.
- A value *escapes* when code that cannot be followed gets it. What that code may have changed becomes unknown.
"""
