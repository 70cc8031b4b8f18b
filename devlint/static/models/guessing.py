"""Make a guess from the name of an unknown, and tell `-v`."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.knowledge.guesses import Guess
from devlint.static.interpreter.machine import Machine


def guessed(m: Machine, guess: Guess, name: str) -> bool:
    if fits := guesses.fits(guess, name):
        note(m, name, guess.meaning)
    return fits


def note(m: Machine, name: str, meaning: str) -> None:
    if m.frame.statement is not None:
        m.note(m.site(m.frame.statement), f"guessed from its name that `{name}` {meaning}")
