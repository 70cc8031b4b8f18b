"""Find PyTorch device mismatches and name their cause."""

__version__ = "0.1.0"
