"""What was found at run time, in `check`'s terms: its records, its settings, and the lines that matter.

Nothing here imports torch or libcst.
"""
