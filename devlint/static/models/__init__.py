"""What library functions and objects do, in the terms of `interpreter/protocol.py`. They record the events."""
