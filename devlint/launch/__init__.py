"""`devlint run`: an unmodified program under the guard, and under the simulator if asked.

`handover` replaces the command's process with a fresh interpreter, in which `main` runs the `program`. That process
and every Python process below it start a `watch` when they import torch. The watches write what they see to one
`ledger`, from which `main` takes the closing line and the exit status. `main` never imports torch. If it is
killed, a `survivor` prints the closing line in its place.

`pytest_session` does the like for a test run.
"""
