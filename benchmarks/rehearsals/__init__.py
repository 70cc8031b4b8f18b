"""Rehearse public training programs, as they are and with bugs planted. See README.md."""
