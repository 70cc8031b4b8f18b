"""`devlint run`: an unmodified program under the guard, and under the simulator if asked.

`handover` replaces the command's process with a fresh interpreter, in which `main` runs the `program`. That process
and every Python process below it become a `member` of the run as they start, and begin a `watch` when they import
torch. They write what they see to one `ledger`, from which `main` takes the `verdict`. `main` never imports torch. If
it is killed, a `survivor` gives the verdict in its place.

`pytest_session` does the like for a test run.
"""
