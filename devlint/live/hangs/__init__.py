"""Naming a hang from what the ranks have done, with no time-out and no torch."""
